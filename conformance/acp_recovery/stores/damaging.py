"""Chooses the records of a message, in every store that holds it, and damages all of them or none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from acp_recovery.history.change import Change, DamageKind
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import files, search, sqlite
from acp_recovery.stores.corrupt import ACTIONS, wound, wound_row
from acp_recovery.stores.records import (
    Entry,
    Json,
    NotApplicable,
    Rewrite,
    Store,
    Trail,
    describe,
    excerpts,
    labels_of,
    printable,
    records_in,
    replaced,
    text_of,
)

_Place = tuple[Path, str]


@dataclass(frozen=True, eq=False)
class _Record:
    store: Store
    entry: Entry
    trail: Trail
    value: Json
    owners: frozenset[Label]
    """The messages whose record this is: all that it holds, but for a call or result that it only echoes."""

    @property
    def place(self) -> _Place:
        """The table, file or folder in which its neighbours are."""
        path = self.store.path
        return path.parent if self.store.shape == "file-per-record" else path, self.entry.table


def damage(root: Path, kind: DamageKind, targets: Sequence[Label], *, apart_from: Label | None = None) -> list[Change]:
    """Damages each target's records. Returns nothing when no recognised store has one.

    With `apart_from`, that message's records stay whole. Raises NotApplicable, with nothing changed, when the two are
    one record or the store cannot suffer the fault.
    """
    wanted = frozenset(targets)
    records = _records(root)
    for call in (target for target in {*wanted, apart_from} if target and target.kind == "call"):
        records = _without_echoes(records, call)
    chosen = [record for record in records if record.owners & wanted]
    if apart_from:
        chosen = _apart(chosen, targets, apart_from)

    by_store: dict[Store, list[_Record]] = defaultdict(list)
    for record in chosen:
        by_store[record.store].append(record)
    changes = []
    rewrites = {}
    refusals = []
    for store, its_records in by_store.items():
        try:
            rewrites[store], its_changes = _plan(root, store, its_records, kind, wanted)
        except NotApplicable as refusal:
            # A loss that one copy survives proves nothing, but a record can be doubled in one store alone.
            if kind != "duplicated":
                raise
            refusals.append(refusal)
            continue
        changes += its_changes
        lost_too = {entry for entry, _ in rewrites[store].side_effects}
        if apart_from and any(record.entry in lost_too and apart_from in record.owners for record in records):
            raise NotApplicable(f"the database takes the {apart_from.describe()} away with it")
    if refusals and not rewrites:
        raise refusals[0]
    for store, rewrite in rewrites.items():
        _commit(root, store, rewrite)
    return changes


def _records(root: Path) -> list[_Record]:
    stores = filter(None, (search.open_store(root, path) for path, _ in search.candidates(root)))
    return [
        _Record(store, entry, trail, value, frozenset(labels_of(value)))
        for store in stores
        for entry in store.entries
        for trail, value in records_in(entry.value)
    ]


def _without_echoes(records: list[_Record], call: Label) -> list[_Record]:
    """A record with both a call and its result is the result's alone if the call has one of its own.

    That one must be in the same place, or in a place for calls alone. An event log that saw the call start does not
    make an echo of the one row in which another table keeps the pair. And if the record is the call's message, written
    again once the result was in, it is the result that is echoed.
    """
    result = call._replace(kind="result")
    with_result_alone = {record.place for record in records if result in record.owners and call not in record.owners}
    records = [
        replace(record, owners=record.owners - {result})
        if call in record.owners
        and record.place in with_result_alone
        and any(o.kind == "answer" for o in record.owners)
        else record
        for record in records
    ]
    with_call_alone = {record.place for record in records if call in record.owners and result not in record.owners}
    kept_separately = with_call_alone - {record.place for record in records if result in record.owners}
    return [
        replace(record, owners=record.owners - {call})
        if result in record.owners and (kept_separately or record.place in with_call_alone)
        else record
        for record in records
    ]


def _apart(records: list[_Record], targets: Sequence[Label], other: Label) -> list[_Record]:
    """Leaves out a whole file if one of its tables keeps the two as one: damage to its other copies proves nothing."""
    chosen: dict[_Record, None] = {}
    for target in targets:
        own = [record for record in records if target in record.owners]
        separate = {record.place for record in own if other not in record.owners}
        joined = {record.store for record in own if record.place not in separate}
        apart = [record for record in own if other not in record.owners and record.store not in joined]
        if own and not apart:
            raise NotApplicable(f"the {target.describe()} and the {other.describe()} are stored as one record")
        chosen.update(dict.fromkeys(apart))
    return list(chosen)


def _plan(
    root: Path, store: Store, records: list[_Record], kind: DamageKind, targets: frozenset[Label]
) -> tuple[Rewrite, list[Change]]:
    def change(where: str, action: str, old: Json, new: list[Json]) -> Change:
        before, after = excerpts(text_of(old), "\n".join(map(text_of, new)))
        path = printable(str(store.path.relative_to(root)))
        return Change(path, store.shape, where, action, labels_of(old), before, after)

    changes = []
    edits: dict[Entry, dict[Trail, list[Json]]] = defaultdict(dict)
    for record in records:
        is_row = store.shape == "sqlite" and not record.trail
        values = (wound_row if is_row else wound)(record.value, kind, record.owners & targets)
        edits[record.entry][record.trail] = values
        changes.append(change(describe(record.entry, record.trail), ACTIONS[kind], record.value, values))
    rewrite = store.rewrite({entry: replaced(entry.value, inner) for entry, inner in edits.items()})
    for entry, value in rewrite.side_effects:
        for trail, old in records_in(entry.value):
            if old not in [kept for _, kept in records_in(value)]:
                changes.append(change(describe(entry, trail), "changed by a trigger or a foreign key", old, [value]))
    return rewrite, changes


def _commit(root: Path, store: Store, rewrite: Rewrite) -> None:
    if rewrite.content is None:
        files.delete(root, store.path)
    else:
        files.write(root, store.path, rewrite.content)
    if store.shape == "sqlite":
        for side in sqlite.side_files(store.path):
            files.delete(root, side)
