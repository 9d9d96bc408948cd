"""Stores that are text: JSON Lines, a JSON document, a file per record."""

from collections.abc import Iterator
from pathlib import Path

from acp_recovery.history.events import Shape
from acp_recovery.scenario.markers import PATTERN, labels_in
from acp_recovery.stores import files
from acp_recovery.stores.records import Entry, NotApplicable, is_one_record, structure_of
from acp_recovery.stores.store import Copy, Edits, Store

_BOM = "\ufeff"


def split_lines(text: str) -> list[str]:
    """The lines with their endings. Only a line feed ends a line, because JSON may hold a raw U+2028."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def is_json_lines(text: str) -> bool:
    """Whether at least half of the lines are JSON. An earlier fault may have damaged the others."""
    lines = [line for line in split_lines(text.removeprefix(_BOM)) if line.strip()]
    return bool(lines) and 2 * sum(structure_of(line) is not None for line in lines) >= len(lines)


def shape_of(text: str) -> Shape | None:
    """The shape of store that a file with this text has, if it has one."""
    if structure_of(text.removeprefix(_BOM)) is not None:
        return "file-per-record" if is_one_record(labels_in(text)) else "json-document"
    return "json-lines" if is_json_lines(text) else None


class TextStore(Store):
    """A file in pieces, which are its lines or the whole of it. A piece that is not edited keeps every byte."""

    def __init__(self, root: Path, path: Path, shape: Shape, text: str) -> None:
        super().__init__(root, path, shape)
        place = (path.parent if shape == "file-per-record" else path, "")
        self._bom = _BOM if text.startswith(_BOM) else ""
        text = text.removeprefix(_BOM)
        by_line = shape == "json-lines"
        self._pieces = split_lines(text) if by_line else [text]
        self._index = {
            Entry(place, f"line {index + 1}" if by_line else "", piece.rstrip("\r\n")): index
            for index, piece in enumerate(self._pieces)
            if PATTERN.search(piece)
        }
        self.entries = list(self._index)

    @classmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        for path in marked:
            text = files.as_text(files.read(path))
            if shape := shape_of(text):
                yield cls(root, path, shape, text)

    def changed_copy(self, edits: Edits) -> Copy:
        pieces = list(self._pieces)
        for entry, values in edits.items():
            if self.shape != "json-lines" and not values:
                return Copy(None)
            if self.shape != "json-lines" and len(values) > 1:
                raise NotApplicable("each record is a file, and a file name cannot occur twice")
            index = self._index[entry]
            ending = pieces[index][len(entry.value) :]
            pieces[index] = (ending or "\n").join(value or "" for value in values) + ending if values else ""
        return Copy(files.as_bytes(self._bom + "".join(pieces)))
