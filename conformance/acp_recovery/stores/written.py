"""Learns which files a conversation writes, and in which turns."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acp_recovery.stores import files
from acp_recovery.stores.sqlite import SIDE_SUFFIXES

_PLACES = ("home", "work")
_NOT_STATE = frozenset({".cache", "node_modules", "__pycache__"})
_MOST_BYTES_KEPT = 16 * 1024 * 1024


@dataclass
class Written:
    """The turns in which each file changed, and what it held before the last of them, for as far as that is kept.

    A database and its side files count as one file. What the agent wrote as it first started is left out.
    """

    turns: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    earlier: dict[str, bytes] = field(default_factory=dict)
    _stamps: dict[str, tuple[int, int]] | None = None
    _turn: int = 0

    def begin_turn(self, root: Path, number: int) -> None:
        self.look(root)
        self._turn = number
        stamps = self._stamps or {}
        # The shared memory of a database is rebuilt from its log.
        kept = (name for name in stamps if main_file(name) in self.turns and not name.endswith("-shm"))
        self.earlier = {name: files.read(root / name) for name in kept if stamps[name][0] <= _MOST_BYTES_KEPT}

    def look(self, root: Path) -> None:
        """Count each change since the last look towards the newest turn."""
        stamps = dict(_stamps(root))
        if self._stamps is not None:
            for name in {main_file(name) for name, stamp in stamps.items() if self._stamps.get(name) != stamp}:
                self.turns[name] += [self._turn] * (self._turn not in self.turns[name])
        self._stamps = stamps


def main_file(name: str) -> str:
    """The database of which this is a side file, or else the file itself."""
    return next((name.removesuffix(suffix) for suffix in SIDE_SUFFIXES if name.endswith(suffix)), name)


def _stamps(root: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each file's size and time, which are the same in a restored copy of the sandbox."""
    for place in _PLACES:
        for path, status in files.walk(root / place, without=_NOT_STATE):
            yield str(Path(path).relative_to(root)), (status.st_size, status.st_mtime_ns)
