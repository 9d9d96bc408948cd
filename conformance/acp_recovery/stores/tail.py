"""What a crash does to a file that grows by appending: a torn last record, or a lost end."""

import hashlib
import os
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from acp_recovery.faults import TearKind
from acp_recovery.history.events import Change
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.stores import files, search
from acp_recovery.stores.records import NotApplicable, around_difference, is_one_record, printable
from acp_recovery.stores.text import is_json_lines, split_lines

_NO_FILE = "no store file was seen to grow by appending"
_ACTIONS: dict[TearKind, str] = {
    "half": "kept only the first half of the last record",
    "no-newline": "removed the newline after the last record",
    "nuls": "overwrote the second half of the last record with NULs",
}


class _FileState(NamedTuple):
    inode: int
    size: int
    digest: bytes


class _Pin:
    """Keeps a file open. Otherwise one that is replaced twice between looks often gets its inode number back."""

    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, os.dup(descriptor))


@dataclass
class Growth:
    """Learns which JSON Lines files grow by appending. A copy of it serves for a restored copy of the sandbox."""

    appended: set[str] = field(default_factory=set)
    _seen: dict[str, _FileState] = field(default_factory=dict, repr=False)
    _pins: dict[str, _Pin] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pins": {}}

    def look(self, root: Path) -> None:
        """Compare each file with the last look. Call it after each turn."""
        seen, pins = {}, {}
        for path, _ in search.marked_files(root):
            name = str(path.relative_to(root))
            try:
                with files.open_plain(path) as file:
                    content = file.read()
                    if name not in self.appended and not is_json_lines(files.as_text(content)):
                        continue
                    inode = os.fstat(file.fileno()).st_ino
                    pins[name] = _Pin(file.fileno())
            except OSError:
                continue
            seen[name] = _FileState(inode, len(content), hashlib.sha256(content).digest())
            if last := self._seen.get(name):
                # A copy has no pins, and there a new inode only means that the sandbox was restored.
                replaced = inode != last.inode and name in self._pins
                if replaced or hashlib.sha256(content[: last.size]).digest() != last.digest:
                    self.appended.discard(name)
                elif inode == last.inode and len(content) > last.size:
                    self.appended.add(name)
        self._seen, self._pins = seen, pins

    def forget_content(self, name: str) -> None:
        """Forget a file's last state, so that the next look does not take a fault for the agent's own rewriting."""
        self._seen.pop(name, None)


@dataclass(frozen=True)
class _Log:
    name: str
    lines: list[str]

    @property
    def records(self) -> list[int]:
        return [index for index, line in enumerate(self.lines) if line.strip()]

    def messages(self) -> set[Label]:
        """The messages that have a line of their own. A log of whole requests has none."""
        return {label for labels in map(labels_in, self.lines) if is_one_record(labels) for label in labels}

    def lost_from(self, index: int) -> list[Label]:
        """The messages that go with the lines from `index` on, except copies in a snapshot of earlier lines."""
        kept = set(labels_in("".join(self.lines[:index])))
        lost = (
            label
            for labels in map(labels_in, self.lines[index:])
            for label in labels
            if label not in kept or is_one_record(labels)
        )
        return list(dict.fromkeys(lost))


def _logs(root: Path, growth: Growth) -> list[_Log]:
    names = [name for name in sorted(growth.appended) if files.may_touch(root, root / name)]
    logs = [_Log(name, split_lines(files.as_text(files.read(root / name)))) for name in names]
    return [log for log in logs if log.records]


def _replace_end(root: Path, growth: Growth, log: _Log, index: int, end: bytes, action: str) -> Change:
    files.write(root, root / log.name, files.as_bytes("".join(log.lines[:index])) + end)
    growth.forget_content(log.name)
    where = f"line {index + 1}" if index == log.records[-1] else f"lines {index + 1} to {len(log.lines)}"
    before, after = around_difference("".join(log.lines[index:]), files.as_text(end))
    return Change(printable(log.name), "json-lines", where, action, log.lost_from(index), before, after)


def _torn(line: str, kind: TearKind) -> bytes:
    """What a torn write leaves of a line. It works on bytes, because a crash can split a character."""
    content = files.as_bytes(line)
    half = content[: len(content) // 2]
    return {"half": half, "no-newline": content.rstrip(b"\r\n"), "nuls": half.ljust(len(content), b"\0")}[kind]


def tear(root: Path, growth: Growth, kind: TearKind) -> list[Change]:
    """Tears the last record of each appended file."""
    logs = _logs(root, growth)
    changes = []
    for log in logs:
        last = log.records[-1]
        if kind != "no-newline" or log.lines[last].endswith("\n"):
            changes.append(_replace_end(root, growth, log, last, _torn(log.lines[last], kind), _ACTIONS[kind]))
    if not changes:
        raise NotApplicable("the last record has no newline to lose" if logs else _NO_FILE)
    return changes


def cut(root: Path, growth: Growth, keep: int, inside: bool) -> list[Change]:
    """Keeps the first `keep` records of the appended file with the most messages, and half of the next if `inside`."""
    log = max(_logs(root, growth), key=lambda log: len(log.messages()), default=None)
    if log is None:
        raise NotApplicable(_NO_FILE)
    if not 0 <= keep < len(log.records):
        raise NotApplicable(f"the store has {len(log.records)} records, so there is none to cut after {keep}")
    index = log.records[keep]
    end = _torn(log.lines[index], "half") if inside else b""
    action = f"cut the file {'inside' if inside else 'ahead of'} record {keep + 1}"
    return [_replace_end(root, growth, log, index, end, action)]
