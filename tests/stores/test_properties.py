"""In a generated store of any kind, a fault changes what its history says it changed, and nothing else."""

import json
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.faults import DamageKind, TearKind
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.stores.damage import damage
from acp_recovery.stores.opaque import tear_opaque
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.tail import cut, tear
from acp_recovery.stores.writes import Writes
from acp_recovery.stores.written import Written
from stores.layouts import COMPRESS, OPAQUE, READABLE, FilePerRecord
from stores.stores import contents

SEEDED = settings(max_examples=20, derandomize=True, deadline=None, database=None)
WORDS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="M"), max_size=30)


def each_of(layouts):
    pairs = [(layout, codec) for layout in layouts for codec in layout.codecs]
    return pytest.mark.parametrize(("layout", "codec"), pairs, ids=lambda value: getattr(value, "__name__", value))


@st.composite
def conversations(draw):
    """The records of each turn, as JSON."""
    turns = []
    for turn in range(1, draw(st.integers(2, 4)) + 1):
        kinds = ["user", *["call", "result"] * draw(st.booleans()), "answer"]
        records = [{"role": kind, "body": {"text": Label(kind, turn).wrap(draw(WORDS))}} for kind in kinds]
        records.insert(draw(st.integers(0, len(records) - 1)), {"note": turn, "text": draw(WORDS)})
        turns.append([json.dumps(record, ensure_ascii=False) for record in records])
    return turns


@contextmanager
def stored(layout, codec, turns):
    """The store, written a turn at a time beside files that are none of its own, and what the suite saw of that."""
    with TemporaryDirectory() as folder:
        (root := Path(folder)).joinpath("home").mkdir()
        for name, compress in COMPRESS.items():
            (root / f"home/log-{name}").write_bytes(compress(f"INFO {turns[0]}\n".encode()))
        store, writes, written = layout(root, codec), Writes(), Written()
        for count in range(1, len(turns) + 1):
            written.begin_turn(root, count)
            store.write(turns[:count])
            written.look(root)
            writes.look(root, written.turns if layout in OPAQUE else ())
        yield store, writes, written


def changed_by(fault, root):
    """The changes that the fault reports, which must name just the files that differ."""
    before = contents(root)
    try:
        changes = fault()
    except NotApplicable:
        changes = None
    after = contents(root)
    differing = {str(path.relative_to(root)) for path in {*before, *after} if before.get(path) != after.get(path)}
    assert differing == {change.path for change in changes or ()}
    return changes


@each_of(READABLE)
@SEEDED
@given(turns=conversations(), kind=st.sampled_from(get_args(DamageKind)), data=st.data())
def test_damage_changes_one_record(layout, codec, turns, kind, data):
    records = [record for turn in turns for record in turn]
    at = data.draw(st.sampled_from([at for at, record in enumerate(records) if labels_in(record)]))
    [target] = labels_in(records[at])
    with stored(layout, codec, turns) as (store, _, _):
        changes = changed_by(lambda: damage(store.root, kind, [target]), store.root)
        left = store.read()

    if changes is None:
        assert (layout, kind) == (FilePerRecord, "duplicated")
        return
    assert [change.held for change in changes] == [[target]]
    end = at + {"removed": 0, "duplicated": 2}.get(kind, 1)
    assert (left[:at], left[end:]) == (records[:at], records[at + 1 :])
    if kind == "duplicated":
        assert left[at:end] == [records[at]] * 2
    else:
        assert not any(target.end in record for record in left)


@each_of([layout for layout in (*READABLE, *OPAQUE) if layout.appends])
@SEEDED
@given(turns=conversations(), kind=st.sampled_from(get_args(TearKind)))
def test_a_tear_takes_the_end_of_the_last_turn(layout, codec, turns, kind):
    records, last_turn = [record for turn in turns for record in turn], labels_in("".join(turns[-1]))
    with stored(layout, codec, turns) as (store, writes, written):
        if layout in OPAQUE:
            changes = changed_by(lambda: tear_opaque(store.root, written, writes, kind, last_turn), store.root)
        else:
            changes = changed_by(lambda: tear(store.root, writes, kind), store.root)
        left = store.read()

    if changes is None:
        assert kind == "no-newline"
        return
    [change] = changes
    assert set(change.held) <= set(last_turn)
    assert_lost_only(change.held, records, left, exactly=layout not in OPAQUE)


@each_of([layout for layout in READABLE if layout.appends])
@SEEDED
@given(turns=conversations(), keep=st.integers(0, 5), inside=st.booleans())
def test_a_cut_takes_all_that_follows(layout, codec, turns, keep, inside):
    with stored(layout, codec, turns) as (store, writes, _):
        [change] = changed_by(lambda: cut(store.root, writes, keep, inside), store.root)
        left = store.read()

    assert len(left) <= keep
    assert_lost_only(change.held, [record for turn in turns for record in turn], left, exactly=True)


@each_of([layout for layout in READABLE if layout.appends])
@SEEDED
@given(turns=conversations(), kind=st.sampled_from(["half", "nuls"]), padding=st.sampled_from([0, 10_000]))
def test_damage_after_a_tear_keeps_all_else_that_could_be_read(layout, codec, turns, kind, padding):
    turns[0].insert(0, json.dumps({"padding": Random(0).randbytes(padding).hex()}))
    with stored(layout, codec, turns) as (store, writes, _):
        tear(store.root, writes, kind)
        before = store.read()
        [change] = damage(store.root, "removed", [Label("user", 1)])
        assert store.read() == [record for record in before if labels_in(record) != change.held]


def assert_lost_only(held, records, left, *, exactly):
    kept = [record for record in left if record in records]
    assert kept == records[: len(kept)]
    lost = labels_in("".join(records[len(kept) :]))
    assert lost
    assert lost == held if exactly else set(lost) <= set(held)
