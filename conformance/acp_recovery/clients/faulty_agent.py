"""The faulty agent: what it remembers, which faults are waiting, and how a client reaches it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from websockets.asyncio.server import Server

from acp_recovery.clients.connection import Attendant
from acp_recovery.clients.state import Memory
from acp_recovery.history.recorder import Recorder
from acp_recovery.protocol import websocket
from acp_recovery.protocol.channel import Channel, LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES, Json
from acp_recovery.scenario.client_steps import Scenario
from acp_recovery.transports import relay

_DEATH_SECONDS = 10.0


class FaultyAgent:
    def __init__(self, scenario: Scenario, recorder: Recorder, patience: float) -> None:
        self.memory = Memory(scenario, recorder, patience)
        self._attendants: list[Attendant] = []
        self._numbers = count(1)
        self._server: asyncio.Server | Server | None = None

    @property
    def running(self) -> list[Attendant]:
        return [attendant for attendant in self._attendants if not attendant.closed.is_set()]

    async def listen(self) -> Json:
        """Returns how to reach it, as a driver is told."""
        if self.memory.scenario.transport == "ws":
            self._server = await websocket.serve(self._accept_socket, "127.0.0.1", 0)
        else:
            self._server = await asyncio.start_server(self._accept_relay, "127.0.0.1", 0, limit=MAX_MESSAGE_BYTES)
        port = next(iter(self._server.sockets)).getsockname()[1]
        if self.memory.scenario.transport == "ws":
            return {"url": f"ws://127.0.0.1:{port}{websocket.PATH}"}
        return {"command": relay.command(port)}

    async def kill(self) -> None:
        """Returns once every process is dead, and every socket dropped."""
        for attendant in self.running:
            attendant.die()
        await self.memory.recorder.within(_DEATH_SECONDS, lambda: not self.running)

    async def close(self) -> None:
        for attendant in self._attendants:
            attendant.die()
            await attendant.discard()
        if self._server is not None:
            self._server.close()

    async def _accept_socket(self, channel: Channel) -> None:
        assert isinstance(channel, websocket.WebSocketChannel)
        await self._attend(channel, channel.socket.transport.abort)

    async def _accept_relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def end() -> None:
            # The relay passes on what was written, and then dies. Its death is what ends the other direction.
            with suppress(OSError):
                writer.write_eof()

        try:
            await self._attend(LineChannel(reader, writer), end)
        finally:
            writer.transport.abort()

    async def _attend(self, channel: Channel, end: Callable[[], None]) -> None:
        attendant = Attendant(channel, next(self._numbers), self.memory, end)
        self._attendants.append(attendant)
        await attendant.closed.wait()
