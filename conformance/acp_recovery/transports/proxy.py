"""A TCP proxy on loopback that breaks connections the way networks do. It knows nothing of WebSocket frames."""

import asyncio
import socket
import struct
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress

HOST = "127.0.0.1"
# Small, so that a reader that stops is soon felt by the server. Much less makes loopback TCP stall.
BUFFER_BYTES = 64 * 1024
# The two bytes that start a frame and one more: the server has begun a frame, and cannot finish it.
_LEAST_CUT_BYTES = 3

_Stream = tuple[StreamReader, StreamWriter]


def reset_on_close(transport: asyncio.BaseTransport) -> None:
    if not transport.is_closing():
        with suppress(OSError):  # the server may have left just now
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Link:
    """One client's connection through the proxy."""

    def __init__(self, client: _Stream, server: _Stream) -> None:
        self.bytes_from_server = 0
        self.held_back = asyncio.Event()
        """Set once the server has sent something that a pause keeps from the client."""
        self._from_client, self._to_client = client
        self._from_server, self._to_server = server
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._cut: asyncio.Event | None = None
        self._upstream = asyncio.create_task(self._carry_to_server())
        self._downstream = asyncio.create_task(self._carry_to_client())

    def reset(self) -> None:
        """Send RST to the server, and end the client's side."""
        reset_on_close(self._to_server.transport)
        self._abandon()
        self._to_server.transport.abort()

    def cut_mid_frame(self) -> asyncio.Event:
        """Let only half of the client's next bytes reach the server, then send FIN. The event says when."""
        self._cut = self._cut or asyncio.Event()
        return self._cut

    def half_open(self) -> None:
        """End the client's side. The server's stays open and silent until the proxy closes."""
        self._abandon()
        transport = self._to_server.transport
        if isinstance(transport, asyncio.ReadTransport) and not transport.is_closing():
            transport.pause_reading()

    def pause(self) -> None:
        """Stops reading from the server. What the client sends still gets through."""
        self._flowing.clear()

    def resume(self) -> None:
        self.held_back.clear()
        self._flowing.set()

    async def close(self) -> None:
        self._abandon()
        self._to_server.transport.abort()
        await asyncio.wait([self._upstream, self._downstream])

    def _abandon(self) -> None:
        self._upstream.cancel()
        self._downstream.cancel()
        self._to_client.transport.abort()

    async def _carry_to_server(self) -> None:
        with suppress(OSError):
            while data := await self._from_client.read(BUFFER_BYTES):
                if self._cut:
                    self._to_server.write(data[: max(_LEAST_CUT_BYTES, len(data) // 2)])
                    self._to_client.transport.abort()
                    self._cut.set()
                    break
                self._to_server.write(data)
                await self._to_server.drain()
        # Closing a socket with unread bytes would send RST. TLS has no half close.
        with suppress(OSError):
            if self._to_server.can_write_eof():
                self._to_server.write_eof()
            else:
                self._close_server_side()

    async def _carry_to_client(self) -> None:
        with suppress(OSError):
            while data := await self._from_server.read(BUFFER_BYTES):
                self.bytes_from_server += len(data)
                if not self._flowing.is_set():
                    self.held_back.set()
                    await self._flowing.wait()
                if not self._to_client.is_closing():
                    self._to_client.write(data)
                    await self._to_client.drain()
        self._to_client.close()
        self._close_server_side()

    def _close_server_side(self) -> None:
        # A TLS transport that is closed twice can no longer be aborted.
        if not self._to_server.is_closing():
            self._to_server.close()


class FaultProxy:
    """A proxy for one server. With `ssl` it speaks verified TLS to that, and still plain TCP to the client."""

    def __init__(self, target_host: str, target_port: int, ssl: bool = False) -> None:
        self.port = 0
        """Known once it has started."""
        self.last_error: OSError | None = None
        """Why the newest connection did not reach the target. Its client only sees the connection end."""
        self._target = (target_host, target_port)
        self._ssl = ssl
        self._listener: asyncio.Server | None = None
        self._links: list[Link] = []
        self._connecting: dict[asyncio.Task[None], StreamWriter] = {}

    @property
    def link(self) -> Link:
        """The newest connection that reached the target."""
        if not self._links:
            raise ConnectionError("no connection has reached the target through the proxy")
        return self._links[-1]

    async def start(self) -> None:
        self._listener = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        if self.port == self._target[1]:
            # The target has not bound its port yet. This one is held meanwhile, so that the next is another.
            with closing(self._listener):
                await self.start()

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        for task, to_client in self._connecting.items():
            task.cancel()
            to_client.transport.abort()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        for link in self._links:
            await link.close()

    def _accept(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        task = asyncio.create_task(self._join(from_client, to_client))
        self._connecting[task] = to_client
        task.add_done_callback(self._connecting.pop)

    async def _join(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        self.last_error = None
        try:
            server = await asyncio.open_connection(
                sock=await self._connect(),
                limit=BUFFER_BYTES,
                ssl=self._ssl or None,
                server_hostname=self._target[0] if self._ssl else None,
            )
        except OSError as error:
            self.last_error = error
            to_client.transport.abort()
        else:
            self._links.append(Link((from_client, to_client), server))

    async def _connect(self) -> socket.socket:
        """Connect to the target. It is done by hand because the receive buffer must be set before connecting."""
        loop = asyncio.get_running_loop()
        failure = OSError(f"{self._target[0]} has no address")
        for family, kind, protocol, _, address in await loop.getaddrinfo(*self._target, type=socket.SOCK_STREAM):
            try:
                with socket.socket(family, kind, protocol) as attempt:
                    attempt.setblocking(False)
                    attempt.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
                    await loop.sock_connect(attempt, address)
                    return attempt.dup()  # outlives the block, which closes a failed or cancelled attempt
            except OSError as error:
                failure = error
        raise failure
