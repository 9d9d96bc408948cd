"""A streamed POST on the standard library's client, which loads far faster than the asynchronous ones."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from threading import Event, Thread
from urllib.parse import urlsplit
lazy from http.client import HTTPConnection, HTTPSConnection  # Only a turn needs it.

SILENCE_SECONDS = 600
_ERROR_BYTES = 64 * 1024


class HttpError(ConnectionError):
    """A response whose status is not 200."""

    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP {status}: {body[:500].decode(errors='replace')}")
        self.body = body


async def post_lines(url: str, headers: dict[str, str], body: bytes) -> AsyncGenerator[bytes]:
    """The lines of the response as they come. Raises ConnectionError. Closing the generator ends the request."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes | ConnectionError | None] = asyncio.Queue()
    abandoned = Event()
    sockets: list[socket.socket] = []

    def deliver(item: bytes | ConnectionError | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lines.put_nowait, item)

    def exchange() -> None:
        try:
            target = urlsplit(url)
            connection_class = HTTPSConnection if target.scheme == "https" else HTTPConnection
            with closing(connection_class(target.netloc, timeout=SILENCE_SECONDS)) as connection:
                connection.connect()
                sockets.append(connection.sock)
                if abandoned.is_set():
                    return
                connection.request("POST", target.path, body, headers)
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise HttpError(response.status, response.read(_ERROR_BYTES))
                    for line in response:
                        deliver(line)
            deliver(None)
        except HttpError as error:
            deliver(error)
        except Exception as error:  # The turn waits for an end, whatever went wrong here.
            deliver(ConnectionError(str(error) or type(error).__name__))

    Thread(target=exchange, daemon=True).start()
    try:
        while (item := await lines.get()) is not None:
            if isinstance(item, ConnectionError):
                raise item
            yield item
    finally:
        abandoned.set()
        for open_socket in sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
