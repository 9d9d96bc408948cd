"""Filler that makes a message large, and that a client's history does not keep."""

import re
from collections.abc import Sequence

import msgspec

from acp_recovery.history.events import Received, Sent
from acp_recovery.protocol.jsonrpc import Json, encode
from acp_recovery.transports.recording import RecordedPeer

_PADDING = re.compile(rb"la la [la ]{200,}")


def padding(size: int) -> str:
    return "la " * (size // 3)


class PaddedPeer(RecordedPeer):
    """A connection that records only the length of each filler, and sends nothing once it is ending."""

    def record(self, kind: type[Sent | Received], message: Json) -> None:
        data, cuts = _PADDING.subn(lambda run: b"[%d bytes of padding] " % len(run[0]), msgspec.json.encode(message))
        self.recorder.count_bytes(len(data))
        super().record(kind, msgspec.json.decode(data, type=Json) if cuts else message)

    async def send(self, message: Json) -> None:
        await self.send_together([message])

    async def send_together(self, messages: Sequence[Json]) -> None:
        """Send messages in one write. Only a channel of lines can take more than one."""
        if self.ending or self.closed.is_set():
            raise BrokenPipeError("the connection has ended")
        for message in messages:
            self.record(Sent, message)
        await self.channel.send(b"\n".join(map(encode, messages)))
