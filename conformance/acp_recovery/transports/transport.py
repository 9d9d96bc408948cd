"""Channels that can be broken: a process's pipes, and a WebSocket that runs through the fault proxy."""

import asyncio
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress

from acp_recovery.protocol.channel import Channel, LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.protocol.websocket import WebSocketChannel
from acp_recovery.transports.proxy import Link


class Breakable(ABC):
    """While it is paused nothing is received, not even what had arrived, and the other side's writes back up."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._flowing = asyncio.Event()
        self._flowing.set()

    @property
    def paused(self) -> bool:
        return not self._flowing.is_set()

    async def send(self, data: bytes) -> None:
        await self._channel.send(data)

    async def receive(self) -> bytes | None:
        await self._flowing.wait()
        return await self._channel.receive()

    def pause(self) -> None:
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    @abstractmethod
    async def close(self) -> None:
        """As a client does when it is done."""

    @abstractmethod
    async def cut(self, data: bytes) -> None:
        """Send the first half of a message, and then the end of the stream."""

    @abstractmethod
    async def drop(self, how: str) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Let go of it, with no word to the other side."""


class Pipes(Breakable):
    def __init__(self, channel: LineChannel, output: asyncio.ReadTransport) -> None:
        super().__init__(channel)
        self._input, self._output = channel.writer, output

    @classmethod
    async def of(cls, process: subprocess.Popen[bytes]) -> "Pipes":
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(limit=MAX_MESSAGE_BYTES)
        output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.stdout)
        pipe, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), process.stdin
        )
        return cls(LineChannel(reader, asyncio.StreamWriter(pipe, flow, None, loop)), output)

    def pause(self) -> None:
        super().pause()
        self._output.pause_reading()

    def resume(self) -> None:
        super().resume()
        self._output.resume_reading()

    async def close(self) -> None:
        self._input.close()

    async def cut(self, data: bytes) -> None:
        self._input.write(data[: len(data) // 2])
        self._input.close()

    async def drop(self, how: str) -> None:
        if how != "drop-stdin":
            self._output.close()
        if how != "drop-stdout":
            self._input.close()

    def discard(self) -> None:
        self._output.close()
        if not self._input.is_closing() or self._input.transport.get_write_buffer_size():
            self._input.transport.abort()


class ProxiedSocket(Breakable):
    def __init__(self, channel: WebSocketChannel, link: Link) -> None:
        super().__init__(channel)
        self._socket, self._link = channel.socket, link

    def pause(self) -> None:
        super().pause()
        self._link.pause()

    def resume(self) -> None:
        super().resume()
        self._link.resume()

    async def close(self) -> None:
        await self._channel.close()

    async def cut(self, data: bytes) -> None:
        done = self._link.cut_mid_frame()
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(5):
                await self.send(data)
                await done.wait()

    async def drop(self, how: str) -> None:
        if how == "ws-close":
            self._link.resume()
            await self.close()
        elif how == "ws-half-open":
            self._link.half_open()
        else:
            self._link.reset()

    def discard(self) -> None:
        self._socket.transport.abort()
