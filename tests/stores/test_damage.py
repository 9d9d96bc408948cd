import json
from typing import get_args

import msgspec
import pytest

from acp_recovery.faults import DamageKind
from acp_recovery.history.events import Change
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import find_stores
from acp_recovery.stores.damage import damage
from acp_recovery.stores.records import NotApplicable
from stores import stores
from stores.stores import ANSWER, CALL, RESULT, THOUGHT, TURNS, USER, contents, lines, messages, query, text


def read_part(root):
    return [data for (data,) in query(root, "SELECT data FROM part ORDER BY id")]


# For each store: its shape, where the second prompt is, and how its agent would read the records.
STORES = {
    stores.json_lines: ("json-lines", "line 6", lambda root: (root / "session").read_bytes().split(b"\n")[1:-1]),
    stores.json_document: (
        "json-document",
        "messages[4]",
        lambda root: json.loads((root / "session").read_text())["messages"],
    ),
    stores.nested_document: (
        "json-document",
        "state.messages[4]",
        lambda root: json.loads(json.loads((root / "session").read_text())["state"])["messages"],
    ),
    stores.file_per_record: (
        "file-per-record",
        "the whole file",
        lambda root: [path.read_text() for path in sorted(root.iterdir())],
    ),
    stores.json_rows: ("sqlite", "table part, row 5", read_part),
    stores.blob_rows: ("sqlite", "table part, row 5", read_part),
    stores.document_in_a_row: (
        "sqlite",
        "table session, row s, data[4]",
        lambda root: json.loads(query(root, "SELECT data FROM session")[0][0]),
    ),
}


def parsed(record):
    try:
        return record if isinstance(record, dict) else json.loads(record)
    except ValueError:
        return "unreadable"


def labels_left(root):
    return {label for file in find_stores(root) for label in file.labels}


@pytest.mark.parametrize("kind", get_args(DamageKind))
@pytest.mark.parametrize("build", STORES)
def test_one_record_is_damaged_and_the_rest_stay_readable(root, build, kind):
    shape, where, read = STORES[build]
    build(root)
    if (shape, kind) == ("file-per-record", "duplicated"):
        with pytest.raises(NotApplicable, match="file name"):
            damage(root, kind, [USER])
        return

    [change] = damage(root, kind, [USER])

    assert (change.shape, change.where, change.held) == (shape, where, [USER])
    assert change.before != change.after
    expected = list(messages())
    is_element = where.endswith("]")
    cut_element = {"role": "user", "body": {"parts": [{"text": f"{USER.begin} some words,"}]}}
    if kind == "duplicated" and where.startswith("table part"):
        expected.append(expected[4])
    else:
        expected[4:5] = {
            "body-missing": [{"role": "user", "at": 2}],
            "body-null": [{"role": "user", "body": {"parts": [{"text": None}]}, "at": 2}],
            "truncated": [cut_element if is_element else "unreadable"],
            "removed": [],
            "duplicated": [expected[4]] * 2,
        }.get(kind, ["unreadable"])
    assert [parsed(record) for record in read(root)] == expected


@pytest.mark.parametrize("build", STORES)
def test_an_echo_does_not_make_a_result_the_record_of_its_call(root, build):
    build(root)
    assert [change.held for change in damage(root, "removed", [CALL], apart_from=RESULT)] == [[THOUGHT, CALL]]
    assert RESULT in labels_left(root)


def test_a_result_that_echoes_its_call_can_be_removed_alone(root):
    stores.json_lines(root)
    [change] = damage(root, "removed", [RESULT], apart_from=CALL)
    assert (change.where, change.held) == ("line 8", [RESULT, CALL])
    assert CALL in labels_left(root)


def test_a_message_that_is_written_again_with_its_result_is_still_the_record_of_its_call(root):
    owner = {"id": 1, "text": text("answer", 2), "call": text("call", 2)}
    result = {"id": 2, "response": text("result", 2)}
    (root / "session").write_bytes(lines([owner, owner | {"result": text("result", 2)}, result]))
    assert [change.where for change in damage(root, "removed", [CALL], apart_from=RESULT)] == ["line 1", "line 2"]
    assert (root / "session").read_bytes() == lines([result])


def test_a_record_is_doubled_in_the_stores_that_allow_it(root):
    stores.plain_rows(root, "UNIQUE ON CONFLICT REPLACE", "")
    before = contents(root)
    with pytest.raises(NotApplicable, match="state"):
        damage(root, "duplicated", [ANSWER])
    stores.json_lines(root)
    assert {change.shape for change in damage(root, "duplicated", [ANSWER])} == {"json-lines"}
    assert before.items() <= contents(root).items()


def pair_in_one_row(root):
    started, ended = json.dumps({"input": text("call", 2)}), json.dumps([text("call", 2), text("result", 2)])
    rows = [("part", "a", ended), ("event", started), ("event", ended)]
    stores.killed_database(root, "CREATE TABLE part (id TEXT PRIMARY KEY, data); CREATE TABLE event (data)", rows)


@pytest.mark.parametrize(("target", "other"), [(CALL, RESULT), (RESULT, CALL)])
def test_a_pair_in_one_row_cannot_be_parted_whatever_an_event_log_holds(root, target, other):
    pair_in_one_row(root)
    before = contents(root)
    with pytest.raises(NotApplicable, match="one record"):
        damage(root, "removed", [target], apart_from=other)
    assert contents(root) == before


