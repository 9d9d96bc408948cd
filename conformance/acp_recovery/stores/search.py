"""Finds the files that hold markers, and tells by their content what they are."""

import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from acp_recovery.history.change import Shape
from acp_recovery.scenario.markers import PATTERN, Label, labels_in
from acp_recovery.stores import files, sqlite, text
from acp_recovery.stores.records import Store, labels_of

_MARKER = re.compile(PATTERN.pattern.encode())
# File times are coarse: a file this fresh could change again and keep its time stamp.
_SETTLED_SECONDS = 2


@dataclass(frozen=True)
class StoreFile:
    path: Path
    """Below the root, and starting with it."""
    shape: Shape | None
    """None for a file that is no recognised store, such as a plain-text log."""
    labels: frozenset[Label]


def _scan(path: str) -> frozenset[Label]:
    return frozenset(labels_in(b" ".join({match[0] for match in _MARKER.finditer(files.read(path))}).decode()))


@lru_cache(maxsize=65_536)
def _scan_settled(path: str, *_version: int) -> frozenset[Label]:
    return _scan(path)


def marked_files(root: Path) -> Iterator[tuple[Path, frozenset[Label]]]:
    """Each file with a marker in its bytes. One that has not changed since the last search is not read again."""
    settled = time.time() - _SETTLED_SECONDS
    for path, status in files.walk(root):
        if status.st_ctime < settled:
            labels = _scan_settled(path, status.st_ino, status.st_size, status.st_ctime_ns)
        else:
            labels = _scan(path)
        if labels:
            yield Path(path), labels


def _is_database(path: Path) -> bool:
    try:
        with files.open_plain(path) as file:
            return file.read(len(sqlite.HEADER)) == sqlite.HEADER
    except OSError:
        return False


def _main_file(path: Path) -> Path:
    for suffix in sqlite.SIDE_SUFFIXES:
        if path.name.endswith(suffix) and _is_database(main := Path(str(path).removesuffix(suffix))):
            return main
    return path


def candidates(root: Path) -> list[tuple[Path, frozenset[Label]]]:
    """The marked files in a fixed order, a database and its side files as one."""
    found: dict[Path, frozenset[Label]] = {}
    for path, labels in marked_files(root):
        main = _main_file(path)
        found[main] = found.get(main, frozenset()) | labels
    return sorted(found.items())


def open_store(root: Path, path: Path) -> Store | None:
    if not _is_database(path):
        return text.recognise(path, files.as_text(files.read(path)))
    if any(os.path.lexists(side) and not files.may_touch(root, side) for side in sqlite.side_files(path)):
        return None  # part of the database is out of reach
    try:
        return sqlite.Database(path)
    except sqlite3.Error:
        return None


def survey(root: Path) -> list[StoreFile]:
    """Each file that holds markers. Changes nothing."""
    found = []
    for path, labels in candidates(root):
        store = open_store(root, path)
        if store is None:
            found.append(StoreFile(path, None, labels))
        elif store.entries:  # a database's bytes may hold nothing but deleted rows
            held = frozenset(label for entry in store.entries for label in labels_of(entry.value))
            found.append(StoreFile(path, store.shape, held))
    return found


def on_disk(root: Path, label: Label) -> bool:
    """Whether any file, be it a store or a log, has a marker of this message in its bytes."""
    return any(label in labels for _, labels in marked_files(root))


def remove(root: Path, store_files: Iterable[StoreFile]) -> None:
    for file in store_files:
        sides = sqlite.side_files(file.path) if files.may_touch(root, file.path) and _is_database(file.path) else []
        for path in (file.path, *sides):
            files.delete(root, path)
