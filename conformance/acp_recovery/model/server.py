"""The HTTP side of the scripted model. A responder decides what is said; dialects decide how."""

import asyncio
import logging
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec
from msgspec import Struct
lazy from aiohttp.web_exceptions import HTTPRequestEntityTooLarge
lazy from aiohttp.web_protocol import RequestPayloadError
lazy from aiohttp.web_request import BaseRequest
lazy from aiohttp.web_response import Response, StreamResponse
lazy from aiohttp.web_server import Server

from acp_recovery.model.bodies import decode
from acp_recovery.model.continued import RequestReader
from acp_recovery.model.dialects import DIALECTS
from acp_recovery.model.exchange import Content, Dialect, Frame, KnownError, ModelRequest, Refusal, Reply
from acp_recovery.protocol.jsonrpc import Json

MAX_BODY_BYTES = 64 * 2**20
MAX_HUGE_BODY_BYTES = 512 * 2**20
TOOL_PATH = "/_tool"

_HOST = "127.0.0.1"
_NO_BACKOFF = {"x-should-retry": "false", "retry-after-ms": "1", "retry-after": "0"}
_EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
# Outside the hierarchy of loggers: aiohttp reports each malformed request, and agents are killed mid-request by design.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class Hold(Struct, frozen=True):
    """A pause in a reply. `wait` is awaited after that many text frames, or after the last if there are fewer.

    At 0, and for a reply that is not streamed, it is awaited before any byte of the response. If it raises
    ConnectionError, the connection is cut.
    """

    after_chunks: int
    wait: Callable[[], Awaitable[None]]


class Answer(Struct, frozen=True):
    """A reply and how to send it. `done` is called just before the last bytes are written.

    With `cut_in`, the response ends inside that content.
    """

    reply: Reply
    hold: Hold | None = None
    done: Callable[[], None] | None = None
    cut_in: Content | None = None


class Failure(Struct, frozen=True):
    status: int
    message: str


Outcome = Answer | Failure | KnownError


class Responder(Protocol):
    def respond(self, dialect: str, request: ModelRequest, refusals: list[Refusal]) -> Outcome: ...

    def stray(self, method: str, path: str) -> None:
        """Told of a request that nothing handles, which gets 404."""

    async def run_tool(self, body: Json) -> Json:
        """Serves the test tool, and may block for long."""


class ModelServer:
    """The model's server. A handler is cancelled when its client leaves, and what one raises goes to `crashes`.

    With `any_size` it lifts the providers' limits on the size of a request.
    """

    url: str
    port = 0
    _http: Server
    _listener: asyncio.Server

    def __init__(self) -> None:
        self.responder: Responder | None = None
        self.crashes: list[Exception] = []
        self.any_size = False
        self._reader = RequestReader()

    async def start(self, port: int = 0) -> None:
        self._http = Server(self._handle, handler_cancellation=True, logger=_SILENT, access_log=None)
        self._listener = await asyncio.get_running_loop().create_server(self._http, _HOST, port)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://{_HOST}:{self.port}"

    async def close(self) -> None:
        self._listener.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()
        await self._http.shutdown(timeout=1)

    async def _handle(self, http: BaseRequest) -> StreamResponse:
        dialect = next((each for each in DIALECTS if http.method == "POST" and each.handles(http.path)), None)
        # Taken before the body is read, so that a slow request cannot land in the next scenario.
        responder, most = self.responder, MAX_HUGE_BODY_BYTES if self.any_size else MAX_BODY_BYTES
        try:
            raw = await http.clone(client_max_size=most).read()
            if responder is None:
                return _failure(dialect, 503, "No scenario is running.")
            if dialect is None:
                return await _beside_conversation(responder, http, raw)
            request, refusals = self._reader.read(dialect, http.path, raw, any_size=self.any_size)
            answer = responder.respond(dialect.NAME, request, refusals)
            if isinstance(answer, Failure):
                return _failure(dialect, answer.status, answer.message)
            if isinstance(answer, str):
                return _json(dialect.known_error(answer), 400, _NO_BACKOFF)
            return await (_send_cut if answer.cut_in else _send)(http, dialect, request, answer)
        except HTTPRequestEntityTooLarge:
            return _failure(dialect, 413, f"The request body is larger than {most} bytes.")
        except RequestPayloadError:
            return _failure(dialect, 400, "The request body does not match its encoding.")
        except ConnectionError:
            if http.transport:
                http.transport.close()
            return Response()
        except Exception as crash:
            self.crashes.append(crash)
            raise


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")


def _failure(dialect: Dialect | None, status: int, message: str) -> Response:
    return _json((dialect or DIALECTS[0]).error(status, message), status, _NO_BACKOFF)


async def _beside_conversation(responder: Responder, http: BaseRequest, raw: bytes) -> Response:
    try:
        body, problem = decode(raw or b"{}")[0], None
    except ValueError as error:
        body, problem = {}, _failure(None, 400, str(error))
    if (http.method, http.path) == ("POST", TOOL_PATH):
        return _json(await responder.run_tool(body)) if problem is None else problem
    for dialect in DIALECTS:
        if (answer := dialect.housekeeping(http.method, http.path, body)) is not None:
            return _json(answer) if problem is None else problem
    responder.stray(http.method, http.path)
    # Clients that prefer a WebSocket take 426 as the sign to use plain HTTP at once.
    status = 426 if http.headers.get("upgrade", "").lower() == "websocket" else 404
    return _failure(None, status, "The scripted model does not serve this path.")


async def _send(http: BaseRequest, dialect: Dialect, request: ModelRequest, answer: Answer) -> StreamResponse:
    frames = list(dialect.frames(request, answer.reply)) if request.stream else []
    response = StreamResponse(headers=_EVENT_STREAM) if request.stream else _json(dialect.whole(request, answer.reply))
    sent = 0
    if answer.hold:
        text_ends = [0, *(index + 1 for index, frame in enumerate(frames) if frame.carries == "text")]
        if sent := text_ends[min(answer.hold.after_chunks, len(text_ends) - 1)]:
            await response.prepare(http)
            await response.write(_joined(frames[:sent]))
        await answer.hold.wait()
    if answer.done:
        answer.done()
    if request.stream:
        await response.prepare(http)
        await response.write_eof(_joined(frames[sent:]))
    return response


async def _send_cut(http: BaseRequest, dialect: Dialect, request: ModelRequest, answer: Answer) -> StreamResponse:
    """Send the start of a reply. In text the connection is reset, and elsewhere the body ends as if it were whole."""
    if request.stream:
        frames = list(dialect.frames(request, answer.reply))
        last = next((index for index, frame in enumerate(frames) if frame.carries == answer.cut_in), -2)
        start, headers = _joined(frames[: last + 1]), _EVENT_STREAM
    else:
        whole = msgspec.json.encode(dialect.whole(request, answer.reply))
        start, headers = whole[: len(whole) // 2], {"content-type": "application/json"}
    response = StreamResponse(headers=headers)
    await response.prepare(http)
    await response.write(start)
    if answer.cut_in == "text" and http.transport:
        http.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionResetError
    await response.write_eof()
    return response


def _joined(frames: list[Frame]) -> bytes:
    return b"".join(frame.data for frame in frames)
