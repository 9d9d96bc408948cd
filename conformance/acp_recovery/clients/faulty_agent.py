"""The faulty agent that the suite plays for a client: its state, and its connections."""

from collections.abc import Callable

from acp_recovery.clients.connection import FaultyAgentConnection
from acp_recovery.clients.state import FaultyAgentState
from acp_recovery.protocol.channel import Channel

_DEATH_SECONDS = 10.0


class FaultyAgent:
    def __init__(self, state: FaultyAgentState) -> None:
        self._state = state
        self._connections: list[FaultyAgentConnection] = []

    @property
    def running(self) -> list[FaultyAgentConnection]:
        return [connection for connection in self._connections if not connection.closed.is_set()]

    async def accept(self, channel: Channel, end: Callable[[], None]) -> None:
        connection = FaultyAgentConnection(channel, len(self._connections) + 1, self._state, end)
        self._connections.append(connection)
        await connection.closed.wait()

    async def kill(self) -> None:
        """End each connection as a death would, and wait until all have ended."""
        for connection in self.running:
            connection.die()
        await self._state.recorder.within(_DEATH_SECONDS, lambda: not self.running)

    async def close(self) -> None:
        for connection in self._connections:
            connection.die()
            await connection.discard()
