import json
import sqlite3
from contextlib import closing

import pytest

from acp_recovery.scenario.markers import Label
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.roles import Roles
from acp_recovery.stores.whole_files import damage_header, damage_metadata, damage_transcript, file_pattern
from acp_recovery.stores.written import Written

MAIN, OTHER = "session-0000000a", "session-0000000b"
SESSIONS = {1: OTHER, 2: OTHER, 3: MAIN, 4: MAIN, 5: MAIN}


def said(kind, turn):
    return json.dumps({"text": Label(kind, turn).wrap("Words.")})


def append(path, *lines):
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def converse(root, write):
    (home := root / "home").mkdir()
    (home / "installed.json").write_text("{}")
    written = Written()
    for turn, session in SESSIONS.items():
        written.begin_turn(root, turn)
        write(home, turn, session)
    written.look(root)
    return Roles(root, MAIN, SESSIONS, written)


def log_with_sidecars(home, turn, session):
    log = home / f"{session}.jsonl"
    append(log, *['{"header": true}'] * (not log.exists()), said("user", turn), said("answer", turn))
    (home / f"{session}.meta").write_text(json.dumps({"turns": "x" * turn, "latest": said("answer", turn)}))
    append(home / "prompts.jsonl", said("user", turn))
    append(home / "debug.log", "a line")
    (home / "settings.toml").write_text("#" * turn)


def contents(root):
    return {path.name: path.read_bytes() for path in (root / "home").iterdir()}


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


@pytest.mark.parametrize("kind", ["emptied", "cut-short", "stale", "gone"])
def test_metadata_is_what_the_sessions_turns_wrote_beside_its_transcript(root, kind):
    roles, before = converse(root, log_with_sidecars), contents(root)
    changes = damage_metadata(roles, kind, spared={"home/settings.toml"})
    assert changed(before, contents(root)) == {f"{MAIN}.meta", "prompts.jsonl"}
    assert [(change.path, change.held) for change in changes] == [("home/prompts.jsonl", []), (f"home/{MAIN}.meta", [])]
    whole = before["prompts.jsonl"]
    left = {"emptied": b"", "cut-short": whole[: len(whole) // 2], "stale": b"".join(whole.splitlines(True)[:-1])}
    assert contents(root).get("prompts.jsonl") == left.get(kind)


def test_only_the_chosen_files_are_damaged(root):
    roles, before = converse(root, log_with_sidecars), contents(root)
    damage_metadata(roles, "gone", spared=(), only={file_pattern("home/session-77777777.meta")})
    assert changed(before, contents(root)) == {f"{MAIN}.meta"}


@pytest.mark.parametrize(("kind", "first"), [("cut-short", [b'{"header']), ("gone", [])])
def test_the_header_is_the_first_line_of_the_sessions_own_transcript(root, kind, first):
    roles, before = converse(root, log_with_sidecars), contents(root)
    damage_header(roles, kind)
    assert changed(before, contents(root)) == {f"{MAIN}.jsonl"}
    assert contents(root)[f"{MAIN}.jsonl"].splitlines() == first + before[f"{MAIN}.jsonl"].splitlines()[1:]


def test_a_transcript_goes_without_its_metadata(root):
    roles, before = converse(root, log_with_sidecars), contents(root)
    (change,) = damage_transcript(roles.transcript(), "emptied")
    assert changed(before, contents(root)) == {f"{MAIN}.jsonl"}
    assert {label.turn for label in change.held} == {3, 4, 5}


def test_a_store_of_all_sessions_has_no_transcript_header_or_metadata_to_damage(root):
    roles = converse(root, lambda home, turn, _: append(home / "all.jsonl", "{}", said("answer", turn)))
    with pytest.raises(NotApplicable):
        damage_transcript(roles.transcript(), "gone")
    for damage in (damage_header, lambda *both: damage_metadata(*both, spared=())):
        with pytest.raises(NotApplicable):
            damage(roles, "gone")


def file_for_each_record(home, turn, session):
    (home / f"{turn}.part.json").write_text(said("answer", turn))
    (home / f"{turn}.envelope.json").write_text('{"role": "assistant"}')
    (home / f"{session}.json").write_text(json.dumps({"turns": "x" * turn}))


def test_a_file_that_may_be_part_of_a_message_is_spared_or_takes_its_turn_with_it(root):
    changes = damage_metadata(converse(root, file_for_each_record), "gone", spared=())
    assert {change.path: change.held for change in changes} == {
        "home/3.envelope.json": [Label("answer", 3)],
        f"home/{MAIN}.json": [],
    }


def test_a_transcript_may_be_a_file_for_each_record(root):
    changes = damage_transcript(converse(root, file_for_each_record).transcript(), "gone")
    assert [change.path for change in changes] == [f"home/{turn}.part.json" for turn in (3, 4, 5)]


def test_a_database_goes_stale_with_its_log_and_is_never_cut(root):
    path = root / "home/index.db"
    opened = []

    def write(home, turn, session):
        log_with_sidecars(home, turn, session)
        opened.append(sqlite3.connect(path, isolation_level=None))
        opened[-1].executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE turn{turn} (x)")

    roles, only = converse(root, write), {"home/index.db"}
    left_by_a_kill = {each: each.read_bytes() for each in path.parent.glob("index.db*")}
    for connection in opened:
        connection.close()
    for each, content in left_by_a_kill.items():
        each.write_bytes(content)
    with pytest.raises(NotApplicable):
        damage_metadata(roles, "cut-short", spared=(), only=only)
    damage_metadata(roles, "stale", spared=(), only=only)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT max(name) FROM sqlite_master").fetchone() == ("turn4",)


def test_a_link_out_of_the_sandbox_is_not_followed(root, tmp_path):
    (outside := tmp_path / "mine.json").write_text("{}")
    roles = converse(root, log_with_sidecars)
    (root / "home/prompts.jsonl").unlink()
    (root / "home/prompts.jsonl").symlink_to(outside)
    damage_metadata(roles, "emptied", spared=())
    assert outside.read_text() == "{}"
