"""Stores that are text, compressed or not: JSON Lines, a JSON document, a file per record."""

from collections.abc import Iterator
from pathlib import Path

from acp_recovery.history.stored import Shape
from acp_recovery.scenario.markers import PATTERN
from acp_recovery.stores import files
from acp_recovery.stores.records import Entry, NotApplicable
from acp_recovery.stores.store import Copy, Edits, Store
from acp_recovery.stores.text_file import TextFile


class TextStore(Store):
    def __init__(self, root: Path, path: Path, shape: Shape, file: TextFile) -> None:
        super().__init__(root, path, shape)
        self.file, self.problem = file, file.problem
        place = (path.parent if shape == "file-per-record" else path, "")
        self._index = {
            Entry(place, f"line {index + 1}" if shape == "json-lines" else "", piece.rstrip("\r\n")): index
            for index, piece in enumerate(file.pieces)
            if PATTERN.search(piece)
        }
        self.entries = list(self._index)

    @classmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        for path in marked:
            file = TextFile(files.read(path))
            if file.shape or file.too_large.lstrip().startswith((b"{", b"[")):
                yield cls(root, path, file.shape or "opaque", file)

    def changed_copy(self, edits: Edits) -> Copy:
        for values in edits.values() if self.shape != "json-lines" else ():
            if not values:
                return Copy(None)
            if len(values) > 1:
                raise NotApplicable("each record is a file, and a file name cannot occur twice")
        texts = {self._index[entry]: [value or "" for value in values] for entry, values in edits.items()}
        return Copy(self.file.edited(texts))
