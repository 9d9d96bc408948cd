import os
import sys

import pytest

from acp_recovery.stores.opaque import own_files, tear_opaque
from acp_recovery.stores.records import CannotInject, NotApplicable
from acp_recovery.stores.writes import Writes
from acp_recovery.stores.written import Written
from stores.stores import ANSWER, contents

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the inode and the content tell")


def watched(root, write, turns=3):
    (root / "home").mkdir()
    writes, written = Writes(), Written()
    for turn in range(1, turns + 1):
        written.begin_turn(root, turn)
        write(root / "home", turn)
        written.look(root)
        writes.look(root, written.turns)
    return written, writes


def torn(root, write):
    """How many bytes each file loses."""
    written, writes = watched(root, write)
    before = contents(root)
    tear_opaque(root, written, writes, "half", [ANSWER])
    return {path.name: len(before[path]) - len(now) for path, now in contents(root).items() if now != before[path]}


def add(path, size):
    with path.open("ab") as file:
        file.write(b"\1" * size)


def test_no_more_is_torn_than_the_last_turn_wrote(root):
    def write(home, turn):
        add(home / "records", 500)
        add(home / "offsets", 8)
        if turn < 3:
            add(home / "earlier", 500)

    assert torn(root, write) == {"records": 21, "offsets": 4}


def test_a_backup_and_older_records_stay_whole(root):
    def write(home, turn):
        for name, size in {
            "chat": 302 * turn,
            "chat.bak": 300 * turn,
            f"{turn}-prompt": 90,
            f"{turn}-answer": 70,
        }.items():
            (home / name).write_bytes(os.urandom(size))
        os.utime(home / f"{turn}-prompt", ns=(0, turn))

    assert torn(root, write) == {"chat": 453, "3-answer": 35}


def test_an_encrypted_database_is_not_torn(root):
    def write(home, turn):
        add(home / "database", 4096)
        with (home / "database").open("r+b") as file:
            file.write(os.urandom(4096))

    with pytest.raises(NotApplicable, match="is a database"):
        torn(root, write)


def test_one_turn_shows_no_way_of_writing(root):
    written, writes = watched(root, lambda home, _: add(home / "records", 500), turns=1)
    assert tear_opaque(root, written, writes, "half", []) == []


def test_a_transcript_is_neither_a_key_nor_a_shared_file(root):
    sessions = {1: "main", 2: "main", 3: "other", 4: "other"}

    def write(home, turn):
        for name in [sessions[turn], "index", *["key"] * (turn == 1)]:
            add(home / name, 100)

    written, _ = watched(root, write, turns=4)
    assert [store.name for store in own_files(root, written, "main", sessions)] == ["home/main"]


def test_a_transcript_in_files_for_each_turn_is_not_guessed(root):
    written, _ = watched(root, lambda home, turn: add(home / str(turn), 100))
    with pytest.raises(CannotInject):
        own_files(root, written, "main", dict.fromkeys((1, 2, 3), "main"))
