"""A connection of the suite whose every message goes into the history."""

import asyncio
import re

import msgspec

from acp_recovery.history.events import Connected, Disconnected, Garbage, Received, Sent
from acp_recovery.history.recorder import Recorder
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.peer import Peer

_PADDING = re.compile(rb"la la [la ]{200,}")


def padding(size: int) -> str:
    """Filler, which the history does not keep."""
    return "la " * (size // 3)


class RecordedPeer(Peer):
    """It is `ending` once the suite has chosen to end it."""

    def __init__(self, channel: Channel, number: int, recorder: Recorder) -> None:
        super().__init__(channel)
        self.number, self.recorder, self.ending = number, recorder, False
        recorder.add(Connected, connection=number, process=0)
        self._listening = asyncio.create_task(self._listen())

    async def send(self, message: Json) -> None:
        if self.ending or self.closed.is_set():
            raise BrokenPipeError("the connection has ended")
        self.recorder.add(Sent, connection=self.number, message=self._abridged(message))
        await super().send(message)

    def on_message(self, message: Json) -> None:
        self.recorder.add(Received, connection=self.number, message=self._abridged(message))

    def on_garbage(self, data: bytes, reason: str) -> None:
        self.recorder.add(Garbage, connection=self.number, reason=reason, excerpt=data[:200].decode(errors="replace"))

    async def discard(self) -> None:
        self.ending = True
        tasks = [self._listening, *self._handlers]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def _abridged(self, message: Json) -> Json:
        data, cuts = _PADDING.subn(lambda run: b"[%d bytes of padding] " % len(run[0]), msgspec.json.encode(message))
        self.recorder.count_bytes(len(data))
        return msgspec.json.decode(data, type=Json) if cuts else message

    async def _listen(self) -> None:
        try:
            await self.listen()
        finally:
            self.recorder.add(Disconnected, connection=self.number, unexpected=not self.ending)
