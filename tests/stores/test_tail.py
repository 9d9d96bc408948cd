import copy
import json
import pickle
import shutil
import sys

import pytest

from acp_recovery.scenario.markers import Label
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.tail import cut, tear
from acp_recovery.stores.writes import Writes
from stores.stores import lines, messages

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the inode and the content tell")
WHOLE = lines(messages())
LAST = lines(list(messages())[-1:])


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


@pytest.fixture
def writes(root):
    writes = Writes()
    for turn in (1, 2, 3):
        append(root / "session", lines(messages([turn])))
        writes.look(root)
    return writes


def replace(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").replace(path)


def document(turns):
    return json.dumps({"messages": list(messages(range(1, turns + 1)))}).encode()


def watched(root, write):
    writes = Writes()
    for turn in (1, 2, 3):
        write(turn)
        writes.look(root)
    return writes


@LINUX
def test_each_way_of_writing_is_told_from_the_others(root):
    (root / "still").write_bytes(WHOLE)

    def write(turn):
        so_far, added = lines(messages(range(1, turn + 1))), lines(messages([turn]))
        append(root / "appended", added)
        append(root / "log", f"INFO {Label('user', turn).begin}\n".encode())
        append(root / "counted", lines([{"turns": 0}] * (turn == 1)) + added)
        with (root / "counted").open("r+b") as file:
            file.write(lines([{"turns": turn}]))
        replace(root / "compacted", so_far.removesuffix(added))
        append(root / "compacted", added)
        (root / "rewritten").write_bytes(so_far)
        (root / "document").write_bytes(document(turn))
        (root / "recreated").unlink(missing_ok=True)
        (root / "recreated").write_bytes(document(turn))
        (root / f"record-{turn}").write_bytes(lines(list(messages([turn]))[:1]))
        replace(root / f"moved-{turn}", lines(list(messages([turn]))[:1]))
        for _ in range(2):  # which tends to bring the first inode number back
            replace(root / "replaced", so_far)

    writes = watched(root, write)
    assert writes.files("appended") == ["appended", "compacted", "counted"]
    assert writes.files("overwritten") == ["document", "record-2", "record-3", "recreated", "rewritten"]
    assert writes.files("replaced") == ["moved-2", "moved-3", "replaced"]


@pytest.mark.parametrize("kind", ["half", "nuls"])
def test_one_overwritten_file_is_torn_whole_and_only_its_newest_record_is_excused(root, kind):
    writes = watched(root, lambda turn: [(root / name).write_bytes(document(turn)) for name in ("chat", "chat.bak")])
    [change] = tear(root, writes, kind)
    assert (change.path, change.held) == ("chat", [Label("answer", 3)])
    assert (root / "chat").read_bytes().rstrip(b"\0") == document(3)[: len(document(3)) // 2]
    assert (root / "chat.bak").read_bytes() == document(3)


def test_a_store_that_is_replaced_atomically_cannot_be_torn(root):
    writes = watched(root, lambda turn: replace(root / "chat", document(turn)))
    with pytest.raises(NotApplicable, match="replaced atomically"):
        tear(root, writes, "half")
    with pytest.raises(NotApplicable, match="appending"):
        cut(root, writes, 1, False)


@pytest.mark.parametrize(
    ("kind", "left"),
    [
        ("half", LAST[: len(LAST) // 2]),
        ("no-newline", LAST[:-1]),
        ("nuls", LAST[: len(LAST) // 2] + bytes(len(LAST) - len(LAST) // 2)),
    ],
    ids=["half", "no-newline", "nuls"],
)
def test_a_tear_takes_from_the_last_record_alone(root, writes, kind, left):
    [change] = tear(root, writes, kind)
    assert (change.path, change.where, change.held) == ("session", "line 12", [Label("answer", 3)])
    assert (root / "session").read_bytes() == WHOLE.removesuffix(LAST) + left


def test_a_torn_snapshot_excuses_only_what_no_other_line_holds(root, writes):
    append(root / "session", lines([{"snapshot": [*messages(), next(messages([4]))]}]))
    assert tear(root, writes, "half")[0].held == [Label("user", 4)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_growth_outlasts_a_restored_sandbox(root, writes, duplicate):
    saved = duplicate(writes)
    shutil.copytree(root.rename(root.with_name("saved")), root)
    saved.look(root)
    assert len(tear(root, saved, "half")) == 1


@pytest.mark.parametrize("inside", [False, True])
def test_a_cut_keeps_the_first_records_of_the_main_file(root, writes, inside):
    append(root / "a-history", lines(m for m in messages() if m["role"] == "user"))
    writes.ways["a-history"] = "appended"

    [change] = cut(root, writes, 10, inside)

    kept, following = lines(list(messages())[:10]), lines(list(messages())[10:11])
    assert (root / "session").read_bytes() == kept + (following[: len(following) // 2] if inside else b"")
    assert change.held == [Label("result", 3), Label("call", 3), Label("answer", 3)]


def test_nothing_to_tear_or_cut(root, writes):
    with pytest.raises(NotApplicable, match="12 records"):
        cut(root, writes, 12, False)
    # With nothing seen there is no evidence for a skip.
    assert tear(root, Writes(), "half") == cut(root, Writes(), 1, False) == []
    assert (root / "session").read_bytes() == WHOLE
