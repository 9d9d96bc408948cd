"""Describes the files of a store: the messages that they hold, and what in them cannot be read."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

from acp_recovery.history.stored import BadLine, BrokenLink, Shape, StoredFile
from acp_recovery.scenario.markers import Label, find_markers
from acp_recovery.scenario.steps import ALL_TURNS, among
from acp_recovery.stores import files, stores_among
from acp_recovery.stores.chain import find_chain
from acp_recovery.stores.records import CannotInject, printable, structure_of, text_of
from acp_recovery.stores.search import holds_any, marked_files
from acp_recovery.stores.text import TextStore
from acp_recovery.stores.text_file import TextFile

MAX_BYTES = 64 * 1024 * 1024

_NO_STORES = frozenset({"node_modules", "__pycache__"})
_MOST_FLAWS = 5
_MOST_TRIES = 20
_SHOWN = 30
_OPENING = re.compile(r'\{\s*"[^"]{0,100}"')


def inspect_store(root: Path, known: Collection[str], turns: range = ALL_TURNS) -> list[StoredFile]:
    """Each store under `root`, and what is left of the `known` ones, which may no longer look like one.

    It leaves out the messages of other `turns`, and the files that hold no others.
    Raises CannotInject if they are too large, as parsing them at each stop would take longer than the scenario.
    """
    marked = {path for path, _ in marked_files(root, without=_NO_STORES) if holds_any(path, turns)}
    if sum(map(files.size, marked)) > MAX_BYTES:
        raise CannotInject(f"the store is over {MAX_BYTES >> 20} MiB")
    found = {
        store.name: _text_file(store.name, store.file, turns)
        if isinstance(store, TextStore)
        else StoredFile(store.name, store.shape, _whole((text_of(entry.value) for entry in store.entries), turns))
        for store in stores_among(root, marked)
    }
    left = (name for name in known if name not in found and files.may_touch(root, root / name))
    return [*found.values(), *(_text_file(name, TextFile(files.read(root / name)), turns) for name in sorted(left))]


def _text_file(name: str, file: TextFile, turns: range) -> StoredFile:
    shape: Shape = file.shape or "text"
    stored = partial(StoredFile, name, shape, compressed=file.codec is not None, is_read=not file.problem)
    if shape != "json-lines":
        return stored(_whole(file.pieces, turns) if file.shape else [])
    lines = {number: line for number, line in enumerate(file.pieces, 1) if line.strip()}
    records = {number: record for number, line in lines.items() if (record := structure_of(line)) is not None}
    messages: dict[Label, None] = {}
    ahead = {}
    for number, line in lines.items():
        ahead[number] = len(messages)
        messages |= dict.fromkeys(_whole([line], turns) if number in records else ())
    openings = {match[0] for number in records if (match := _OPENING.match(lines[number]))}
    bad = (_bad_line(number, ahead[number], lines[number], openings) for number in lines if number not in records)
    parent_key, broken = find_chain(records)
    links = [BrokenLink(number, ahead[number]) for number in broken[-_MOST_FLAWS:]]
    return stored(list(messages), list(islice(bad, _MOST_FLAWS)), printable(parent_key), links)


def _bad_line(number: int, ahead: int, line: str, openings: Collection[str]) -> BadLine:
    """A record that was glued on opens as the others do, and runs to the end of the line."""
    starts = (match.start() for match in _OPENING.finditer(line, 1) if match[0] in openings)
    for start in islice(starts, _MOST_TRIES):
        if structure_of(line[start:]) is not None:
            joint = printable(line[max(start - _SHOWN, 0) : start + _SHOWN])
            return BadLine(number, ahead, joint, _whole([line[start:]], ALL_TURNS))
    return BadLine(number, ahead)


def _whole(texts: Iterable[str], turns: range) -> list[Label]:
    """The messages that have both their markers. An index may hold only the first or the last words of one."""
    markers = [marker for text in texts for marker in find_markers(text)]
    ended = {marker.label for marker in markers if marker.ends}
    return among({marker.label: None for marker in markers if not marker.ends and marker.label in ended}, turns)
