"""The machine's /tmp, which many programs use whatever TMPDIR says. They may make and change new entries there."""

import os
from contextlib import suppress
from pathlib import Path

SYSTEM_TMP = Path(os.path.realpath("/tmp"))


class NewEntries:
    """The entries of /tmp that were made for the programs of one run. They are listed in its shared folder.

    In a mount namespace none is listed, since each worker has a /tmp of its own.
    """

    def __init__(self, shared: Path) -> None:
        self._list = shared / "new-in-tmp"

    def __contains__(self, path: Path) -> bool:
        """Whether the path lies in such an entry, or in one that does not exist yet."""
        entry = _entry_of(path)
        return entry is not None and (not os.path.lexists(entry) or entry in self.listed())

    def add(self, path: Path) -> None:
        if (entry := _entry_of(path)) is not None and not os.path.lexists(entry):
            with self._list.open("ab") as file:
                file.write(bytes(entry) + b"\0")

    def listed(self) -> set[Path]:
        with suppress(FileNotFoundError):
            return {Path(os.fsdecode(entry)) for entry in self._list.read_bytes().split(b"\0")[:-1]}
        return set()


def entries_of(folder: Path, most: int) -> list[Path] | None:
    """What the folder holds now, or None if there is too much to protect one by one."""
    with suppress(OSError):
        entries = list(folder.iterdir())
        return entries if len(entries) <= most else None
    return None


def _entry_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if each.parent == SYSTEM_TMP), None)
