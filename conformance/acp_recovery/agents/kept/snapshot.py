"""A copy of the sandbox. It is held in memory, so that it takes no room from the agent."""

import os
import stat
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acp_recovery.stores.files import open_plain

MAX_BYTES = 64 * 2**20
MAX_ENTRIES = 5_000
# With the path of --out ahead of it, a longer one may be more than the system takes.
_LONGEST_PATH = 600
_CACHES = ("__pycache__", "node-compile-cache")


@dataclass
class Snapshot:
    """Paths are from the sandbox's root. `entries` has the folders and files, and `left_out` has reasons."""

    entries: dict[str, os.stat_result] = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


def take_snapshot(root: Path, caches: Collection[str], seen: dict[bytes, bytes]) -> Snapshot:
    """Copy the sandbox without the `caches`, and follow no link. Snapshots share the contents that are in `seen`."""
    snapshot, room = Snapshot(), MAX_BYTES
    for name, status in sorted(_walk(root, caches, snapshot.left_out), key=lambda entry: entry[1].st_size):
        try:
            if stat.S_ISLNK(status.st_mode):
                snapshot.links[name] = os.readlink(root / name)
            elif stat.S_ISDIR(status.st_mode):
                snapshot.entries[name] = status
            elif not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                snapshot.left_out[name] = "a socket, a FIFO or a hard link"
            elif status.st_size > room:
                snapshot.left_out[name] = f"over the limit of {MAX_BYTES >> 20} MiB for all files"
            else:
                with open_plain(root / name) as file:
                    content = file.read(room)
                snapshot.entries[name], snapshot.contents[name] = status, seen.setdefault(content, content)
                room -= len(content)
        except OSError:
            snapshot.left_out[name] = "cannot be read"
    return snapshot


def _walk(root: Path, caches: Collection[str], left_out: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
    """The entries, those near the root first."""
    folders, room = deque([""]), MAX_ENTRIES
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    if (room := room - 1) < 0:
                        left_out[folder] = f"not whole, as the limit is {MAX_ENTRIES:,} files and folders"
                        break
                    name = os.path.join(folder, entry.name)
                    if not name.isprintable() or len(os.fsencode(name)) > _LONGEST_PATH:
                        left_out[name] = "its path is too long or not printable"
                    elif name not in caches and entry.name not in _CACHES:
                        folders += [name] * entry.is_dir(follow_symlinks=False)
                        yield name, entry.stat(follow_symlinks=False)
        except OSError:
            left_out[folder] = "cannot be read"
