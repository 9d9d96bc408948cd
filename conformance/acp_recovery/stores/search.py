"""Finds the files that have markers in their bytes, as they are or expanded."""

import os
import re
import time
from collections.abc import Container, Iterator
from functools import lru_cache
from pathlib import Path

from acp_recovery.scenario.markers import PATTERN, Label, label_of
from acp_recovery.scenario.steps import among
from acp_recovery.stores import archives, files
from acp_recovery.stores.sqlite import compressed_cells

_MARKER = re.compile(PATTERN.pattern.encode())
# File times are coarse: a file this fresh could change again and keep its time stamp.
_SETTLED_SECONDS = 2


def _is_marked(path: str) -> bool:
    return any(map(_MARKER.search, _readable(path)))


def _readable(path: str) -> Iterator[bytes]:
    content = files.read(path)
    try:
        yield archives.expanded(content)
        yield from compressed_cells(path, content)
    except archives.TooLarge as refusal:
        yield refusal.start


@lru_cache(maxsize=65_536)
def _is_marked_settled(path: str, *_version: int) -> bool:
    return _is_marked(path)


def marked_files(root: Path, without: Container[str] = ()) -> Iterator[tuple[Path, os.stat_result]]:
    """Each file with a marker in its bytes. One that has not changed since the last search is not read again."""
    settled = time.time() - _SETTLED_SECONDS
    for path, status in files.walk(root, without):
        if status.st_ctime < settled:
            is_marked = _is_marked_settled(path, status.st_ino, status.st_size, status.st_ctime_ns)
        else:
            is_marked = _is_marked(path)
        if is_marked:
            yield Path(path), status


def holds_any(path: Path, turns: range) -> bool:
    """Whether the file has a marker of one of these turns."""
    markers = (match[0].decode() for plain in _readable(str(path)) for match in _MARKER.finditer(plain))
    return any(among([label_of(marker)], turns) for marker in markers)


def on_disk(root: Path, label: Label) -> bool:
    """Whether any file, be it a store or a log, has a marker of this message in its bytes."""
    begin, end = label.begin.encode(), label.end.encode()
    newest_first = sorted(marked_files(root), key=lambda file: -file[1].st_mtime_ns)
    return any(begin in plain or end in plain for path, _ in newest_first for plain in _readable(str(path)))
