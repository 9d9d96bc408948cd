"""Learns how an agent writes each file of its store, which decides what a crash can do to that file."""

import os
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from acp_recovery.stores import files, search
from acp_recovery.stores.text_file import TextFile
from acp_recovery.stores.watching import FileChange, FolderWatch, Pin

# A file is `overwritten` if the whole of it is written under its own name, be it once or again and again.
# One that is `paged` is changed in place and always has a whole number of pages, as a database does.
Writing = Literal["appended", "overwritten", "replaced", "paged"]
_SMALLEST_PAGE = 512

# A file that was removed and then made again has a new inode too, and is no safer than one that was emptied.
_AFTER_NEW_INODE: dict[FileChange | None, Writing] = {
    None: "replaced",
    "moved": "replaced",
    "moved, then written": "appended",
    "written": "overwritten",
}


class _FileState(NamedTuple):
    """A file at one look. Its last record begins at `last_record`, and `checksum` covers that record."""

    inode: int
    size: int
    last_record: int
    checksum: int


@dataclass
class Writes:
    """How each text file with a message was seen to be written. A copy serves for a restored copy of the sandbox.

    `added` has the number of bytes that were last seen to be appended to each file.
    """

    ways: dict[str, Writing] = field(default_factory=dict)
    added: dict[str, int] = field(default_factory=dict)
    _seen: dict[str, _FileState] = field(default_factory=dict, repr=False)
    _pins: dict[str, Pin] = field(default_factory=dict, repr=False, compare=False)
    _watch: FolderWatch | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pins": {}, "_watch": None}

    def files(self, way: Writing) -> list[str]:
        return sorted(name for name, its_way in self.ways.items() if its_way == way)

    def look(self, root: Path, opaque: Collection[str] = ()) -> None:
        """Compare each file with the last look. Call it after each turn. `opaque` names an opaque store's files."""
        self._watch = self._watch or FolderWatch()
        paths = [root / name for name in opaque] or [path for path, _ in search.marked_files(root)]
        changes = self._watch.changes()
        self._watch.add({path.parent for path in paths})
        for path in paths:
            try:
                self._look_at(path, str(path.relative_to(root)), changes.get(path), bool(opaque))
            except OSError, ValueError:  # The agent is changing it just now.
                continue

    def forget_content(self, name: str) -> None:
        """Forget a file's last state, so that the next look does not take a fault for the agent's own writing."""
        self._seen.pop(name, None)
        self._pins.pop(name, None)

    def _look_at(self, path: Path, name: str, change: FileChange | None, is_opaque: bool) -> None:
        with files.open_plain(path) as file:
            content, status = file.read(), os.fstat(file.fileno())
            is_new = name not in self.ways
            text = TextFile(content if is_new and not is_opaque else b"")
            if is_new and not is_opaque and text.shape is None:
                return
            pin = Pin(file)
        start = content.rstrip().rfind(b"\n") + 1
        now = _FileState(status.st_ino, len(content), start, zlib.crc32(content[start:]))
        last, last_pin = self._seen.get(name), self._pins.get(name)
        self._seen[name], self._pins[name] = now, pin
        in_pages = is_opaque and all(state.size % _SMALLEST_PAGE == 0 for state in (now, last) if state)
        if last is not None and now.size > last.size:
            self.added[name] = now.size - last.size
        if last is None or last_pin is None:
            # The file is new, or a fault or a restored sandbox has changed it.
            if change == "moved" and is_new:
                self.ways[name] = "replaced"
            elif change is not None and is_new:
                self.ways[name] = "paged" if in_pages else "appended" if text.looks_appended else "overwritten"
        elif last.inode != now.inode:
            self.ways[name] = _AFTER_NEW_INODE[change]
        elif last_pin.was_truncated:
            self.ways[name] = "overwritten"
        elif in_pages:
            self.ways[name] = "paged"
        elif zlib.crc32(content[last.last_record : last.size]) != last.checksum:
            self.ways[name] = "overwritten"
        elif now.size > last.size:
            self.ways[name] = "appended"
