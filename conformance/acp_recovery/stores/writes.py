"""Learns how an agent writes each file of its store, which decides what a crash can do to that file."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from acp_recovery.stores import files, search
from acp_recovery.stores.text import shape_of
from acp_recovery.stores.watching import FileChange, FolderWatch, Pin

# A file is `overwritten` if the whole of it is written under its own name, be it once or again and again.
Writing = Literal["appended", "overwritten", "replaced"]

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

    `torn_lines` has, for each file that a fault left with an unfinished last line, its index and its text.
    """

    ways: dict[str, Writing] = field(default_factory=dict)
    torn_lines: dict[str, tuple[int, str]] = field(default_factory=dict)
    _seen: dict[str, _FileState] = field(default_factory=dict, repr=False)
    _pins: dict[str, Pin] = field(default_factory=dict, repr=False, compare=False)
    _watch: FolderWatch | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pins": {}, "_watch": None}

    def files(self, way: Writing) -> list[str]:
        return sorted(name for name, its_way in self.ways.items() if its_way == way)

    def look(self, root: Path) -> None:
        """Compare each file with the last look. Call it after each turn."""
        self._watch = self._watch or FolderWatch()
        marked = [path for path, _ in search.marked_files(root)]
        changes = self._watch.changes()
        self._watch.add({path.parent for path in marked})
        for path in marked:
            try:
                self._look_at(path, str(path.relative_to(root)), changes.get(path))
            except (OSError, ValueError):  # The agent is changing it just now.
                continue

    def forget_content(self, name: str) -> None:
        """Forget a file's last state, so that the next look does not take a fault for the agent's own writing."""
        self._seen.pop(name, None)
        self._pins.pop(name, None)

    def _look_at(self, path: Path, name: str, change: FileChange | None) -> None:
        with files.open_plain(path) as file:
            content, status = file.read(), os.fstat(file.fileno())
            shape = shape_of(files.as_text(content))
            if shape is None and name not in self.ways:
                return
            pin = Pin(file)
        start = content.rstrip().rfind(b"\n") + 1
        now = _FileState(status.st_ino, len(content), start, zlib.crc32(content[start:]))
        last, last_pin = self._seen.get(name), self._pins.get(name)
        self._seen[name], self._pins[name] = now, pin
        if last is None or last_pin is None:
            # The file is new, or a fault or a restored sandbox has changed it.
            if change is not None and name not in self.ways:
                written: Writing = "appended" if shape == "json-lines" else "overwritten"
                self.ways[name] = "replaced" if change == "moved" else written
        elif last.inode != now.inode:
            self.ways[name] = _AFTER_NEW_INODE[change]
        elif last_pin.was_truncated or zlib.crc32(content[last.last_record : last.size]) != last.checksum:
            self.ways[name] = "overwritten"
        elif now.size > last.size:
            self.ways[name] = "appended"
