import os
import shutil
from contextlib import suppress
from typing import get_args

import pytest

from acp_recovery.faults import DamageKind, TearKind
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import files, find_stores, search
from acp_recovery.stores.damage import damage
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.search import on_disk
from acp_recovery.stores.sqlite import SqliteStore
from acp_recovery.stores.store import Copy
from acp_recovery.stores.tail import cut, tear
from acp_recovery.stores.writes import Writes
from stores import stores
from stores.stores import ANSWER, USER, contents, lines, messages, query, text


def test_the_search_tells_stores_from_logs_and_changes_nothing(root):
    stores.plain_rows(root)
    stores.json_lines(root)
    (root / "debug.jsonl").write_text(f"INFO {text('user', 2)}\n")
    (root / "settings.json").write_text("{}")
    os.mkfifo(root / "pipe")
    before = contents(root)

    found = find_stores(root)

    assert [(file.path.name, file.shape, len(file.labels)) for file in found] == [
        ("session", "json-lines", 15),
        ("state", "sqlite", 6),
    ]
    assert contents(root) == before
    for store in found:
        store.put_back(Copy(None))
    assert sorted(path.name for path in root.iterdir()) == ["debug.jsonl", "pipe", "settings.json"]


def test_on_disk_sees_the_wal_and_later_writes(root, monkeypatch):
    monkeypatch.setattr(search, "_SETTLED_SECONDS", -60)
    stores.plain_rows(root)
    (root / "session").write_bytes(lines(messages([1])))
    assert on_disk(root, ANSWER)
    assert not on_disk(root, Label("call", 4))
    (root / "session").write_bytes(lines(messages([1, 4])))
    assert on_disk(root, Label("call", 4))


def test_a_file_past_the_limit_is_passed_over(root):
    stores.json_lines(root)
    os.truncate(root / "session", files.MAX_FILE_BYTES + 1)
    assert find_stores(root) == []


def test_a_broken_database_is_no_store(root):
    (root / "state").write_bytes(b"SQLite format 3\0" + text("user", 2).encode() * 50)
    assert find_stores(root) == []
    assert damage(root, "removed", [USER]) == []


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_fault_reaches_outside_the_root(root, tmp_path, link):
    outside = tmp_path / "outside"
    outside.mkdir()
    stores.json_lines(outside)
    stores.json_rows(outside)
    (outside / "state-journal").write_text(text("user", 2))
    shutil.copytree(outside, outside / "unlinked")
    (root / "folder").symlink_to(outside / "unlinked")
    for name in ("session", "state"):
        link(outside / name, root / name)
    for suffix in ("-wal", "-shm", "-journal"):
        folder = root / suffix
        folder.mkdir()
        for name in {"state", "state-wal"} - {f"state{suffix}"}:
            shutil.copy(outside / name, folder)
        link(outside / f"state{suffix}", folder / f"state{suffix}")
    (root / "own").write_bytes(lines(messages()))
    names = ["session", "state", "folder/session", "folder/state", "../outside/unlinked/session"]
    writes = Writes(dict.fromkeys([*names, "own"], "appended"))
    before = contents(outside)

    changes = []
    for kind, turn in zip(get_args(DamageKind), messages(), strict=False):
        changes += damage(root, kind, [Label(turn["role"], turn["at"])])
    for kind in get_args(TearKind):
        with suppress(NotApplicable):
            changes += tear(root, writes, kind)
    changes += cut(root, writes, 1, True)
    for store in [*find_stores(root), *(SqliteStore(root, root / name) for name in names)]:
        store.put_back(Copy(None))

    assert {change.path for change in changes} == {"own"}
    assert contents(outside) == before
    assert query(outside / "unlinked", "SELECT count(*) FROM part") == [(12,)]
