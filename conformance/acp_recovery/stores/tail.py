"""What a crash in mid write does to a file: a torn last record, a lost end, or half of a file that is written over."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from acp_recovery.faults import OVERWRITTEN, TearKind
from acp_recovery.history.events import Change
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.scenario.steps import SECOND_TRY
from acp_recovery.stores import files, find_stores
from acp_recovery.stores.records import (
    NotApplicable,
    around_difference,
    is_one_record,
    labels_of,
    printable,
    records_in,
)
from acp_recovery.stores.store import Store
from acp_recovery.stores.text_file import TextFile
from acp_recovery.stores.writes import Writes

NO_NEWLINE = "the last record has no newline to lose"
NONE_APPENDED = "none of its files grows by appending"
ALL_SAFE = "each of its files is replaced atomically or is a database"
ACTIONS: dict[TearKind, str] = {
    "half": "kept only the first half of {}",
    "no-newline": "removed the newline after {}",
    "nuls": "overwrote the second half of {} with NULs",
}


@dataclass(frozen=True)
class _Log:
    name: str
    file: TextFile

    @property
    def lines(self) -> list[str]:
        return self.file.pieces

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


def _logs(root: Path, writes: Writes) -> list[_Log]:
    names = [name for name in writes.files("appended") if files.may_touch(root, root / name)]
    logs = [_Log(name, TextFile(files.read(root / name))) for name in names]
    return [log for log in logs if log.records]


def _end_at(root: Path, writes: Writes, log: _Log, record: int, kind: TearKind | None, action: str) -> Change:
    """End the file ahead of the write that stored this record, or with `kind` inside it."""
    index, kept, write = log.file.write_of(record)
    end = torn(write, kind) if kind else b""
    files.write(root, root / log.name, kept + end)
    writes.forget_content(log.name)
    where = f"line {index + 1}" if index == log.records[-1] else f"lines {index + 1} to {len(log.lines)}"
    left = "".join(TextFile(kept + end).pieces[index:]) if log.file.codec else files.as_text(end)
    before, after = around_difference("".join(log.lines[index:]), left)
    return Change(printable(log.name), "json-lines", where, action, log.lost_from(index), before, after)


def torn(content: bytes, kind: TearKind) -> bytes:
    """What is left of a write that is torn. It works on bytes, because a crash can split a character."""
    half = content[: len(content) // 2]
    return {"half": half, "no-newline": content.rstrip(b"\r\n"), "nuls": half.ljust(len(content), b"\0")}[kind]


def tear(root: Path, writes: Writes, kind: TearKind) -> list[Change]:
    """Tears the last record of each appended file, and one file that is written over. Returns nothing if it is not
    known how the store is written, and raises NotApplicable if it is known that no crash can do this to it."""
    latest = _latest(root)
    if not any(_was_seen(store, writes) for store in latest):
        return []
    logs, changes = _logs(root, writes), []
    overwritten = _overwritten(latest, writes)
    for log in logs:
        last = log.records[-1]
        if kind != "no-newline" or (log.lines[last].endswith("\n") and not log.file.codec):
            action = ACTIONS[kind].format("the last compressed write" if log.file.codec else "the last record")
            changes.append(_end_at(root, writes, log, last, kind, action))
    if overwritten is not None:
        changes += _tear_whole(overwritten, writes, kind)
    if not changes and (logs or overwritten):
        raise NotApplicable(NO_NEWLINE)
    return changes or _nothing_to_tear(latest, writes, ALL_SAFE)


def _overwritten(latest: list[Store], writes: Writes) -> Store | None:
    """The file to tear: the one with the newest message and the most others. One crash spares its backup."""
    stores = (store for store in latest if writes.ways.get(store.name) == "overwritten")
    return max(stores, key=lambda store: (_newest(store), len(store.labels), -len(store.name)), default=None)


def _latest(root: Path) -> list[Store]:
    """The stores that hold some of the last turn, and so were being written at the crash."""
    stores = find_stores(root)
    last_turn = max((_newest(store)[0] for store in stores), default=0)
    return [store for store in stores if _newest(store)[0] == last_turn]


def _newest(store: Store) -> tuple[int, int, bool]:
    return max((label.turn % SECOND_TRY, label.part, label.kind == "answer") for label in store.labels)


def _tear_whole(store: Store, writes: Writes, kind: TearKind) -> Iterator[Change]:
    file = TextFile(content := files.read(store.path))
    if (left := torn(content, kind)) != content and not (file.codec and kind == "no-newline"):
        files.write(store.root, store.path, left)
        writes.forget_content(store.name)
        # Only the newest record was being written. A file that is replaced atomically would have kept the others.
        records = [labels_of(value) for entry in store.entries for _, value in records_in(entry.value)]
        held = max(reversed(records), key=lambda labels: max(label.turn % SECOND_TRY for label in labels), default=[])
        texts = around_difference(file.text, TextFile(left).text)
        yield Change(store.name, store.shape, "the whole file", ACTIONS[kind].format(OVERWRITTEN), held, *texts)


def _nothing_to_tear(latest: list[Store], writes: Writes, reason: str) -> list[Change]:
    """Raises NotApplicable if it was seen how the newest messages are written."""
    if latest and all(_was_seen(store, writes) for store in latest):
        raise NotApplicable(reason)
    return []


def _was_seen(store: Store, writes: Writes) -> bool:
    return store.shape == "sqlite" or store.name in writes.ways


def cut(root: Path, writes: Writes, keep: int, inside: bool) -> list[Change]:
    """Keeps the first `keep` records of the appended file with the most messages, and half of the next if `inside`."""
    log = max(_logs(root, writes), key=lambda log: len(log.messages()), default=None)
    if log is None:
        return _nothing_to_tear(_latest(root), writes, NONE_APPENDED)
    if not 0 <= keep < len(log.records):
        raise NotApplicable(f"the store has {len(log.records)} records, so there is none to cut after {keep}")
    record = f"{'the write of ' * bool(log.file.codec)}record {keep + 1}"
    action = f"cut the file {'inside' if inside else 'ahead of'} {record}"
    return [_end_at(root, writes, log, log.records[keep], "half" if inside else None, action)]
