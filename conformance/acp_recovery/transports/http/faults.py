"""The faults of a connection over Streamable HTTP, and of its streams."""

import asyncio
from contextlib import suppress
from time import monotonic

lazy import aiohttp

from acp_recovery.faults import TransportFault
from acp_recovery.history.events import StreamReopened
from acp_recovery.history.recorder import Recorder
from acp_recovery.protocol.streams import CONNECTION_STREAM, Envelope, stream_of
from acp_recovery.transports.http.connection import HttpConnection, Stream
from acp_recovery.transports.transport import BreakableChannel

_BUSY = 409
_EVENT_SECONDS = 2.0
# The name of the field, and the first bytes of its JSON.
_START_OF_EVENT = len(b'data: {"jsonrpc"')


class BreakableConnection(BreakableChannel):
    """`ended_id` is the connection's id once a fault has ended it for the server too."""

    def __init__(self, connection: HttpConnection, recorder: Recorder) -> None:
        super().__init__(connection)
        self.ended_id = ""
        self._connection, self._recorder = connection, recorder
        self._half_open: list[Stream] = []
        self._broken: str | None = None  # the session whose stream a fault broke, or None for the connection's

    @property
    def last_stream(self) -> str:
        return self._connection.last_stream

    @property
    def problem(self) -> str:
        problem = self._connection.problem
        return f"{problem[:1].upper()}{problem[1:].rstrip('.')}." if problem else ""

    def lags(self, session: str) -> bool:
        return session in self._connection.inbox.lagging

    def pause(self) -> None:
        super().pause()
        self._connection.flowing.clear()

    def resume(self) -> None:
        super().resume()
        self._connection.flowing.set()

    async def close(self) -> None:
        await self._connection.close()

    async def cut(self, data: bytes) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._recorder.timeout):
                await self._connection.client.post_half(self._connection.headers(Envelope.of(data).session), data)
        await self.drop("http-delete")

    async def drop(self, fault: TransportFault) -> None:
        connection = self._connection
        # It is paused in a replay, whichever stream carries that, and its reader has then stopped where it was.
        in_replay = fault == "http-cut-in-event" and self.paused
        of_connection = fault == "http-cut-connection-stream" or (in_replay and self.last_stream == CONNECTION_STREAM)
        self._broken = (
            None if of_connection or connection.last_session not in connection.streams else connection.last_session
        )
        if fault == "http-restart" or (fault == "http-delete" and await connection.delete()):
            self.ended_id = connection.id
        elif fault == "http-vanish":
            self._half_open += filter(None, map(connection.abandon, list(connection.streams)))
        elif fault in ("drop", "http-delete"):
            self.discard()
        elif stream := connection.abandon(self._broken):
            self._half_open.append(stream)
            if fault == "http-cut-in-event" and not in_replay:
                await _read_start_of_event(stream)
            if fault != "http-half-open":
                self._half_open.pop().reset()

    async def reopen(self) -> bool:
        connection, pause, began = self._connection, 0.01, monotonic()
        status = await connection.open(self._broken, is_trial=True)
        while status == _BUSY and monotonic() - began < self._recorder.timeout:
            # The server still has the old socket. If that is half open, this is the network giving up on it.
            self._reset_half_open()
            await asyncio.sleep(pause)
            status, pause = await connection.open(self._broken, is_trial=True), min(pause * 2, 1.0)
        if status is not None:
            seconds = round(monotonic() - began, 1)
            self._recorder.add(StreamReopened, stream=stream_of(self._broken), status=status, seconds=seconds)
        return status in (200, None)

    def discard(self) -> None:
        while self._connection.streams:
            self._connection.streams.popitem()[1].reset()

    async def release(self, *, delete: bool) -> None:
        """Close what is left. A server that goes on running is told, or it would keep the connection for good."""
        self.discard()
        self._reset_half_open()
        if delete:
            await self._connection.delete()

    def _reset_half_open(self) -> None:
        while self._half_open:
            self._half_open.pop().reset()


async def _read_start_of_event(stream: Stream) -> None:
    await asyncio.wait([stream.reading])
    with suppress(TimeoutError, EOFError, aiohttp.ClientError):
        async with asyncio.timeout(_EVENT_SECONDS):
            if stream.response is not None:
                await stream.response.content.readexactly(_START_OF_EVENT)
