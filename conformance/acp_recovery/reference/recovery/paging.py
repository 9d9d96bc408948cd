"""For writers of a source: turn a large item into a stub, and serve its fields in chunks."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.recovery.source import PAGE_BYTES, TOO_LARGE, Chunk, Page


class Continuations:
    """Serves large items in chunks. `fetch` gives the item at an address, and the last one is kept for its chunks."""

    def __init__(self, fetch: Callable[[int], Json], chunk_bytes: int = PAGE_BYTES) -> None:
        self._fetch = fetch
        self._chunk_bytes = max(chunk_bytes, 4)  # Room for any one character.
        self._address: int | None = None
        self._fields: dict[str, bytes] = {}

    def stub(self, item: Json, address: int) -> Json:
        self._keep(item, address)
        continuations = [
            {"field": field, "cursor": f"{address}:0:{field}", "size": len(data)}
            for field, data in self._fields.items()
        ]
        return {"id": item.get("id"), "error": {"code": TOO_LARGE}, "continuations": continuations}

    def read_chunk(self, cursor: str) -> Chunk:
        address, offset, field = cursor.split(":", 2)
        if int(address) != self._address:
            self._keep(self._fetch(int(address)), int(address))
        data, start = self._fields[field], int(offset)
        end = start + self._chunk_bytes
        while end < len(data) and data[end] & 0xC0 == 0x80:  # Never inside a character.
            end -= 1
        return Chunk(cursor, start, data[start:end].decode(), f"{address}:{end}:{field}" if end < len(data) else None)

    def _keep(self, item: Json, address: int) -> None:
        self._fields = {field: msgspec.json.encode(value) for field, value in item.items() if field != "id"}
        self._address = address


class ListSource:
    """A source over items that are in memory already."""

    def __init__(self, items: Sequence[Any], page_bytes: int = PAGE_BYTES) -> None:
        self._items, self._page_bytes = items, page_bytes
        self._continuations = Continuations(items.__getitem__, page_bytes)

    def read_page(self, cursor: str | None) -> Page:
        start, room = int(cursor or 0), self._page_bytes
        found: list[Any] = []
        for position in range(start, len(self._items)):
            item = self._items[position]
            size = len(msgspec.json.encode(item))
            if found and size > room:
                return Page(start, position, found, str(position))
            room -= size
            is_large = size > self._page_bytes and isinstance(item, dict)
            found.append(self._continuations.stub(item, position) if is_large else item)
        return Page(start, start + len(found), found)

    def read_chunk(self, cursor: str) -> Chunk:
        return self._continuations.read_chunk(cursor)
