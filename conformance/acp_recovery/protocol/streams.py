"""Streamable HTTP: which message belongs on which stream. Order holds within a stream, and never between two.

A connection has a stream of its own, and one for each session. A session's messages go on its stream, and so do the
responses to requests that name it. Servers differ on a load. Some put the replay on the session's stream and the
response on the connection's, and others put both on the connection's.
"""

from contextlib import suppress

from msgspec import DecodeError, Raw, Struct, json

from acp_recovery.protocol.jsonrpc import Json, without_lone_surrogates
from acp_recovery.protocol.requests import RESTORES

PATH = "/acp"
CONNECTION_HEADER = "Acp-Connection-Id"
SESSION_HEADER = "Acp-Session-Id"

# The names of streams in a history. The body of a POST's response counts as one.
CONNECTION_STREAM = "connection"
POST_BODY = "post"

# No agent has this method. Its "Method not found" comes on the session's stream, behind all that was queued there.
BARRIER = "_acp-recovery/barrier"

_NEW_SESSIONS = ("session/new", "session/fork")
_CONVERSATION = ("user_message", "agent_message", "agent_thought", "tool_call")


def stream_of(session: str | None) -> str:
    return CONNECTION_STREAM if session is None else f"session {session}"


def barrier(session: str) -> tuple[str, Json]:
    return BARRIER, {"sessionId": session}


def is_conversation(update_kind: object) -> bool:
    return isinstance(update_kind, str) and update_kind.startswith(_CONVERSATION)


class _Update(Struct, rename="camel"):
    session_update: str = ""


class _Body(Struct, rename="camel"):
    session_id: str | None = None
    update: _Update | None = None


class Envelope(Struct):
    """The fields of a message that decide its stream."""

    id: int | float | str | None = None
    method: str | None = None
    params: _Body | None = None
    result: Raw = Raw()
    error: object = None

    @classmethod
    def of(cls, data: bytes) -> Envelope:
        """The envelope of a message. It is empty if the message is malformed, which is for its reader to report."""
        try:
            return _ENVELOPES.decode(without_lone_surrogates(data))
        except DecodeError, ValueError, RecursionError:
            return cls()

    @property
    def session(self) -> str | None:
        return self.params.session_id if self.params else None

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def shows_conversation(self) -> bool:
        return is_conversation(self.params and self.params.update and self.params.update.session_update)


_ENVELOPES = json.Decoder(Envelope)


class OpenRequests:
    """The requests that one side has sent and the other has not yet answered."""

    def __init__(self) -> None:
        self._open: dict[object, Envelope] = {}

    def add(self, message: Envelope) -> None:
        if message.is_request:
            self._open[message.id] = message

    def answered_by(self, message: Envelope) -> Envelope | None:
        """If the message is a response, the request that it answers, which is no longer open."""
        return None if message.method else self._open.pop(message.id, None)

    def has_any_for(self, session: str | None) -> bool:
        return any(request.session == session for request in self._open.values())

    def has_load_of(self, session: str | None) -> bool:
        return any(request.session == session and request.method in RESTORES for request in self._open.values())


def session_made(request: Envelope, response: Envelope) -> str | None:
    with suppress(DecodeError, ValueError):
        return json.decode(response.result, type=_Body).session_id if request.method in _NEW_SESSIONS else None
    return None


def session_header(message: Envelope, from_agent: OpenRequests) -> str | None:
    """The session that a client names when it posts this message."""
    return (from_agent.answered_by(message) or message).session


class Router:
    """Chooses a server's stream for each message.

    It keeps a replay, its response and what follows at once on one stream, so that a client gets them in order. That
    must be the connection's, because some clients open the session's stream only once the load has succeeded.
    """

    def __init__(self) -> None:
        self.from_client = OpenRequests()
        self._just_loaded: set[str | None] = set()  # The client has sent nothing for these since its load.

    def note(self, posted: Envelope) -> None:
        self.from_client.add(posted)
        (self._just_loaded.add if posted.method in RESTORES else self._just_loaded.discard)(posted.session)

    def route(self, message: Envelope) -> str | None:
        """The session on whose stream the message goes, or None for the connection's stream."""
        request = self.from_client.answered_by(message) or message
        in_load = request.session in self._just_loaded or self.from_client.has_load_of(request.session)
        return None if in_load or request.method in (*RESTORES, *_NEW_SESSIONS) else request.session
