"""ACP over WebSocket, through a proxy that can break the connection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from time import monotonic
from urllib.parse import urlsplit

from acp_recovery.config.target import Target
from acp_recovery.faults import FaultKind, TransportFault
from acp_recovery.history.events import TimedOut
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.process import Process
from acp_recovery.protocol import websocket
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.streams import PATH
from acp_recovery.protocol.websocket import Dialer, WebSocketChannel
from acp_recovery.transports.listening import NOTICING_SECONDS, ROUTES_SECONDS, ListeningTransport
from acp_recovery.transports.proxy import HOST, FaultProxy, Link
from acp_recovery.transports.transport import Accept, BreakableChannel


class ProxiedSocket(BreakableChannel):
    def __init__(self, channel: WebSocketChannel, link: Link) -> None:
        super().__init__(channel)
        self._socket, self._link = channel.socket, link

    def pause(self) -> None:
        super().pause()
        self._link.pause()

    def resume(self) -> None:
        super().resume()
        self._link.resume()

    async def close(self) -> None:
        await self._channel.close()

    async def cut(self, data: bytes) -> None:
        done = self._link.cut_mid_frame()
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(5):
                await self.send(data)
                await done.wait()

    async def drop(self, fault: TransportFault) -> None:
        if fault == "ws-close":
            self._link.resume()
            await self.close()
        elif fault == "ws-half-open":
            self._link.half_open()
        else:
            self._link.reset()

    def discard(self) -> None:
        self._socket.transport.abort()


class WebSocket(ListeningTransport):
    advice = "Check that the command serves ACP over WebSocket on ${port}, and the path under [ws] in the profile."
    unreached = "No WebSocket at"
    agent_death = "ws-reset"
    scheme = "ws"

    def __init__(self, target: Target, recorder: Recorder) -> None:
        super().__init__(target, recorder)
        self._proxies: dict[str, FaultProxy] = {}
        # One for each server, so that its cookies last as long as the scenario.
        self._dialers: dict[str, Dialer] = {}

    def seconds_to_notice(self, fault: FaultKind) -> float:
        if fault == "ws-half-open":
            return self.recorder.timeout
        return NOTICING_SECONDS if self.can_suffer(fault) or fault == "ws-close in mid request" else 0.0

    async def connect(self, process: Process | None, variables: dict[str, str]) -> ProxiedSocket:
        url = self.url(variables)
        address = urlsplit(url)
        if url not in self._proxies:
            secure = address.scheme == "wss"
            self._proxies[url] = FaultProxy(address.hostname or HOST, address.port or (443 if secure else 80), secure)
            await self._proxies[url].start()
        # The proxy speaks TLS to the agent, so that it can still cut a frame.
        dialer = Dialer(address._replace(scheme="ws").geturl(), self.headers(variables))
        return await self._dial(self._dialers.setdefault(url, dialer), self._proxies[url], process)

    async def release(self) -> None:
        while self._proxies:
            await self._proxies.popitem()[1].close()

    @staticmethod
    @asynccontextmanager
    async def serve(accept: Accept) -> AsyncIterator[Json]:
        server = await websocket.serve(lambda channel: accept(channel, channel.socket.transport.abort), HOST, 0)
        with closing(server):
            yield {"url": f"ws://{HOST}:{next(iter(server.sockets)).getsockname()[1]}{PATH}"}

    async def _dial(self, dialer: Dialer, proxy: FaultProxy, process: Process | None) -> ProxiedSocket:
        """Connect, and try again for as long as the process may still be starting."""
        timeout = self.recorder.timeout
        deadline = monotonic() + timeout
        while True:
            try:
                left = max(deadline - monotonic(), 0.1)
                channel = await dialer.dial(left, host=HOST, port=proxy.port, ping_interval=None)
                return ProxiedSocket(channel, proxy.link)
            except ConnectionError as error:
                refused = proxy.last_error
                problem = f"could not connect: {refused.strerror or refused}" if refused else str(error)
            if refused is None:
                deadline = min(deadline, monotonic() + ROUTES_SECONDS)
            if process is None or process.status is not None or monotonic() > deadline:
                if process is not None and process.status is None:
                    self.recorder.add(TimedOut, connection=0, waiting_for="the WebSocket", seconds=timeout)
                ending = await process.describe_exit() if process else ""
                raise Abandon(
                    f"{self.unreached} {dialer.url}: {problem}.{ending}", culprit="agent" if process else None
                )
            await asyncio.sleep(0.02)
