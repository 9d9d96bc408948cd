"""Two ways to see how a running agent writes a file, where its inode and its content do not tell."""

import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

lazy from inotify_simple import INotify, flags

FileChange = Literal["written", "moved", "moved, then written"]


class Pin:
    """Keeps a file open, so that a file which replaces it cannot get its inode number, and notices a truncation.

    A file that is emptied and written again looks like one that was appended to. But Linux drops a process's private
    copy of a page when the page is cut off, so a change to that copy is then gone.
    """

    def __init__(self, file: BinaryIO) -> None:
        """Raises ValueError or OSError if the file is empty."""
        self._page = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY)
        # Only the kernel touches the page. It gives an error where this process would get SIGBUS.
        with open("/dev/zero", "rb", buffering=0) as zeros:
            zeros.readinto(self._page)

    @property
    def was_truncated(self) -> bool:
        source, sink = os.pipe()
        try:
            os.write(sink, self._page)
            return os.read(source, 1) != b"\0"
        except OSError:
            return True
        finally:
            os.close(source)
            os.close(sink)


class FolderWatch:
    """Tells files that are written under their own name from those that are moved into place. It needs Linux."""

    def __init__(self) -> None:
        self._folders: dict[int, Path] = {}
        self._inotify = None
        if sys.platform == "linux":
            self._written, self._moved = flags.MODIFY, flags.MOVED_TO
            with suppress(OSError):  # The user has no watches left.
                self._inotify = INotify()
                weakref.finalize(self, self._inotify.close)

    def add(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            if self._inotify is not None:
                with suppress(OSError):
                    self._folders[self._inotify.add_watch(folder, self._written | self._moved)] = folder

    def changes(self) -> dict[Path, FileChange]:
        """What happened to each file since the last call."""
        found: dict[Path, FileChange] = {}
        for event in self._inotify.read(timeout=0) if self._inotify is not None else ():
            if event.wd in self._folders:
                path = self._folders[event.wd] / event.name
                moved_earlier = found.get(path, "written") != "written"
                found[path] = (
                    "moved" if event.mask & self._moved else "moved, then written" if moved_earlier else "written"
                )
        return found
