"""What each kind of store provides. A kind is one module with a subclass of `Store`, listed in `STORE_KINDS`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from acp_recovery.history.stored import Shape
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import files
from acp_recovery.stores.records import Entry, Json, labels_of, printable

Edits = Mapping[Entry, list[Json]]
"""What takes the place of each entry: no value removes it, and two duplicate it."""


@dataclass(frozen=True)
class Copy:
    """A changed store that is not yet put back. With no `content`, its file is to be removed.

    `side_effects` has the other entries that the store itself changed in response, with what became of them.
    """

    content: bytes | None
    side_effects: tuple[tuple[Entry, Json], ...] = ()


class Store(ABC):
    """A file under the sandbox's `root` that holds messages. `entries` has its parts that hold a marker.

    `problem` says why some of it cannot be read.
    """

    def __init__(self, root: Path, path: Path, shape: Shape) -> None:
        self.root, self.path, self.shape = root, path, shape
        self.name = printable(str(path.relative_to(root)))
        self.entries: list[Entry] = []
        self.side_files: list[Path] = []
        self.problem = ""

    @classmethod
    @abstractmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        """The stores of this kind. `marked` has the files with a marker in their bytes that no other kind took."""

    @abstractmethod
    def changed_copy(self, edits: Edits) -> Copy:
        """The store as it would be with these edits. Raises NotApplicable if it cannot take them."""

    @property
    def labels(self) -> set[Label]:
        return {label for entry in self.entries for label in labels_of(entry.value)}

    def put_back(self, copy: Copy) -> None:
        """Replace the store with a copy. The side files go, because a copy includes what they held."""
        if copy.content is None:
            files.delete(self.root, self.path)
        else:
            files.write(self.root, self.path, copy.content)
        for side_file in self.side_files:
            files.delete(self.root, side_file)