def test_a_pair_in_one_row_is_the_record_of_its_call(root):
    pair_in_one_row(root)
    assert [change.where for change in damage(root, "garbled", [CALL])] == ["table part, row 1", "table event, row 1"]


def test_a_table_of_results_only_echoes_a_table_of_calls(root):
    rows = [("calls", text("call", 2)), ("results", text("call", 2) + text("result", 2))]
    stores.killed_database(root, "CREATE TABLE calls (data); CREATE TABLE results (data)", rows)
    assert [change.where for change in damage(root, "removed", [CALL], apart_from=RESULT)] == ["table calls, row 1"]


def test_containers_are_entered_and_plain_text_is_left_alone(root):
    turn = {"prompt": text("user", 2), "steps": [{"text": text("thought", 2)}, {"text": text("answer", 2)}]}
    summary = {"summary": text("user", 1) + text("answer", 2)}
    (root / "session").write_bytes(lines([{"snapshot": list(messages())}, turn, summary]))
    (root / "debug.log").write_text(f"INFO {text('answer', 2)}\n")

    changes = damage(root, "removed", [ANSWER])

    assert [(change.where, change.held) for change in changes] == [
        ("line 1, snapshot[7]", [ANSWER]),
        ("line 2, steps[1]", [ANSWER]),
    ]
    assert (root / "session").read_bytes().endswith(lines([summary]))
    assert damage(root, "removed", [ANSWER]) == []


def test_null_reaches_into_json_nested_in_a_string(root):
    stores.json_lines(root)
    damage(root, "body-null", [CALL])
    body = json.loads((root / "session").read_bytes().split(b"\n")[6])["body"]
    assert body == {"thought": text("thought", 2), "arguments": '{"note":null,"mode":"ok"}'}


@pytest.mark.parametrize("build", STORES)
def test_all_bodies_can_go_at_once(root, build):
    build(root)
    targets = [Label(kind, turn) for turn in TURNS for kind in ("user", "answer")]
    assert [change.held for change in damage(root, "body-missing", targets)] == [[label] for label in targets]
    assert {label.kind for label in labels_left(root)} == {"thought", "call", "result"}


def test_other_lines_keep_every_byte(root):
    first, last = b'\xef\xbb\xbf{ "a": 1.50 }\r\n\r\n', b'{"b": "\xff"}\r\n{"torn'
    (root / "session").write_bytes(first + b'{"text": "MKuser2n0BEGIN abcd MKuser2n0END"}\r\n' + last)
    (root / "session").chmod(0o444)
    damage(root, "truncated", [USER])
    assert (root / "session").read_bytes() == first + b'{"text": "MKuser2n0BEGIN ab\r\n' + last


def test_a_change_is_short_and_can_be_saved(root):
    (root / "session").write_bytes(
        b'{}\n{"text": "%s"}\n' % USER.wrap("\udcff" * 9000).encode(errors="surrogateescape")
    )
    [change] = damage(root, "truncated", [USER])
    assert len(change.after) < len(change.before) == 300
    assert msgspec.json.decode(msgspec.json.encode(change), type=Change) == change


@pytest.mark.parametrize(("constraint", "left"), [("", None), ("NOT NULL", "")])
def test_plain_text_goes_and_the_search_index_follows(root, constraint, left):
    stores.plain_rows(root, constraint)
    assert [change.where for change in damage(root, "body-missing", [USER])] == ["table messages, row 3"]
    for table in ("messages", "search"):
        assert query(root, f"SELECT content FROM {table} WHERE rowid = 3") == [(left,)]
    assert query(root, "PRAGMA journal_mode") == [("wal",)]


def test_a_blob_stays_a_blob(root):
    stores.blob_rows(root)
    damage(root, "nuls", [USER])
    assert query(root, "SELECT DISTINCT typeof(data) FROM part") == [("blob",)]


@pytest.mark.parametrize(
    ("kind", "constraint", "more"),
    [
        ("body-null", "NOT NULL", ""),
        ("truncated", "CHECK (content LIKE '%END')", ""),
        ("removed", "", "CREATE TABLE pin (id REFERENCES messages); INSERT INTO pin VALUES (3);"),
        ("removed", "", "CREATE TRIGGER keep BEFORE DELETE ON messages BEGIN SELECT RAISE(IGNORE); END;"),
    ],
)
def test_what_the_database_forbids_changes_no_store(root, kind, constraint, more):
    stores.plain_rows(root, constraint, more)
    stores.json_lines(root)
    before = contents(root)
    with pytest.raises(NotApplicable, match="state"):
        damage(root, kind, [USER])
    assert contents(root) == before


def test_what_a_cascade_takes_is_reported(root):
    schema = """CREATE TABLE calls (id INTEGER PRIMARY KEY, data);
                CREATE TABLE results (call REFERENCES calls ON DELETE CASCADE, data)"""
    stores.killed_database(root, schema, [("calls", 1, text("call", 2)), ("results", 1, text("result", 2))])
    with pytest.raises(NotApplicable, match="tool result of turn 2"):
        damage(root, "removed", [CALL], apart_from=RESULT)
    assert [change.held for change in damage(root, "removed", [CALL])] == [[CALL], [RESULT]]
