"""SQLite stores. SQLite only ever opens a private copy, so it can follow no link and disturb no running agent."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_recovery.scenario.markers import PATTERN
from acp_recovery.stores import archives, files
from acp_recovery.stores.records import CannotInject, Entry, Json, NotApplicable
from acp_recovery.stores.store import Copy, Edits, Store

_HEADER = b"SQLite format 3\0"
_LOG_HEADER = b"\x37\x7f\x06"
SIDE_SUFFIXES = ("-wal", "-shm", "-journal")
_SHADOW_SUFFIXES = ("content", "data", "idx", "docsize", "config", "segments", "segdir", "stat")


def is_database(path: Path) -> bool:
    try:
        with files.open_plain(path) as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class _Table:
    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    required: frozenset[str]
    serial: str | None
    """The column that SQLite numbers by itself."""


@dataclass(frozen=True)
class _Row:
    table: _Table
    key: tuple[object, ...]

    @property
    def condition(self) -> str:
        return " AND ".join(f"{_quoted(column)} IS ?" for column in self.table.key)


def _tables(connection: sqlite3.Connection) -> Iterator[_Table]:
    """The tables, except full-text indexes and their shadow tables, which the agent's triggers keep in step."""
    listed = connection.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'").fetchall()
    shadows = {f"{name}_{suffix}" for name, page in listed if not page for suffix in _SHADOW_SUFFIXES}
    for name, page in listed:
        if not page or name in shadows or name.startswith("sqlite_"):
            continue
        # This list leaves out generated columns, which cannot be written.
        columns = connection.execute('SELECT name, "notnull", pk FROM pragma_table_info(?)', [name]).fetchall()
        primary = tuple(column for column, _, in_key in columns if in_key)
        has_key_index = connection.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name]).fetchall()
        without_rowid = connection.execute("SELECT 1 FROM pragma_index_info(?)", [name]).fetchall()
        yield _Table(
            name,
            columns=tuple(column for column, _, _ in columns),
            key=primary if without_rowid else ("_rowid_",),
            required=frozenset(column for column, not_null, _ in columns if not_null),
            serial=primary[0] if primary and not has_key_index else None,
        )


def _marked_cells(connection: sqlite3.Connection) -> Iterator[tuple[_Row, str, str]]:
    """The row, column and text of each cell with a marker. Raises TooLarge once the cells expand past the limit."""
    room = archives.MAX_EXPANDED_BYTES
    for table in _tables(connection):
        selected = ", ".join(map(_quoted, table.key + table.columns))
        for values in connection.execute(f"SELECT {selected} FROM {_quoted(table.name)}"):
            for column, cell in zip(table.columns, values[len(table.key) :], strict=True):
                if isinstance(cell, bytes) and archives.codec_of(cell):
                    cell = archives.expanded(cell, room)
                    room -= len(cell)
                text = files.as_text(cell) if isinstance(cell, bytes) else cell
                if isinstance(text, str) and PATTERN.search(text):
                    yield _Row(table, values[: len(table.key)]), column, text


def _marked_rows(connection: sqlite3.Connection) -> dict[_Row, dict[str, str]]:
    rows: dict[_Row, dict[str, str]] = defaultdict(dict)
    for row, column, text in _marked_cells(connection):
        rows[row][column] = text
    return dict(rows)


@contextmanager
def _copy_of(path: str | Path) -> Iterator[tuple[sqlite3.Connection, Path]]:
    with TemporaryDirectory(prefix="acp-recovery-") as folder:
        for suffix in ("", "-wal", "-journal"):
            if content := files.read(f"{path}{suffix}"):
                Path(folder, f"store{suffix}").write_bytes(content)
        copy = Path(folder, "store")
        with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
            connection.text_factory = files.as_text
            connection.execute("PRAGMA synchronous = OFF")
            yield connection, copy


def compressed_cells(path: str, content: bytes) -> Iterator[bytes]:
    """The marked cells of a database or its log, if some may be compressed. A search of its bytes misses those."""
    if content.startswith((_HEADER, _LOG_HEADER)) and any(codec.magic in content for codec in archives.CODECS):
        with suppress(sqlite3.Error), _copy_of(path.removesuffix("-wal")) as (connection, _):
            yield from (files.as_bytes(text) for _, _, text in _marked_cells(connection))


