"""What is at a URL that did not open a connection, and what to do about it."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from acp_recovery.protocol import jsonrpc, sse
from acp_recovery.protocol.streams import CONNECTION_HEADER, PATH, Envelope
from acp_recovery.protocol.websocket import Dialer
from acp_recovery.text import excerpt
from acp_recovery.transports.http.client import JSON, HttpClient, Reply

_ASKING_SECONDS = 3.0
_MCP_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "acp-recovery", "version": ""},
}
_MCP_SESSION = "Mcp-Session-Id"


def opens_connection(reply: Reply) -> bool:
    """Whether this is what an ACP server answers to `initialize`."""
    return reply.ok and CONNECTION_HEADER in reply.headers and is_response(reply)


def is_response(reply: Reply) -> bool:
    return Envelope.of(reply.body).id is not None


async def advice_on(client: HttpClient, reply: Reply | None) -> str:
    """The advice for a POST of `initialize` that got this reply, or none. It is empty if the agent itself refused."""
    if reply is not None and reply.status in (401, 403):
        # 403 is also what a server answers to a host or an origin that it does not allow.
        wants = (
            "It wants credentials, or refuses these. Give" if reply.status == 401 else "If it wants credentials, give"
        )
        return (
            f"{wants} them under [http.headers] in a profile, as in "
            'Authorization = "Bearer ${MY_TOKEN}", and run with --pass-env MY_TOKEN.'
        )
    if reply is not None and 300 <= reply.status < 400:
        place = excerpt(reply.headers.get("Location", "another address").partition("?")[0])
        return f"It redirects to {place}. The suite follows no redirect, so give that address."
    if await _speaks_mcp(client):
        return (
            "This is an MCP server. MCP has a transport of the same name, but it is not ACP. Give the agent's address."
        )
    if reply is not None and is_response(reply):
        if Envelope.of(reply.body).error is not None:
            return ""
        lacks = f"no {CONNECTION_HEADER} header" if reply.ok else "no status of success"
        return f"It speaks JSON-RPC, but sent {lacks}, which ACP needs."
    if await _speaks_websocket(client):
        return "It accepts a WebSocket there. Use --transport ws, or ws:// in --url (wss:// for https://)."
    if reply is not None and reply.status == 404:
        return f"Check the path, in --url or as http.path in a profile. Most agents serve {PATH}."
    if reply is not None and reply.status in (500, 502, 503, 504):
        return "The server failed, or the agent behind it did. Look at its log."
    if reply is not None and reply.headers.get("Content-Type", "").startswith(sse.MEDIA_TYPE):
        return "It answered with a stream, as MCP and early drafts of ACP's transport do. ACP answers with JSON."
    return "Whatever listens there does not seem to be an ACP agent. Check the scheme, the port and the path."


async def _speaks_mcp(client: HttpClient) -> bool:
    hello = jsonrpc.encode({"id": 1, "method": "initialize", "params": _MCP_HELLO})
    with suppress(ConnectionError, TimeoutError):
        async with asyncio.timeout(_ASKING_SECONDS):
            reply = await client.post({"Accept": f"{JSON}, {sse.MEDIA_TYPE}"}, hello)
            if _MCP_SESSION in reply.headers:
                await client.delete({_MCP_SESSION: reply.headers[_MCP_SESSION]})
            return reply.ok and (_MCP_SESSION in reply.headers or b'"serverInfo"' in reply.body)
    return False


async def _speaks_websocket(client: HttpClient) -> bool:
    address = urlsplit(client.url)
    url = address._replace(scheme=address.scheme.replace("http", "ws")).geturl()
    with suppress(ConnectionError):
        await (await Dialer(url, client.headers.to_send()).dial(_ASKING_SECONDS)).close()
        return True
    return False
