"""Where a replay reads from. A source may fail or answer wrongly at any read: the replay checks every answer."""

from collections.abc import Generator
from typing import Any, Protocol

from msgspec import Struct

PAGE_BYTES = 256 * 1024
TOO_LARGE = "item_too_large"


class Page(Struct, frozen=True):
    """The items at positions `start` up to `end`, counted from 0. Only the last page may be empty.

    An item is an entry as JSON, a note, or a stub with a `Continuation` for each field. Anything else is a loss.
    """

    start: int
    end: int
    items: list[Any]
    next: str | None = None


class Continuation(Struct, frozen=True):
    """Where to fetch the JSON text of one field, which is `size` bytes of UTF-8."""

    field: str
    cursor: str
    size: int


class Chunk(Struct, frozen=True):
    """The part of a field that starts at byte `offset`. `cursor` repeats the one that was asked for."""

    cursor: str
    offset: int
    text: str
    next: str | None = None


class Source(Protocol):
    def read_page(self, cursor: str | None) -> Page:
        """The page at a cursor, or with None the first page."""

    def read_chunk(self, cursor: str) -> Chunk: ...


class AsyncSource(Protocol):
    async def read_page(self, cursor: str | None) -> Page: ...

    async def read_chunk(self, cursor: str) -> Chunk: ...


class ReadPage(Struct, frozen=True):
    cursor: str | None


class ReadChunk(Struct, frozen=True):
    cursor: str


# Work that yields each read it needs, and is sent the answer, or None if the read failed.
type Reading[T] = Generator[ReadPage | ReadChunk, Any, T]
