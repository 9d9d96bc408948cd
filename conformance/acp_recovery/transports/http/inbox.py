"""Merges the streams of one connection into one run of messages, and knows where that leaves the order open."""

import asyncio
from collections import deque

from acp_recovery.protocol.streams import Envelope, OpenRequests, session_made, stream_of

_MOST_HELD = 10_000


class Inbox:
    """The messages that have come and were not yet taken, each with its stream.

    A session is `lagging` if a response about it came on another stream than its updates, and so may have overtaken
    some of them. A response on its own stream ends that.
    """

    def __init__(self) -> None:
        self.from_client, self.from_agent = OpenRequests(), OpenRequests()
        self.lagging: set[str] = set()
        self._ready: deque[tuple[str, bytes]] = deque()
        self._changed = asyncio.Event()
        self._ended = False
        # By session: the stream that carries its replay while a load is open.
        self._replay_streams: dict[str, str] = {}
        # By session: updates on its own stream while another carries its replay. They have overtaken that.
        self._held: dict[str, list[bytes]] = {}

    def put(self, stream: str, data: bytes) -> None:
        self._ready.append((stream, data))
        self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def take(self) -> tuple[str, bytes] | None:
        """The next message and its stream, or None at the end."""
        while self._ready or not self._ended:
            if not self._ready:
                self._changed.clear()
                await self._changed.wait()
            elif self._is_due(*(item := self._ready.popleft())):
                return item
        return None

    def _is_due(self, stream: str, data: bytes) -> bool:
        message = Envelope.of(data)
        if (session := next((each for each in self._held if stream == stream_of(each)), None)) is not None:
            self._held[session].append(data)
            # The agent may be waiting for an answer, or the suite for this very response.
            if message.id is not None or len(self._held[session]) > _MOST_HELD:
                self._release(session)
            return False
        self.from_agent.add(message)
        if (request := self.from_client.answered_by(message)) is not None:
            for session in filter(None, (request.session, session_made(request, message))):
                self._note_response(session, stream)
        elif message.session and message.shows_conversation:
            self._note_conversation(message.session, stream)
        return True

    def _note_conversation(self, session: str, stream: str) -> None:
        if session not in self._replay_streams and self.from_client.has_load_of(session):
            self._replay_streams[session] = stream
            if stream != stream_of(session):
                self._held[session] = []

    def _note_response(self, session: str, stream: str) -> None:
        if stream in (self._replay_streams.pop(session, None), stream_of(session)):
            self.lagging.discard(session)
        else:
            self.lagging.add(session)
        self._release(session)

    def _release(self, session: str) -> None:
        self._ready.extendleft((stream_of(session), data) for data in reversed(self._held.pop(session, [])))
