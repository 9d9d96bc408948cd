"""Serves the agent at one path, over WebSocket and over Streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from uuid import uuid4

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from acp_recovery.protocol import jsonrpc, sse
from acp_recovery.protocol.streams import CONNECTION_HEADER, PATH, SESSION_HEADER, Envelope
from acp_recovery.reference.agent.streams import Connections, HttpChannel, Serve

_JSON = "application/json"
_EXIT_SECONDS = 0.01  # A half-open client must not hold up the exit.


@asynccontextmanager
async def listening(serve: Serve, connections: Connections, host: str, port: int) -> AsyncIterator[int]:
    """Serve for the length of the block, which is given the port."""
    server = _Server(serve, connections)
    app = web.Application(middlewares=[_refuse_strangers], client_max_size=jsonrpc.MAX_MESSAGE_BYTES)
    app.add_routes([web.post(PATH, server.post), web.get(PATH, server.get, allow_head=False)])
    app.add_routes([web.delete(PATH, server.delete)])
    # A handler is cancelled when its socket closes, which is what frees a stream for its next reader.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=_EXIT_SECONDS)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@web.middleware
async def _refuse_strangers(request: web.Request, handler: Handler) -> web.StreamResponse:
    if "Origin" in request.headers:
        raise web.HTTPForbidden(text="A web page must not drive an agent.\n")
    # A page whose own name resolves to this machine sends no Origin with a GET, but it does send that name.
    if not _is_upgrade(request) and not (_is_loopback(request.remote) and _is_loopback(_host_of(request))):
        raise web.HTTPForbidden(text="Streamable HTTP is served on loopback only.\n")
    return await handler(request)


def _is_upgrade(request: web.Request) -> bool:
    return request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"


def _host_of(request: web.Request) -> str | None:
    try:
        return request.url.host
    except ValueError:
        return None


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class _Server:
    def __init__(self, serve: Serve, connections: Connections) -> None:
        self._serve, self._connections = serve, connections

    async def post(self, request: web.Request) -> web.Response:
        if request.content_type != _JSON:
            raise web.HTTPUnsupportedMediaType(text=f"Send {_JSON}.\n")
        data = await request.read()
        try:
            jsonrpc.decode(data)
        except ValueError:
            error = jsonrpc.encode({"id": None, "error": jsonrpc.error_for_garbage(data).to_json()})
            return web.Response(status=400, body=error, content_type=_JSON)
        message = Envelope.of(data)
        if message.is_request and message.method == "initialize" and CONNECTION_HEADER not in request.headers:
            connection_id, channel = self._connections.open()
            channel.post(data)
            greeting = await asyncio.shield(channel.greeting)
            return web.Response(body=greeting, content_type=_JSON, headers={CONNECTION_HEADER: connection_id})
        channel = self._channel_of(request)
        if message.session not in (None, request.headers.get(SESSION_HEADER)):
            raise web.HTTPBadRequest(text=f"{SESSION_HEADER} must name the session of the message.\n")
        channel.post(data)
        return web.Response(status=202)

    async def get(self, request: web.Request) -> web.StreamResponse:
        if _is_upgrade(request):
            return await self._serve_websocket(request)
        if sse.MEDIA_TYPE not in request.headers.get("Accept", ""):
            raise web.HTTPNotAcceptable(text=f"Accept {sse.MEDIA_TYPE}.\n")
        stream = self._channel_of(request).stream(request.headers.get(SESSION_HEADER))
        if not stream.claim():
            raise web.HTTPConflict(text="The stream has a reader.\n")
        response = web.StreamResponse(headers={"Content-Type": sse.MEDIA_TYPE, "Cache-Control": "no-cache"})
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                await stream.copy_to(response.write)
        finally:
            stream.free()
        return response

    async def delete(self, request: web.Request) -> web.Response:
        self._channel_of(request)
        await self._connections.end(request.headers[CONNECTION_HEADER])
        return web.Response(status=202)

    def _channel_of(self, request: web.Request) -> HttpChannel:
        if CONNECTION_HEADER not in request.headers:
            raise web.HTTPBadRequest(text=f"Send initialize, and then its {CONNECTION_HEADER}.\n")
        if (channel := self._connections.find(request.headers[CONNECTION_HEADER])) is None:
            raise web.HTTPNotFound(text="There is no such connection. Send initialize again.\n")
        return channel

    async def _serve_websocket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(max_msg_size=jsonrpc.MAX_MESSAGE_BYTES, compress=False, heartbeat=40)
        socket.headers[CONNECTION_HEADER] = str(uuid4())
        await socket.prepare(request)
        # The agent sees the end of the socket by itself, and must then be left to free its sessions.
        await asyncio.shield(self._serve(_SocketChannel(socket)))
        return socket


class _SocketChannel:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket

    async def send(self, data: bytes) -> None:
        await self._socket.send_frame(data, WSMsgType.TEXT)

    async def receive(self) -> bytes | None:
        with suppress(ConnectionError):
            async for frame in self._socket:
                if frame.type is WSMsgType.TEXT:  # The proposal has binary frames ignored.
                    return str(frame.data).encode()
        return None

    async def close(self) -> None:
        await self._socket.close()
