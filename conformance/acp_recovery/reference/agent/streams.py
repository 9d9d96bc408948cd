"""Connections over Streamable HTTP, apart from HTTP itself: what is queued for each stream, and who is reading it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from uuid import uuid4

from acp_recovery.protocol import sse
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.streams import Envelope, Router

Write = Callable[[bytes], Awaitable[None]]
Serve = Callable[[Channel], Awaitable[None]]

_BACKLOG_BYTES = 256 * 1024
_KEEP_ALIVE_SECONDS = 15.0
# A client may vanish with no DELETE. Its sessions are free for the next one at once, so this only bounds memory.
_UNREAD_SECONDS = 300.0


class Stream:
    """The events that wait for one stream's reader. What was written to a reader's socket is not kept."""

    def __init__(self) -> None:
        self.has_reader = self.closed = False
        self.backlog: deque[bytes] = deque()
        self._bytes = 0
        self._has_room, self._has_news = asyncio.Event(), asyncio.Event()

    async def put(self, message: bytes) -> None:
        """Queue a message at once, so that the order of calls is kept. Then wait while the reader is far behind."""
        self.backlog.append(sse.event(message))
        self._bytes += len(message)
        self._has_news.set()
        while self._bytes > _BACKLOG_BYTES and not self.closed:
            self._has_room.clear()
            await self._has_room.wait()

    def claim(self) -> bool:
        """Become its reader, unless it has one."""
        was_free, self.has_reader = not self.has_reader, True
        return was_free

    def free(self) -> None:
        self.has_reader = False

    async def copy_to(self, write: Write) -> None:
        """Write its events until it is closed."""
        while self.backlog or not self.closed:
            await write(await self.next_events())

    async def next_events(self) -> bytes:
        """All that is queued. After a long wait it is a comment, which keeps proxies from closing the socket."""
        try:
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                while not (self.backlog or self.closed):
                    self._has_news.clear()
                    await self._has_news.wait()
        except TimeoutError:
            return sse.COMMENT
        events, self.backlog, self._bytes = b"".join(self.backlog), deque(), 0
        self._has_room.set()
        return events

    def close(self) -> None:
        self.closed = True
        self._has_news.set()
        self._has_room.set()


class HttpChannel:
    """One connection, as a channel for the agent. Its first response, to `initialize`, goes to `greeting`."""

    stream_class: type[Stream] = Stream

    def __init__(self) -> None:
        self.greeting: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.streams: dict[str | None, Stream] = {}
        self.router = Router()
        self.closed = False
        self._posted: asyncio.Queue[bytes | None] = asyncio.Queue()

    def post(self, data: bytes) -> None:
        self.router.note(Envelope.of(data))
        self._posted.put_nowait(data)

    def stream(self, session: str | None) -> Stream:
        if session not in self.streams:
            self.streams[session] = self.stream_class()
        return self.streams[session]

    def route(self, message: Envelope) -> str | None:
        return self.router.route(message)

    async def send(self, data: bytes) -> None:
        if self.closed:
            raise BrokenPipeError("the connection has ended")
        session = self.route(message := Envelope.of(data))
        if message.method is None and not self.greeting.done():
            self.greeting.set_result(data)
        else:
            await self.stream(session).put(data)

    async def receive(self) -> bytes | None:
        return await self._posted.get()

    async def close(self) -> None:
        self.closed = True
        self._posted.put_nowait(None)
        for stream in self.streams.values():
            stream.close()


class Connections:
    """The open connections, by id."""

    channel_class: type[HttpChannel] = HttpChannel

    def __init__(self, serve: Serve) -> None:
        self.channels: dict[str, HttpChannel] = {}
        self._serve = serve
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self) -> tuple[str, HttpChannel]:
        connection_id, channel = str(uuid4()), self.channel_class()
        self.channels[connection_id] = channel
        task = asyncio.create_task(self._run(connection_id, channel))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return connection_id, channel

    def find(self, connection_id: str) -> HttpChannel | None:
        return self.channels.get(connection_id)

    async def end(self, connection_id: str) -> None:
        if channel := self.channels.pop(connection_id, None):
            await channel.close()

    async def _run(self, connection_id: str, channel: HttpChannel) -> None:
        serving = asyncio.ensure_future(self._serve(channel))
        was_read = True
        while not (await asyncio.wait([serving], timeout=_UNREAD_SECONDS))[0]:
            is_read = any(stream.has_reader for stream in channel.streams.values())
            if not (is_read or was_read):
                await self.end(connection_id)
            was_read = is_read
        await self.end(connection_id)
