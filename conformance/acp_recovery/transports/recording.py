"""A connection of the suite whose every message goes into the history."""

import asyncio

from acp_recovery.history.events import Connected, Disconnected, Garbage, Received, Sent
from acp_recovery.history.recorder import Recorder
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.peer import Peer
from acp_recovery.transports.transport import BreakableChannel


class RecordedPeer(Peer):
    """One end of a connection, which listens from the start. It is `ending` once the suite has chosen to end it."""

    def __init__(self, channel: Channel, number: int, recorder: Recorder, process: int = 0) -> None:
        super().__init__(channel)
        self.number, self.recorder, self.ending = number, recorder, False
        recorder.add(Connected, connection=number, process=process)
        self._listening = asyncio.create_task(self._listen())

    def record(self, kind: type[Sent | Received], message: Json) -> None:
        channel = self.channel
        fields = {"stream": channel.last_stream} if kind is Received and isinstance(channel, BreakableChannel) else {}
        self.recorder.add(kind, connection=self.number, message=message, **fields)

    async def send(self, message: Json) -> None:
        self.record(Sent, message)
        await super().send(message)

    def on_message(self, message: Json) -> None:
        self.record(Received, message)

    def on_garbage(self, data: bytes, reason: str) -> None:
        self.recorder.add(Garbage, connection=self.number, reason=reason, excerpt=data[:200].decode(errors="replace"))

    async def discard(self) -> None:
        """Stop listening and answering, without telling the other side."""
        self.ending = True
        tasks = [self._listening, *self._handlers]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _listen(self) -> None:
        try:
            await self.listen()
        finally:
            self.recorder.add(Disconnected, connection=self.number, unexpected=not self.ending)
