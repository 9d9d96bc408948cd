"""Notices an agent that fills the disk, before the disk is full and the agent is blamed for what it cannot store."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_WRITTEN_BYTES = 1024**3
_STEP_BYTES = 64 * 1024**2


class DiskWatch:
    """Checks the size of folders cheaply: it adds up their files only when the file system has grown by a step."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders
        self._least_used = self._used()

    def __call__(self) -> str:
        """Why the scenario must end, if it must."""
        used = self._used()
        if used < self._least_used + _STEP_BYTES:
            self._least_used = min(used, self._least_used)
            return ""
        self._least_used = used
        if sum(map(_bytes_under, self._folders)) <= MAX_WRITTEN_BYTES:
            return ""
        return f"The program under test wrote more than a scenario may hold: {MAX_WRITTEN_BYTES >> 20} MiB of files."

    def _used(self) -> int:
        used = 0
        for folder in self._folders:
            with suppress(OSError):
                used += shutil.disk_usage(folder).used
        return used


def _bytes_under(root: Path) -> int:
    total, folders = 0, [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []
    return total
