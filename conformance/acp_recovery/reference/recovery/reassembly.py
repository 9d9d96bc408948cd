"""Fetch one field of a stub. Every accepted chunk moves forward within a known size, so no cursor can loop."""

from typing import Any

import msgspec

from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.reference.recovery.source import Chunk, Continuation, ReadChunk, Reading


class Unrecoverable(Exception):
    """An advertised field cannot be had whole."""


def read_continuations(stub: Any) -> dict[str, Continuation]:
    try:
        return {found.field: found for found in msgspec.convert(stub["continuations"], list[Continuation])}
    except msgspec.ValidationError:
        raise Unrecoverable from None


def fetch_field(continuation: Continuation, attempts: int) -> Reading[Any]:
    if continuation.size > MAX_MESSAGE_BYTES:
        raise Unrecoverable
    data = bytearray()
    cursor: str | None = continuation.cursor
    while cursor is not None:
        for _ in range(attempts):
            chunk = yield ReadChunk(cursor)
            if part := _checked(chunk, cursor, len(data), continuation.size):
                break
        else:
            raise Unrecoverable
        data += part
        cursor = chunk.next
    try:
        return msgspec.json.decode(data)
    except ValueError, RecursionError:
        raise Unrecoverable from None


def _checked(chunk: Any, cursor: str, offset: int, size: int) -> bytes:
    """The chunk's bytes if it is the one that is due, else none."""
    if not (isinstance(chunk, Chunk) and isinstance(chunk.text, str)):
        return b""
    part = chunk.text.encode(errors="surrogatepass")
    end = offset + len(part)
    fits = end == size if chunk.next is None else end < size
    return part if fits and (chunk.cursor, chunk.offset) == (cursor, offset) else b""
