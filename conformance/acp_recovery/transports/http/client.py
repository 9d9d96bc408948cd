"""The requests that the suite makes of one URL."""

import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

lazy import aiohttp

from acp_recovery.protocol import sse
from acp_recovery.protocol.channel import MessageTooLong
from acp_recovery.protocol.headers import Headers
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.transports.proxy import BUFFER_BYTES, reset_on_close

JSON = "application/json"


class Reply(NamedTuple):
    """A response that is no stream."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


class HttpClient:
    """One URL. Each request has a socket of its own, so that a fault on one touches no other.

    Each method raises ConnectionError if no response comes. Redirects are not followed: headers may be secret.
    """

    def __init__(self, url: str, headers: Headers) -> None:
        self.url, self.headers = url, headers
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0, socket_factory=_new_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=BUFFER_BYTES,
        )

    async def get(self, headers: dict[str, str]) -> aiohttp.ClientResponse:
        return await self._request("GET", headers | {"Accept": sse.MEDIA_TYPE})

    async def post(self, headers: dict[str, str], data: bytes) -> Reply:
        headers = {"Content-Type": JSON, "Accept": JSON} | headers
        return await read_reply(await self._request("POST", headers, aiohttp.BytesPayload(data)))

    async def post_half(self, headers: dict[str, str], data: bytes) -> None:
        async def first_half() -> AsyncIterator[bytes]:
            yield data[: len(data) // 2]
            raise BrokenPipeError

        with suppress(ConnectionError):
            headers = headers | {"Content-Type": JSON, "Content-Length": str(len(data))}
            (await self._request("POST", headers, first_half())).close()

    async def delete(self, headers: dict[str, str]) -> Reply:
        return await read_reply(await self._request("DELETE", headers))

    async def close(self) -> None:
        await self._session.close()

    async def _request(self, method: str, headers: dict[str, str], data: object = None) -> aiohttp.ClientResponse:
        if self._session.closed:
            raise BrokenPipeError("the connection has ended")
        headers = self.headers.to_send() | headers
        try:
            response = await self._session.request(method, self.url, headers=headers, data=data, allow_redirects=False)
        except aiohttp.ClientConnectorError as error:
            raise ConnectionRefusedError(f"could not connect: {_cause(error.os_error)}") from None
        except (aiohttp.ClientError, ValueError) as error:  # ValueError: an id that no header can hold
            raise ConnectionError(f"the {method} failed: {getattr(error, 'message', error)}") from None
        self.headers.keep_cookies(response.headers.getall("Set-Cookie", ()))
        return response


async def read_reply(response: aiohttp.ClientResponse) -> Reply:
    """The response with as much of its body as came. A stream of events may never end, so that is left unread."""
    body = bytearray()
    with closing(response), suppress(aiohttp.ClientError):
        while response.content_type != sse.MEDIA_TYPE and (chunk := await response.content.readany()):
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise MessageTooLong
    return Reply(response.status, response.headers, bytes(body))


def reset(response: aiohttp.ClientResponse) -> None:
    """End a response with RST."""
    if response.connection is not None and (transport := response.connection.transport) is not None:
        reset_on_close(transport)
        transport.abort()
    response.close()


def _cause(error: OSError) -> str:
    return os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error)


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    return made
