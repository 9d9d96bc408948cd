"""An export whose lines are the rows of a database. As in SQLite, a row keeps its keys when its text is damaged."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acp_recovery.stores import files
from acp_recovery.stores.records import Entry, Json, children, labels_of, rebuilt
from acp_recovery.stores.store import Copy, Edits, Store

# Nothing in a line tells a row from a record, so the suite puts such an export in this folder of the sandbox.
ROWS_FOLDER = "exported-rows"


class RowStore(Store):
    """A file of JSON Lines. The columns of a row are the members of its object or array, or else its one value."""

    def __init__(self, root: Path, path: Path) -> None:
        super().__init__(root, path, "json-lines")
        self._lines = files.read(path).split(b"\n")
        self._rows: dict[Entry, tuple[int, Json]] = {}
        for index, line in enumerate(self._lines):
            with suppress(ValueError, RecursionError):
                row = json.loads(line)
                if cells := {str(key): cell for key, cell in _columns(row) if labels_of(cell)}:
                    self._rows[Entry((path, ""), f"line {index + 1}", cells)] = index, row
        self.entries = list(self._rows)

    @classmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        return (cls(root, path) for path in marked if path.is_relative_to(root / ROWS_FOLDER))

    def changed_copy(self, edits: Edits) -> Copy:
        lines = [[line] for line in self._lines]
        for entry, values in edits.items():
            index, row = self._rows[entry]
            # A column that was taken away is empty, which every database can hold.
            changed = (dict.fromkeys(entry.value, "") | cells for cells in values)
            lines[index] = [json.dumps(_with(row, cells), separators=(",", ":")).encode() for cells in changed]
        return Copy(b"\n".join(line for some in lines for line in some))


def _columns(row: Json) -> list[tuple[str | int, Json]]:
    return children(row) if isinstance(row, dict | list) else [("value", row)]


def _with(row: Json, cells: dict[str, Json]) -> Json:
    columns = [(key, cells.get(str(key), cell)) for key, cell in _columns(row)]
    return rebuilt(row, columns) if isinstance(row, dict | list) else columns[0][1]
