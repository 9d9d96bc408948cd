"""A history as a file: JSON Lines, the header first and an end line last. Event N is on line N + 2."""

import codecs
from pathlib import Path

import msgspec

from acp_recovery.errors import UsageError
from acp_recovery.history import events as ev
from acp_recovery.history.events import FORMAT, Event, Header, History, Remark
from acp_recovery.protocol.jsonrpc import Json

MAX_FILE_BYTES = 1024**3


class _End(ev.BaseEvent, frozen=True, tag="end"):
    """The last line, which shows that the file is whole. Format 1 has none."""

    result: Json | None = None


_ENCODER = msgspec.json.Encoder(order=None)
_LINES: msgspec.json.Decoder[Event | _End] = msgspec.json.Decoder(Event | _End)


def dump_history(history: History) -> bytes:
    end = [] if history.cut_short or history.header.format == 1 else [_End(result=history.result)]
    return _ENCODER.encode_lines([history.header, *history.events, *end])


def parse_history(data: bytes, source: str = "history", *, lenient: bool = False) -> History:
    """Read a history. If `lenient`, a line that is no known event becomes a remark, so that indexes still hold."""
    lines = enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1)
    header: Header | None = None
    events: list[Event] = []
    end: _End | None = None
    for number, line in (pair for pair in lines if pair[1] and not pair[1].isspace()):
        try:
            if header is None:
                header = _checked(msgspec.json.decode(line, type=Header), source)
            elif isinstance(event := _LINES.decode(line), _End):
                end = event
            else:
                events.append(event)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if header is None or not lenient:
                raise UsageError(f"{source}, line {number}: not part of a history: {error}") from None
            events.append(Remark(text=line.decode(errors="replace"), t=events[-1].t if events else 0.0))
    if header is None:
        raise UsageError(f"{source} is empty. Histories are in the `histories` folder of a run.")
    if header.format == 1:
        return History(header, events, cut_short=_ends_in_a_request(events))
    return History(header, events, cut_short=end is None, result=end.result if end else None)


def read_history(path: Path) -> History:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, more than any history.")
        return parse_history(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None


def _checked(header: Header, source: str) -> Header:
    if header.format > FORMAT:
        raise UsageError(f"{source} has format {header.format}, from a later release. Upgrade acp-recovery.")
    if header.format < 1:
        raise UsageError(f"{source} has format {header.format}, which no release wrote.")
    if header.protocol not in (1, 2):
        raise UsageError(f"{source} has protocol {header.protocol}, and this release knows ACP v1 and v2.")
    return header


def _ends_in_a_request(events: list[Event]) -> bool:
    """Whether the last request has no outcome, or only opened a connection. No scenario ends there."""
    at = len(ev.before_last_request(events))
    request, later = events[at] if at < len(events) else None, events[at + 1 :]
    if any(isinstance(event, ev.Abandoned) for event in events) or not isinstance(request, ev.Sent):
        return False
    if any(isinstance(event, ev.TimedOut | ev.Disconnected | ev.Fault) for event in later):
        return False
    responses = (e.message for e in later if isinstance(e, ev.Received) and "method" not in e.message)
    answered = any(response.get("id") == request.message["id"] for response in responses)
    return not answered or request.message["method"] == "initialize"
