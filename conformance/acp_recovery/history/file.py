"""A history as a file: JSON Lines, the header first. Event N is on line N + 2."""

import codecs
from pathlib import Path

import msgspec

from acp_recovery.errors import UsageError
from acp_recovery.history.events import FORMAT, Event, Header, History, Remark

MAX_FILE_BYTES = 1024**3

_ENCODER = msgspec.json.Encoder(order=None)
_EVENTS: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def dump_history(history: History) -> bytes:
    return _ENCODER.encode_lines([history.header, *history.events])


def parse_history(data: bytes, source: str = "history", *, lenient: bool = False) -> History:
    """Read a history. If `lenient`, a line that is no known event becomes a remark, so that indexes still hold."""
    lines = enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1)
    header: Header | None = None
    events: list[Event] = []
    for number, line in (pair for pair in lines if pair[1] and not pair[1].isspace()):
        try:
            if header is not None:
                events.append(_EVENTS.decode(line))
            elif (header := msgspec.json.decode(line, type=Header)).format > FORMAT:
                raise UsageError(f"{source} has format {header.format}, from a later release. Upgrade acp-recovery.")
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if header is None or not lenient:
                raise UsageError(f"{source}, line {number}: not part of a history: {error}") from None
            events.append(Remark(text=line.decode(errors="replace"), t=events[-1].t if events else 0.0))
    if header is None:
        raise UsageError(f"{source} is empty. Histories are in the `histories` folder of a run.")
    return History(header, events)


def read_history(path: Path) -> History:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, more than any history.")
        return parse_history(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None
