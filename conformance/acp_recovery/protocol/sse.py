"""Server-sent events, of which ACP uses only the data."""

import codecs

from acp_recovery.protocol.channel import MessageTooLong
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES

MEDIA_TYPE = "text/event-stream"
COMMENT = b":\n\n"


def event(message: bytes) -> bytes:
    """The event that carries a message of one line."""
    return b"data: " + message + b"\n\n"


class EventReader:
    """Reads one stream. An event that the end of the stream cuts short is never returned."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._is_first_line = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes. Raises MessageTooLong."""
        # A CRLF may be split between two chunks.
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        *whole, begun = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        events = [data for ending in whole if (data := self._end_line(ending))]
        self._line += begun
        if len(self._line) + len(self._data) > MAX_MESSAGE_BYTES + len(event(b"")):
            raise MessageTooLong
        return events

    def _end_line(self, ending: bytes) -> bytes:
        line, self._line = self._line + ending, bytearray()
        if self._is_first_line:
            line, self._is_first_line = line.removeprefix(codecs.BOM_UTF8), False
        if not line:
            data, self._data = self._data, bytearray()
            return bytes(data[:-1])
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        return b""
