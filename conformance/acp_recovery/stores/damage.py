"""Chooses the records of a message, in every store that holds it, and damages all of them or none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from acp_recovery.faults import DamageKind
from acp_recovery.history.events import Change
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import find_stores
from acp_recovery.stores.corrupt import ACTIONS, corrupt, corrupt_row
from acp_recovery.stores.records import (
    Entry,
    Json,
    JsonPath,
    NotApplicable,
    around_difference,
    describe,
    labels_of,
    records_in,
    replaced,
    text_of,
)
from acp_recovery.stores.store import Copy, Store


@dataclass(frozen=True, eq=False)
class _Record:
    """A record. Its `owners` are the messages that it holds, except a call or result that it only repeats."""

    store: Store
    entry: Entry
    keys: JsonPath
    value: Json
    owners: frozenset[Label]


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
    copies = {}
    refusals = []
    for store, its_records in by_store.items():
        try:
            copies[store], its_changes = _plan(store, its_records, kind, wanted)
        except NotApplicable as refusal:
            # A loss that one copy survives proves nothing, but a record can be doubled in one store alone.
            if kind != "duplicated":
                raise
            refusals.append(refusal)
            continue
        changes += its_changes
        lost_too = {entry for entry, _ in copies[store].side_effects}
        if apart_from and any(record.entry in lost_too and apart_from in record.owners for record in records):
            raise NotApplicable(f"the database takes the {apart_from.describe()} away with it")
    if refusals and not copies:
        raise refusals[0]
    for store, copy in copies.items():
        store.put_back(copy)
    return changes


def _records(root: Path) -> list[_Record]:
    return [
        _Record(store, entry, keys, value, frozenset(labels_of(value)))
        for store in find_stores(root)
        for entry in store.entries
        for keys, value in records_in(entry.value)
    ]


def _without_echoes(records: list[_Record], call: Label) -> list[_Record]:
    """Decide who owns a record that holds both a call and its result.

    It is the result's alone if the call has a record of its own, in the same place or in a place for calls alone. An
    event log that saw the call start does not count against the one row in which another table keeps the pair. It is
    the call's alone if it is the call's message, written again once the result was in.
    """
    result = call._replace(kind="result")

    def places(has: Label, lacks: Label | None = None) -> set[tuple[Path, str]]:
        return {each.entry.place for each in records if has in each.owners and lacks not in each.owners}

    def without(label: Label, echoes: list[_Record]) -> list[_Record]:
        return [replace(each, owners=each.owners - {label}) if each in echoes else each for each in records]

    with_result_alone = places(result, lacks=call)
    messages = [each for each in records if call in each.owners and any(o.kind == "answer" for o in each.owners)]
    records = without(result, [each for each in messages if each.entry.place in with_result_alone])
    with_call_alone = places(call, lacks=result)
    kept_separately = with_call_alone - places(result)
    results = [each for each in records if result in each.owners]
    return without(call, [each for each in results if kept_separately or each.entry.place in with_call_alone])


def _apart(records: list[_Record], targets: Sequence[Label], other: Label) -> list[_Record]:
    """The records that hold a target without `other`. A store with a table that joins the two is left out whole."""
    chosen: dict[_Record, None] = {}
    for target in targets:
        own = [record for record in records if target in record.owners]
        separate = {record.entry.place for record in own if other not in record.owners}
        joined = {record.store for record in own if record.entry.place not in separate}
        apart = [record for record in own if other not in record.owners and record.store not in joined]
        if own and not apart:
            raise NotApplicable(f"the {target.describe()} and the {other.describe()} are stored as one record")
        chosen.update(dict.fromkeys(apart))
    return list(chosen)


def _plan(
    store: Store, records: list[_Record], kind: DamageKind, targets: frozenset[Label]
) -> tuple[Copy, list[Change]]:
    def change(where: str, action: str, old: Json, new: list[Json]) -> Change:
        before, after = around_difference(text_of(old), "\n".join(map(text_of, new)))
        return Change(store.name, store.shape, where, action, labels_of(old), before, after)

    changes = []
    edits: dict[Entry, dict[JsonPath, list[Json]]] = defaultdict(dict)
    for record in records:
        is_row = isinstance(record.value, dict) and not record.keys
        values = (corrupt_row if is_row else corrupt)(record.value, kind, record.owners & targets)
        edits[record.entry][record.keys] = values
        changes.append(change(describe(record.entry, record.keys), ACTIONS[kind], record.value, values))
    copy = store.changed_copy({entry: replaced(entry.value, inner) for entry, inner in edits.items()})
    for entry, value in copy.side_effects:
        for keys, old in records_in(entry.value):
            if old not in [kept for _, kept in records_in(value)]:
                changes.append(change(describe(entry, keys), "changed by a trigger or a foreign key", old, [value]))
    return copy, changes
