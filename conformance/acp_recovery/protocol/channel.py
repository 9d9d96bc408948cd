"""A channel carries whole messages as bytes. Stdio is here; WebSocket is in `websocket`."""

import asyncio
from typing import Protocol

from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES


class MessageTooLong(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")


class Channel(Protocol):
    async def send(self, data: bytes) -> None:
        """Send one message. Raises ConnectionError when the other side is gone."""

    async def receive(self) -> bytes | None:
        """The next message, or None at the end."""

    async def close(self) -> None: ...


class LineChannel:
    """One message to a line. Make the reader with `limit=MAX_MESSAGE_BYTES`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def send(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise BrokenPipeError("the channel is closed")
        self.writer.write(data + b"\n")
        await self.writer.drain()

    async def receive(self) -> bytes | None:
        try:
            return await self.reader.readuntil(b"\n")
        except asyncio.LimitOverrunError:
            raise MessageTooLong from None
        except asyncio.IncompleteReadError, ConnectionError:
            # A line that the end cut short was never sent as a message.
            return None

    async def close(self) -> None:
        self.writer.close()
