"""What a crash in mid write does to a file: a torn last record, a lost end, or half of a file that is written over."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from acp_recovery.faults import TearKind
from acp_recovery.history.events import Change, StoreSeen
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
from acp_recovery.stores.text import split_lines
from acp_recovery.stores.writes import Writes
from acp_recovery.text import quoted

_SHOWN = 30
_ACTIONS: dict[TearKind, str] = {
    "half": "kept only the first half of {}",
    "no-newline": "removed the newline after {}",
    "nuls": "overwrote the second half of {} with NULs",
}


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


def _logs(root: Path, writes: Writes) -> list[_Log]:
    names = [name for name in writes.files("appended") if files.may_touch(root, root / name)]
    logs = [_Log(name, split_lines(files.as_text(files.read(root / name)))) for name in names]
    return [log for log in logs if log.records]


def _replace_end(root: Path, writes: Writes, log: _Log, index: int, end: bytes, action: str) -> Change:
    files.write(root, root / log.name, files.as_bytes("".join(log.lines[:index])) + end)
    writes.forget_content(log.name)
    if end:
        writes.torn_lines[log.name] = index, files.as_text(end)
    where = f"line {index + 1}" if index == log.records[-1] else f"lines {index + 1} to {len(log.lines)}"
    before, after = around_difference("".join(log.lines[index:]), files.as_text(end))
    return Change(printable(log.name), "json-lines", where, action, log.lost_from(index), before, after)


def _torn(text: str, kind: TearKind) -> bytes:
    """What a torn write leaves of a text. It works on bytes, because a crash can split a character."""
    content = files.as_bytes(text)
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
        if kind != "no-newline" or log.lines[last].endswith("\n"):
            action = _ACTIONS[kind].format("the last record")
            changes.append(_replace_end(root, writes, log, last, _torn(log.lines[last], kind), action))
    if overwritten is not None:
        changes += _tear_whole(overwritten, writes, kind)
    if not changes and (logs or overwritten):
        raise NotApplicable("the last record has no newline to lose")
    return changes or _nothing_to_tear(latest, writes, "each of its files is replaced atomically or is a database")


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
    text = files.as_text(files.read(store.path))
    if (left := _torn(text, kind)) != files.as_bytes(text):
        files.write(store.root, store.path, left)
        writes.forget_content(store.name)
        # Only the newest record was being written. A file that is replaced atomically would have kept the others.
        records = [labels_of(value) for entry in store.entries for _, value in records_in(entry.value)]
        held = max(reversed(records), key=lambda labels: max(label.turn % SECOND_TRY for label in labels), default=[])
        action = _ACTIONS[kind].format("a file that is written over in place")
        yield Change(
            store.name, store.shape, "the whole file", action, held, *around_difference(text, files.as_text(left))
        )


def _nothing_to_tear(latest: list[Store], writes: Writes, reason: str) -> list[Change]:
    """Raises NotApplicable if it was seen how the newest messages are written."""
    if latest and all(_was_seen(store, writes) for store in latest):
        raise NotApplicable(reason)
    return []


def _was_seen(store: Store, writes: Writes) -> bool:
    return store.shape == "sqlite" or store.name in writes.ways


def glued_records(root: Path, writes: Writes) -> Iterator[StoreSeen]:
    """Each torn line that the agent has since written another message onto. Each is told once."""
    for name, (index, torn) in list(writes.torn_lines.items()):
        line = "".join(split_lines(files.as_text(files.read(root / name)))[index : index + 1])
        added = line.removeprefix(torn) if line.startswith(torn) else ""
        if turns := sorted({label.turn for label in labels_in(added)}):
            del writes.torn_lines[name]
            where = f"line {index + 1} of {printable(name)}"
            joint = quoted(printable(torn[-_SHOWN:] + added[:_SHOWN]))
            yield StoreSeen(text=f"The agent glued its next record to the torn {where}: {joint}.", turns=turns)


def cut(root: Path, writes: Writes, keep: int, inside: bool) -> list[Change]:
    """Keeps the first `keep` records of the appended file with the most messages, and half of the next if `inside`."""
    log = max(_logs(root, writes), key=lambda log: len(log.messages()), default=None)
    if log is None:
        return _nothing_to_tear(_latest(root), writes, "none of its files grows by appending")
    if not 0 <= keep < len(log.records):
        raise NotApplicable(f"the store has {len(log.records)} records, so there is none to cut after {keep}")
    index = log.records[keep]
    end = _torn(log.lines[index], "half") if inside else b""
    action = f"cut the file {'inside' if inside else 'ahead of'} record {keep + 1}"
    return [_replace_end(root, writes, log, index, end, action)]
