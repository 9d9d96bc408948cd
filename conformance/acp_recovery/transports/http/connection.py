"""The suite's end of one connection over Streamable HTTP."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

lazy import aiohttp

from acp_recovery.protocol import jsonrpc, sse
from acp_recovery.protocol.channel import MessageTooLong
from acp_recovery.protocol.streams import (
    CONNECTION_HEADER,
    POST_BODY,
    SESSION_HEADER,
    Envelope,
    session_header,
    stream_of,
)
from acp_recovery.text import excerpt
from acp_recovery.transports.http.client import HttpClient, Reply, read_reply, reset
from acp_recovery.transports.http.inbox import Inbox

# A server may keep a stream's headers back until it has an event to send.
_HEADERS_SECONDS = 3.0
# When a server dies, its sessions' streams may end a moment after the connection's.
_DRAIN_SECONDS = 1.0
_DELETE_SECONDS = 5.0
_FIRST_RETRY_SECONDS = 0.05
_ENDINGS = ("session/close", "session/delete")

Initialize = Callable[["HttpConnection", bytes], Awaitable[Reply]]


# A dataclass evaluates the types of its fields, which would import aiohttp.
type _Response = aiohttp.ClientResponse


@dataclass
class Stream:
    """One GET. Its `status` is None until the headers have come, and 0 if they never will."""

    reading: asyncio.Task[None]
    answered: asyncio.Event
    status: int | None = None
    response: _Response | None = None

    def reset(self) -> None:
        self.reading.cancel()
        if self.response is not None:
            reset(self.response)


class HttpConnection:
    """A channel. The first message is `initialize`, which gives it its `id`. It ends with the connection's stream.

    `streams` has those that are being read, by session, and the connection's under None. `last_session` is the one that
    is in use. `problem` has the last thing that the server refused, unless that came back as an error response.
    """

    def __init__(self, client: HttpClient, initialize: Initialize) -> None:
        self.client, self.inbox = client, Inbox()
        self.id = self.problem = self.last_stream = ""
        self.last_session: str | None = None
        self.streams: dict[str | None, Stream] = {}
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._initialize, self._deleted = initialize, False
        self._error: ConnectionError | None = None
        self._lanes: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, data: bytes) -> None:
        message = Envelope.of(data)
        try:
            await (self._post(message, data) if self.id else self._begin(data))
        except ConnectionError as error:
            await self._end(error)
            raise

    async def receive(self) -> bytes | None:
        if (taken := await self.inbox.take()) is None:
            if isinstance(self._error, MessageTooLong):
                raise self._error
            return None
        self.last_stream, data = taken
        return data

    async def close(self) -> None:
        await self.delete()

    async def delete(self) -> bool:
        """End the connection, and return whether the server agreed."""
        if self.id and not self._deleted:
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_DELETE_SECONDS):
                    self._deleted = (await self.client.delete(self.headers(None))).ok
        return self._deleted

    def headers(self, session: str | None) -> dict[str, str]:
        return {CONNECTION_HEADER: self.id} | ({} if session is None else {SESSION_HEADER: session})

    async def open(self, session: str | None, *, is_trial: bool = False) -> int | None:
        """Read this stream from now on, and return the status of its GET. The refusal of a trial ends nothing."""
        if (stream := self.streams.get(session)) is None:
            stream = self._start(session, is_trial)
            with suppress(TimeoutError):
                await asyncio.wait_for(stream.answered.wait(), _HEADERS_SECONDS)
        return stream.status

    def abandon(self, session: str | None) -> Stream | None:
        """Stop reading a stream, and leave its socket open."""
        if (stream := self.streams.pop(session, None)) is not None:
            stream.reading.cancel()
        return stream

    async def _begin(self, data: bytes) -> None:
        reply = await self._initialize(self, data)
        self.id = reply.headers.get(CONNECTION_HEADER, "")
        # The version's refusal, or a demand to log in, says more than a stream that cannot be opened after it.
        if self.id and Envelope.of(reply.body).error is None and await self.open(None) not in (200, None):
            return
        self.inbox.put(POST_BODY, reply.body)

    async def _post(self, message: Envelope, data: bytes) -> None:
        session = session_header(message, self.inbox.from_agent)
        if message.method is None:
            # An answer waits for no other POST, since that one may be waiting for it.
            reply = await self.client.post(self.headers(session), data)
        else:
            self.inbox.from_client.add(message)
            async with self._lanes[session]:
                if session is not None:
                    self.last_session = None if message.method in _ENDINGS else session
                    await self.open(session)
                reply = await self.client.post(self.headers(session), data)
        if reply.status == 404 and await self._has_ended():
            raise ConnectionError(f"a POST got {describe(reply)}")
        if message.is_request and (answer := _answer_in(reply, message)):
            self.inbox.put(POST_BODY, answer)
        elif not reply.ok:
            self.problem = f"the POST of {message.method or 'an answer'} got {describe(reply)}"

    async def _has_ended(self) -> bool:
        """Whether the connection's stream ends now. If it does not, a 404 was about the session."""
        if stream := self.streams.get(None):
            await asyncio.wait([stream.reading], timeout=_DRAIN_SECONDS)
        return None not in self.streams

    def _start(self, session: str | None, is_trial: bool = False, pause: float = _FIRST_RETRY_SECONDS) -> Stream:
        self.streams[session] = Stream(asyncio.create_task(self._read(session, is_trial, pause)), asyncio.Event())
        return self.streams[session]

    async def _read(self, session: str | None, is_trial: bool, pause: float) -> None:
        stream, error = self.streams[session], None
        try:
            await self._get(stream, session)
            assert stream.response is not None
            events = sse.EventReader()
            async for chunk in stream.response.content.iter_any():
                for data in events.feed(chunk):
                    self.inbox.put(stream_of(session), data)
                await self.flowing.wait()
                await asyncio.sleep(0)  # The listener must get its turn, to pause in time.
        except (ConnectionError, aiohttp.ClientError) as failure:
            error = failure if isinstance(failure, ConnectionError) else None
        stream.status = stream.status or 0
        stream.answered.set()
        if stream.response is not None:
            stream.response.close()
        del self.streams[session]
        if is_trial and stream.status != 200:
            return
        if session is None or isinstance(error, MessageTooLong):
            await self._end(error)
        else:
            # A server may end a session's stream on a close, or refuse it until a load. An answer may still be due.
            await asyncio.sleep(pause)
            if None in self.streams and session not in self.streams and self.inbox.from_client.has_any_for(session):
                self._start(session, pause=min(pause * 2, 1.0))

    async def _get(self, stream: Stream, session: str | None) -> None:
        response = stream.response = await self.client.get(self.headers(session))
        if response.status != 200:
            refusal = await read_reply(response)
            stream.status = response.status
            raise ConnectionError(f"the GET of the connection's stream got {describe(refusal)}")
        stream.status = 200
        stream.answered.set()

    async def _end(self, error: ConnectionError | None) -> None:
        if error is not None and self._error is None:
            self._error, self.problem = error, str(error)
        if self.streams:
            await asyncio.wait([stream.reading for stream in self.streams.values()], timeout=_DRAIN_SECONDS)
        self.inbox.end()


def describe(reply: Reply) -> str:
    said = excerpt(reply.body[:2000].decode(errors="replace"), 200)
    return f"HTTP {reply.status}" + (f" ({said})" if said else "")


def _answer_in(reply: Reply, request: Envelope) -> bytes:
    """The response that came with a POST's status, if any. A refusal becomes an error whose code is that status."""
    if (found := Envelope.of(reply.body)).id == request.id and found.method is None:
        return reply.body
    refusal = {"code": reply.status, "message": f"The POST got {describe(reply)}"}
    return b"" if reply.ok else jsonrpc.encode({"id": request.id, "error": refusal})
