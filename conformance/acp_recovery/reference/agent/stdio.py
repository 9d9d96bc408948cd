"""The process's own stdin and stdout as a channel."""

import asyncio
import os
from contextlib import suppress
from threading import Thread

from acp_recovery.errors import UsageError
from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES

_BATCH_BYTES = 64 * 1024


class StdioChannel(LineChannel):
    """A channel that joins consecutive messages into one write, as system calls are most of a replay's cost."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self._batch = bytearray()

    async def send(self, data: bytes) -> None:
        if not self._batch:
            if self.writer.is_closing():
                raise BrokenPipeError("stdout is closed")
            asyncio.get_running_loop().call_soon(self._flush)
        self._batch += data
        self._batch += b"\n"
        if len(self._batch) >= _BATCH_BYTES:
            self._flush()
            await self.writer.drain()

    async def close(self) -> None:
        self._flush()
        self.writer.close()
        with suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(self.writer.wait_closed(), 1)
        os.set_blocking(1, True)  # A terminal shares the flag with the shell.

    def _flush(self) -> None:
        if self._batch and not self.writer.is_closing():
            self.writer.write(bytes(self._batch))
        self._batch.clear()


async def open_stdio() -> StdioChannel:
    """Open the channel. It ends with stdin, and also when stdout breaks, since nobody is then left to answer."""
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=MAX_MESSAGE_BYTES)

    class Output(asyncio.StreamReaderProtocol):
        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(None)
            reader.set_exception(BrokenPipeError("stdout is closed"))

    def read_input() -> None:
        # A thread can read a file or /dev/null, which the event loop cannot watch.
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while data := os.read(0, _BATCH_BYTES):
                    loop.call_soon_threadsafe(reader.feed_data, data)
            loop.call_soon_threadsafe(reader.feed_eof)

    try:
        stdout = os.fdopen(os.dup(1), "wb", buffering=0)
        transport, protocol = await loop.connect_write_pipe(lambda: Output(asyncio.StreamReader()), stdout)
    except OSError, ValueError:
        raise UsageError("stdout must be a pipe, a socket or a terminal; to keep it, pipe it through tee") from None
    Thread(target=read_input, daemon=True).start()
    return StdioChannel(reader, asyncio.StreamWriter(transport, protocol, None, loop))
