"""One session's file. It only grows, and reading never changes it.

A record's `seq` is its position, and the header has 0. A number that is skipped, and a damaged line after the last good
record, is a lost entry. New records are numbered after those, so a loss shows on every later load too.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.agent.records import decode_record, encode_record
from acp_recovery.reference.recovery.entries import NOTE
from acp_recovery.reference.recovery.paging import Continuations
from acp_recovery.reference.recovery.source import PAGE_BYTES, Chunk, Page


def read_lines(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb", buffering=PAGE_BYTES // 4) as file:
        file.seek(offset)
        yield from file


def find_records(path: Path, field: str) -> Iterator[Json]:
    """The good records that have `field`, oldest first. Other lines are not parsed."""
    needle = f'"{field}":'.encode()
    for line in read_lines(path):
        if needle in line and (record := decode_record(line)) and field in record:
            yield record


class Bookmark(NamedTuple):
    """A cursor, and the item with which its page begins."""

    cursor: str
    item: Any


class Transcript:
    """A source for the replay. It is locked while it is open, and the lock dies with the process."""

    bookmark: Bookmark | None = None  # at the last good record, as of the last read that came to the end

    def __init__(self, path: Path) -> None:
        """Open and lock the file. Raises FileNotFoundError, or BlockingIOError if another process has it open."""
        self.path = path
        self._file = open(os.open(path, os.O_RDWR | os.O_APPEND), "r+b", buffering=0)  # noqa: SIM115
        try:
            self.lock()
        except OSError:
            self._file.close()
            raise
        self._continuations = Continuations(self._record_at)
        self._next_seq: int | None = None

    def lock(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self) -> None:
        self._file.close()

    def is_empty(self) -> bool:
        """Whether nothing is left, not even a header, so that a load would pass off a lost session as a new one."""
        page = self.read_page(None)
        return page.end <= 1 and page.next is None and not any(self.find("cwd"))

    def inherit(self, parent: Transcript) -> None:
        """Fill a new transcript with a copy of another. The parent's header then counts as a doubled line."""
        with parent.path.open("rb") as source, self.path.open("ab") as copy:
            shutil.copyfileobj(source, copy)
        os.fsync(self._file)
        self._next_seq = None

    def delete(self) -> None:
        self.path.unlink()

    def append(self, *items: Json) -> None:
        """Put all the items on the disk, or raise OSError and leave the file as it was."""
        if self._next_seq is None:
            self._next_seq = self._count_positions()
        descriptor = self._file.fileno()
        size = os.fstat(descriptor).st_size
        is_torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
        data = b"\n" * is_torn + b"".join(self.encode(seq, item) for seq, item in enumerate(items, self._next_seq))
        try:
            while data:
                data = data[os.write(descriptor, data) :]
            os.fsync(descriptor)
        except OSError:
            self._next_seq = None
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            raise
        self._next_seq += len(items)

    def encode(self, seq: int, item: Json) -> bytes:
        return encode_record(seq, item)

    def decode(self, line: bytes) -> Json | None:
        return decode_record(line)

    def find(self, field: str) -> Iterator[Json]:
        return find_records(self.path, field)

    def read_page(self, cursor: str | None) -> Page:
        page = self._read_page(*map(int, (cursor or "0:0").split(":")))
        if page.start > 0:
            return page
        # The header holds no message, so its damage is no loss.
        return Page(0, max(page.end, 1), [{"role": NOTE}, *page.items[1:]], page.next)

    def read_chunk(self, cursor: str) -> Chunk:
        return self._continuations.read_chunk(cursor)

    def _read_page(self, offset: int, start: int) -> Page:
        items: list[Any] = []
        damaged: list[Json] = []
        size, last_good = 0, offset
        for line in read_lines(self.path, offset):
            if items and not damaged and size + len(line) > PAGE_BYTES:
                return Page(start, start + len(items), items, f"{offset}:{start + len(items)}")
            record = self.decode(line)
            if record is None:
                if line.strip():
                    damaged.append({"images": b'"images":' in line})
            elif (skipped := record["seq"] - start - len(items)) >= 0:  # Less is a line that was written twice.
                if skipped:
                    items += (damaged + [{}] * skipped)[:skipped]
                items.append(self._continuations.stub(record, offset) if len(line) > PAGE_BYTES else record)
                damaged = []
                size += len(line)
                last_good = offset
            offset += len(line)
        self.bookmark = Bookmark(f"{last_good}:{start + len(items) - 1}", items[-1]) if items else None
        items += damaged
        return Page(start, start + len(items), items)

    def _record_at(self, offset: int) -> Json:
        record = self.decode(next(read_lines(self.path, offset), b""))
        if record is None:
            raise OSError(f"{self.path} changed while it was read")
        return record

    def _count_positions(self) -> int:
        page = self.read_page(None)
        while page.next is not None:
            page = self.read_page(page.next)
        return page.end
