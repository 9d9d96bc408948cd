"""Ways to reach an agent."""

import asyncio
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil
from msgspec import Struct
from websockets.exceptions import ConnectionClosed

from acp_recovery.protocol.channel import Channel, LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.protocol.websocket import Dialer, WebSocketChannel


class Transport(Protocol):
    async def open(self, timeout: float) -> Channel:
        """A new connection, or OSError with the cause."""


class Stdio(Struct, frozen=True):
    """Starts a process for each connection. `env` replaces the environment; `grace` is the wait before each signal."""

    command: Sequence[str]
    cwd: str | Path | None = None
    env: Mapping[str, str] | None = None
    grace: float = 2

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not self.command:
            raise ValueError("command must be a list: the program, then its arguments")

    async def open(self, timeout: float) -> Channel:
        process, pipes = await asyncio.get_running_loop().subprocess_exec(
            _Pipes, *self.command, cwd=self.cwd, env=self.env, stderr=None
        )
        return _ProcessChannel(process, pipes, self.grace)


class WebSocket:
    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self._dialer = Dialer(url, headers)

    async def open(self, timeout: float) -> Channel:
        return await self._dialer.dial(timeout)


async def responds(channel: Channel, timeout: float) -> bool:
    """Whether the channel is alive. A write to a dead socket succeeds, so it is pinged. A dead pipe refuses one."""
    if isinstance(channel, WebSocketChannel):
        try:
            async with asyncio.timeout(timeout):
                await (await channel.socket.ping())
        except ConnectionClosed, TimeoutError:
            return False
    return True


class _Pipes(SubprocessStreamProtocol):
    """Tells when the process exits. `Process.wait` would also wait for any child that inherited its pipes."""

    def __init__(self) -> None:
        super().__init__(MAX_MESSAGE_BYTES, asyncio.get_running_loop())
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


class _ProcessChannel(LineChannel):
    def __init__(self, process: asyncio.SubprocessTransport, pipes: _Pipes, grace: float) -> None:
        assert pipes.stdout is not None
        assert pipes.stdin is not None
        super().__init__(pipes.stdout, pipes.stdin)
        self._process, self._exited, self._grace = process, pipes.exited, grace
        self._watcher = asyncio.create_task(self._close_pipes_after_exit())

    async def close(self) -> None:
        """End of input, then SIGTERM, then SIGKILL. Launchers such as npx leave the real agent as a descendant."""
        descendants = self._descendants()
        try:
            await super().close()
            if not await self._exits():
                for descendant in descendants:
                    with suppress(psutil.Error):
                        descendant.terminate()
                with suppress(ProcessLookupError):
                    self._process.terminate()
                await self._exits()
        finally:
            for descendant in descendants:
                with suppress(psutil.Error):
                    descendant.kill()
            self._watcher.cancel()
            self._process.close()
            await self._exited.wait()

    async def _close_pipes_after_exit(self) -> None:
        """A child that outlives the agent can hold its stdout open, and hide its death."""
        await self._exited.wait()
        self.writer.close()
        await asyncio.sleep(self._grace)
        self._process.close()

    async def _exits(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), self._grace)
        return self._exited.is_set()

    def _descendants(self) -> list[psutil.Process]:
        if not self._exited.is_set():
            with suppress(psutil.Error):
                return psutil.Process(self._process.get_pid()).children(recursive=True)
        return []
