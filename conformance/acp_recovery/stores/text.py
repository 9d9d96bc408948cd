"""Stores that are text: JSON Lines, a JSON document, a file per record."""

from pathlib import Path

from acp_recovery.history.change import Shape
from acp_recovery.scenario.markers import PATTERN, labels_in
from acp_recovery.stores.files import as_bytes
from acp_recovery.stores.records import Edits, Entry, NotApplicable, Rewrite, is_one_record, structure_of

_BOM = "\ufeff"


def split_lines(text: str) -> list[str]:
    """With their ends. Only a line feed ends a line: JSON may hold U+2028 as it is."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def is_json_lines(text: str) -> bool:
    """Half of the lines are enough, as an earlier fault may have spoilt some."""
    lines = [line for line in split_lines(text.removeprefix(_BOM)) if line.strip()]
    return bool(lines) and 2 * sum(structure_of(line) is not None for line in lines) >= len(lines)


class TextFile:
    """A file as a row of pieces, which are its lines or the whole of it. Those not edited keep every byte."""

    def __init__(self, path: Path, shape: Shape, text: str) -> None:
        self.path = path
        self.shape = shape
        self._bom = _BOM if text.startswith(_BOM) else ""
        text = text.removeprefix(_BOM)
        by_line = shape == "json-lines"
        self._pieces = split_lines(text) if by_line else [text]
        self._index = {
            Entry("", f"line {index + 1}" if by_line else "", piece.rstrip("\r\n")): index
            for index, piece in enumerate(self._pieces)
            if PATTERN.search(piece)
        }
        self.entries = list(self._index)

    def rewrite(self, edits: Edits) -> Rewrite:
        pieces = list(self._pieces)
        for entry, values in edits.items():
            if self.shape != "json-lines" and not values:
                return Rewrite(None)
            if self.shape != "json-lines" and len(values) > 1:
                raise NotApplicable("each record is a file, and a file name cannot occur twice")
            index = self._index[entry]
            ending = pieces[index][len(entry.value) :]
            pieces[index] = (ending or "\n").join(value or "" for value in values) + ending if values else ""
        return Rewrite(as_bytes(self._bom + "".join(pieces)))


def recognise(path: Path, text: str) -> TextFile | None:
    if structure_of(text.removeprefix(_BOM)) is not None:
        return TextFile(path, "file-per-record" if is_one_record(labels_in(text)) else "json-document", text)
    return TextFile(path, "json-lines", text) if is_json_lines(text) else None
