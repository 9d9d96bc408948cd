"""The shared memory of services, which outlives a killed process where no namespace ends with it.

It is listed in the worker's folder, so that whoever removes that folder can remove it too. This needs Linux.
"""

import asyncio
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from acp_recovery.isolation.writable import SHARED_MEMORY

_BEFORE, _NOTED = "shared-memory-before", "shared-memory"
_LOOK_SECONDS = 0.02
_MAPPED = re.compile(rf"rw-s \S+ \S+ (\d+) +{SHARED_MEMORY}/([^/\n]+)$", re.MULTILINE)


class _Item(NamedTuple):
    """A System V segment by its id, or a file in /dev/shm by its name. `proof` is its creator's id, or its inode."""

    is_segment: bool
    name: str
    proof: int
    owner: int

    @property
    def key(self) -> str:
        return f"{self.is_segment:d}/{self.proof}/{self.name}"


def track_shared_memory(root: Path) -> None:
    """From now on, note what the processes of this worker make. What exists already is never removed."""
    _add(root / _BEFORE, _existing())


async def keep_noting_shared_memory(root: Path) -> None:
    """Note it as it is made. Under seccomp a service may crash as soon as its worker is killed, and leave no trace."""
    looks: list[set[_Item]] = [set(), set()]
    while True:
        # A change is looked at twice, since a file is made a moment before it is mapped.
        if (now := set(_existing())) != looks[0] or now != looks[1]:
            note_shared_memory(root, psutil.Process().children(recursive=True))
        looks = [looks[1], now]
        await asyncio.sleep(_LOOK_SECONDS)


def note_shared_memory(root: Path, processes: Collection[psutil.Process]) -> None:
    if not (root / _BEFORE).exists():
        return
    pids, mapped = {process.pid for process in processes}, set()
    for pid in pids:
        with suppress(OSError):
            maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
            mapped |= {(name, int(inode)) for inode, name in _MAPPED.findall(maps)}
    before = _read(root / _BEFORE)
    new = [item for item in _existing() if item.key not in before]
    _add(root / _NOTED, [i for i in new if (i.proof in pids if i.is_segment else (i.name, i.proof) in mapped)])


def remove_shared_memory(root: Path) -> None:
    """Remove what was noted. Call it once the processes have ended."""
    noted = _read(root / _NOTED)
    for item in (item for item in _existing() if item.key in noted) if noted else ():
        with suppress(OSError):
            if item.is_segment:
                # As its owner, since root in a container may not remove another user's.
                user = item.owner if os.geteuid() == 0 else None
                subprocess.run(["ipcrm", "-m", item.name], user=user, capture_output=True, check=False)
            else:
                (SHARED_MEMORY / item.name).unlink()
    with suppress(OSError):
        (root / _NOTED).unlink()


def _existing() -> Iterator[_Item]:
    with suppress(OSError):
        for row in map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:]):
            yield _Item(True, name=row[1], proof=int(row[4]), owner=int(row[7]))
    with suppress(OSError), os.scandir(SHARED_MEMORY) as entries:
        yield from (_Item(False, entry.name, entry.inode(), 0) for entry in entries)


def _add(listing: Path, items: Iterable[_Item]) -> None:
    with suppress(OSError), listing.open("ab") as file:
        file.write(b"".join(os.fsencode(item.key) + b"\0" for item in items))


def _read(listing: Path) -> set[str]:
    with suppress(OSError):
        return set(os.fsdecode(listing.read_bytes()).split("\0")[:-1])
    return set()
