"""Damage to an export of rows changes the rows that it names, and leaves each of them fit to be imported."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.faults import DamageKind
from acp_recovery.scenario.markers import Label
from acp_recovery.stores.damage import damage
from acp_recovery.stores.dump import Dump
from acp_recovery.stores.rows import ROWS_FOLDER

CELLS = [lambda text: text, lambda text: {"body": text, "n": 1}, lambda text: json.dumps({"body": text, "n": 1})]
# Each makes a row, and reads what it has beside the message.
ROWS = [
    (lambda key, cell: {"key": key, "value": cell, "ttl": None}, lambda row: (list(row), row["key"], row["ttl"])),
    (lambda key, cell: [key, cell], lambda row: (len(row), row[0])),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    texts=st.lists(st.text(max_size=20), min_size=1, max_size=5),
    cell=st.sampled_from(CELLS),
    layout=st.sampled_from(ROWS),
    kind=st.sampled_from(get_args(DamageKind)),
    data=st.data(),
)
def test_only_the_named_row_changes_and_it_keeps_its_keys(texts, cell, layout, kind, data):
    make, keys_of = layout
    labels = [Label("answer", turn) for turn, _ in enumerate(texts, 1)]
    rows = [make(label.turn, cell(label.wrap(text))) for label, text in zip(labels, texts, strict=True)]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    index = data.draw(st.integers(0, len(rows) - 1))
    before = Dump({"rows": "\n".join([*lines, ""]), "schema.sql": "CREATE TABLE rows"})
    with TemporaryDirectory() as root:
        before.write(Path(root, ROWS_FOLDER))
        [change] = damage(Path(root), kind, [labels[index]])
        after = Dump.read(Path(root, ROWS_FOLDER))

    assert (change.path, change.held) == (f"{ROWS_FOLDER}/rows", [labels[index]])
    assert change.where.startswith(f"line {index + 1}")
    copies = {"removed": 0, "duplicated": 2}.get(kind, 1)
    left = after.texts["rows"].split("\n")[:-1]
    assert (left[:index], left[index + copies :]) == (lines[:index], lines[index + 1 :])
    assert [keys_of(json.loads(line)) for line in left[index : index + copies]] == [keys_of(rows[index])] * copies
    assert after.markers[labels[index].end] == 2 * (kind == "duplicated")
    assert after.texts["schema.sql"] == before.texts["schema.sql"]
    # An import that did nothing is noticed, and one that did its job is accepted.
    assert before.difference(after, before)
    assert not after.difference(after, before)
