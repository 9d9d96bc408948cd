import copy
import pickle
import shutil

import pytest

from acp_recovery.scenario.markers import Label
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.tail import cut, tear
from acp_recovery.stores.writes import Writes
from stores.stores import lines, messages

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


def test_only_appending_counts_as_growth(root):
    writes = Writes()
    (root / "still").write_bytes(WHOLE)
    for turn in (1, 2, 3):
        so_far = lines(messages(range(1, turn + 1)))
        append(root / "appended", lines(messages([turn])))
        append(root / "log", f"INFO {Label('user', turn).begin}\n".encode())
        (root / "rewritten").write_bytes(lines([{"turns": turn}]) + so_far)
        for _ in range(2):  # which tends to bring the first inode number back
            (root / "new").write_bytes(so_far)
            (root / "new").replace(root / "replaced")
        writes.look(root)
    assert writes.appended == {"appended"}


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
    writes.appended.add("a-history")

    [change] = cut(root, writes, 10, inside)

    kept, following = lines(list(messages())[:10]), lines(list(messages())[10:11])
    assert (root / "session").read_bytes() == kept + (following[: len(following) // 2] if inside else b"")
    assert change.held == [Label("result", 3), Label("call", 3), Label("answer", 3)]


def test_nothing_to_tear_or_cut(root, writes):
    with pytest.raises(NotApplicable, match="12 records"):
        cut(root, writes, 12, False)
    with pytest.raises(NotApplicable, match="appending"):
        tear(root, Writes(), "half")
    assert (root / "session").read_bytes() == WHOLE
