"""ACP over WebSocket, as the transport proposal has it: `/acp`, a message to a text frame, cookies kept."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any
from uuid import uuid4

lazy from websockets.asyncio import client, server
lazy from websockets.asyncio.connection import Connection
lazy from websockets.exceptions import ConnectionClosed, WebSocketException
lazy from websockets.frames import CloseCode
lazy from websockets.http11 import Request, Response

from acp_recovery.protocol.channel import MessageTooLong
from acp_recovery.protocol.headers import Headers
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.protocol.streams import CONNECTION_HEADER, PATH


class WebSocketChannel:
    def __init__(self, socket: Connection) -> None:
        self.socket = socket

    async def send(self, data: bytes) -> None:
        try:
            await self.socket.send(data, text=True)
        except ConnectionClosed as error:
            raise BrokenPipeError(str(error)) from None

    async def receive(self) -> bytes | None:
        try:
            # The proposal has binary frames ignored.
            while isinstance(frame := await self.socket.recv(), bytes):
                pass
        except ConnectionClosed as error:
            our_reason = error.sent.code if error.sent is not None and not error.rcvd_then_sent else None
            if our_reason == CloseCode.MESSAGE_TOO_BIG:
                raise MessageTooLong from None
            if our_reason == CloseCode.INVALID_DATA:
                raise ConnectionError("a text frame that is not UTF-8") from None
            return None
        return frame.encode()

    async def close(self) -> None:
        await self.socket.close()


class Dialer:
    """Opens connections to one URL, and sends back the cookies that earlier ones were given."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.url = url
        self._headers = Headers(headers or {})

    async def dial(self, timeout: float, **options: Any) -> WebSocketChannel:
        """Open a connection, or raise ConnectionError with the cause. `options` go to `websockets.connect`."""
        headers = self._headers.to_send()
        options = {"max_size": MAX_MESSAGE_BYTES, "compression": None, "proxy": None, "close_timeout": 2} | options
        try:
            socket = await client.connect(self.url, additional_headers=headers, open_timeout=timeout, **options)
        except TimeoutError:
            raise ConnectionError(f"the upgrade to WebSocket got no answer in {round(timeout, 1):g} s") from None
        except (WebSocketException, ValueError) as error:  # ValueError: a redirect to another host
            raise ConnectionError(f"the upgrade to WebSocket failed: {error}") from None
        except OSError as error:
            raise ConnectionRefusedError(f"could not connect: {error}") from None
        self._headers.keep_cookies(socket.response.headers.get_all("Set-Cookie") if socket.response else [])
        return WebSocketChannel(socket)


def serve(handler: Callable[[WebSocketChannel], Awaitable[None]], host: str, port: int) -> Awaitable[server.Server]:
    """Listen on `PATH`. Any request with an Origin is refused: a web page must not be able to drive an agent."""

    async def handle(socket: server.ServerConnection) -> None:
        await handler(WebSocketChannel(socket))

    def check_path(socket: server.ServerConnection, request: Request) -> Response | None:
        if request.path.partition("?")[0] == PATH:
            return None
        return socket.respond(HTTPStatus.NOT_FOUND, f"ACP is served at {PATH}\n")

    def name_connection(_socket: server.ServerConnection, _request: Request, response: Response) -> None:
        response.headers[CONNECTION_HEADER] = str(uuid4())

    return server.serve(
        handle,
        host,
        port,
        origins=[None],
        process_request=check_path,
        process_response=name_connection,
        max_size=MAX_MESSAGE_BYTES,
        compression=None,
    )