def _stored(text: str | None, old: object) -> bytes | None:
    """The text as a cell, compressed as the old cell was."""
    if text is None:
        return None
    codec = archives.codec_of(old) if isinstance(old, bytes) else None
    return codec.compress(files.as_bytes(text)) if codec else files.as_bytes(text)


def _edit(connection: sqlite3.Connection, row: _Row, old: Json, values: list[Json]) -> None:
    # OR ABORT overrides a table's own conflict clause, which could quietly drop this row or another.
    table = _quoted(row.table.name)
    if not values:
        connection.execute(f"DELETE FROM {table} WHERE {row.condition}", row.key)
    elif len(values) > 1:
        copied = ", ".join(_quoted(column) for column in row.table.columns if column != row.table.serial)
        connection.execute(
            f"INSERT OR ABORT INTO {table} ({copied}) SELECT {copied} FROM {table} WHERE {row.condition}", row.key
        )
    else:
        # A column that was taken away is empty where it may not be NULL.
        new = {column: values[0].get(column, "" if column in row.table.required else None) for column in old}
        # Bound as bytes and cast, so that a BLOB stays a BLOB and text need not be valid UTF-8.
        settings = ", ".join(
            f"{name} = CASE typeof({name}) WHEN 'blob' THEN ? ELSE CAST(? AS TEXT) END" for name in map(_quoted, new)
        )
        query = f"SELECT {', '.join(map(_quoted, new))} FROM {table} WHERE {row.condition}"
        # A cascade from an earlier edit may have removed the row.
        before = connection.execute(query, row.key).fetchone() or [None] * len(new)
        cells = [cell for cell in map(_stored, new.values(), before, strict=True) for _ in range(2)]
        connection.execute(f"UPDATE OR ABORT {table} SET {settings} WHERE {row.condition}", [*cells, *row.key])


class SqliteStore(Store):
    """A database. It has no entries if it cannot be read, or if a side file is out of reach."""

    def __init__(self, root: Path, path: Path) -> None:
        super().__init__(root, path, "sqlite")
        self.side_files = [path.with_name(path.name + suffix) for suffix in SIDE_SUFFIXES]
        self._rows: dict[Entry, _Row] = {}
        if all(files.may_touch(root, side) for side in self.side_files if os.path.lexists(side)):
            try:
                self._read()
            except archives.TooLarge:
                self.problem = archives.TOO_LARGE
        self.entries = list(self._rows)

    def _read(self) -> None:
        with suppress(sqlite3.Error), _copy_of(self.path) as (connection, _):
            for row, cells in _marked_rows(connection).items():
                where = f"table {row.table.name}, row {', '.join(map(str, row.key))}"
                self._rows[Entry((self.path, row.table.name), where, cells)] = row

    @classmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        # After a kill, the rows may be in a side file alone.
        mains = {Path(str(path).removesuffix(suffix)) for path in marked for suffix in ("", *SIDE_SUFFIXES)}
        return (cls(root, path) for path in mains if is_database(path))

    def changed_copy(self, edits: Edits) -> Copy:
        with _copy_of(self.path) as (connection, copy):
            try:
                for statement in ("PRAGMA foreign_keys = ON", "PRAGMA secure_delete = ON", "BEGIN"):
                    connection.execute(statement)
                connection.execute("PRAGMA defer_foreign_keys = ON")
                for entry, values in edits.items():
                    _edit(connection, self._rows[entry], entry.value, values)
                connection.execute("COMMIT")
            except sqlite3.IntegrityError as error:
                raise NotApplicable(f"the database {self.path.name} refuses the change: {error}") from error
            except sqlite3.Error as error:
                raise CannotInject(f"the suite could not change the database {self.path.name}: {error}") from error
            now = _marked_rows(connection)
            connection.close()  # moves the WAL into the file
            content = copy.read_bytes()
        changed = {entry: now.get(row, "") for entry, row in self._rows.items() if now.get(row) != entry.value}
        for entry, values in edits.items():
            if entry not in changed and (len(values) < 2 or list(now.values()).count(values[0]) < 2):
                raise NotApplicable(f"a trigger in {self.path.name} undoes the change to {entry.where}")
        return Copy(content, tuple((entry, value) for entry, value in changed.items() if entry not in edits))
