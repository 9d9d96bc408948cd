"""Notices a disk that runs out of room by itself, so that the program is not judged on what it could not store."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
lazy import resource  # Windows has none, and must get as far as being told so.

from acp_recovery.history.recorder import Abandon

MAX_WRITTEN_BYTES = 1024**3
LEAST_FREE_BYTES = 512 * 1024
MORE_ROOM = "Make room there, or set TMPDIR to a larger disk. `ulimit -f` counts too."
_STEP_BYTES = 64 * 1024**2
_LEAST_FREE_FILES = 32
# A store may hold a text several times, and write all of itself again beside the old file.
_COPIES_OF_A_TEXT = 8


class DiskWatch:
    """Checks the size of folders cheaply: it adds up their files only when the file system has grown by a step.

    The first folder is the sandbox. It must have room for `text_bytes` of conversation, unless it is a mount that the
    suite fills on purpose.
    """

    def __init__(self, *folders: Path, text_bytes: int = 0) -> None:
        self._folders = folders
        self._least_used = self._used()
        self._needed = 0 if folders[0].is_mount() else LEAST_FREE_BYTES + _COPIES_OF_A_TEXT * text_bytes

    def __call__(self) -> Abandon | None:
        """Why the scenario must end, if it must."""
        if self._needed and (room := _room_in(self._folders[0])) < self._needed:
            sizes = f"{room / 2**20:.1f} MiB, and this scenario needs {self._needed / 2**20:.1f} MiB"
            return Abandon(f"The temporary folder has room for {sizes}. {MORE_ROOM}", culprit="machine")
        used = self._used()
        if used < self._least_used + _STEP_BYTES:
            self._least_used = min(used, self._least_used)
            return None
        self._least_used = used
        if sum(file.st_blocks * 512 for folder in self._folders for file in files_under(folder)) <= MAX_WRITTEN_BYTES:
            return None
        most = f"{MAX_WRITTEN_BYTES >> 20} MiB of files"
        return Abandon(f"The program under test wrote more than a scenario may hold: {most}.")

    def _used(self) -> int:
        used = 0
        for folder in self._folders:
            with suppress(OSError):
                used += shutil.disk_usage(folder).used
        return used


def files_under(root: Path) -> Iterator[os.stat_result]:
    folders = [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                yield entry.stat(follow_symlinks=False)
                folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []


def _room_in(folder: Path) -> int:
    """The size of the largest file that can be made there."""
    disk = os.statvfs(folder.parent)
    if disk.f_files and disk.f_favail < _LEAST_FREE_FILES:
        return 0
    return min(disk.f_bavail * disk.f_frsize, resource.getrlimit(resource.RLIMIT_FSIZE)[0])
