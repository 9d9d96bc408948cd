"""The places that the program under test may change."""

import os
from collections.abc import Iterable
from pathlib import Path

from acp_recovery.isolation.system_tmp import NewEntries

# They hold no one's data. /proc has a process's own settings, such as the names of its threads.
_DEVICE_NAMES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
DEVICES = (Path("/proc"), *(Path("/dev", name) for name in _DEVICE_NAMES))
SHARED_MEMORY = Path("/dev/shm")


class Writable:
    """Folders by their real paths, of which none lies in another, and what is `new` in /tmp."""

    def __init__(self, folders: Iterable[Path], new: NewEntries) -> None:
        self.new = new
        given = {Path(os.path.realpath(folder)) for folder in folders}
        self.folders = sorted(folder for folder in given if given.isdisjoint(folder.parents))
        self._prefixes = tuple(os.path.join(place, "") for place in (*self.folders, *DEVICES))

    def __contains__(self, path: Path) -> bool:
        return self.in_folders(path) or path in self.new

    def in_folders(self, path: Path) -> bool:
        return f"{path}/".startswith(self._prefixes)

    def plus(self, folder: Path) -> Writable:
        return Writable([*self.folders, folder], self.new)

    def refuses(self, path: Path) -> bool:
        """Whether it is only the confinement that keeps the program from changing this real path."""
        existing = next(place for place in (path, *path.parents) if os.path.exists(place))
        return path not in self and os.access(existing, os.W_OK)


def shared_memory_is_unused(since: float) -> bool:
    """Whether /dev/shm holds nothing from before that time that the user could lose. Programs make semaphores there."""
    try:
        with os.scandir(SHARED_MEMORY) as entries:
            changeable = [each for each in entries if not each.name.startswith("sem.") and os.access(each, os.W_OK)]
            return not any(each.is_dir() or each.stat().st_ctime < since for each in changeable)
    except OSError:
        return False
