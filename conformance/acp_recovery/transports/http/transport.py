"""Connects to an agent that serves Streamable HTTP."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from time import monotonic

from acp_recovery.config.target import Target
from acp_recovery.errors import UsageError
from acp_recovery.faults import NO_CLIENTS_OVER_HTTP, FaultKind
from acp_recovery.history.events import OldConnectionTried
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.process import Process
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.headers import Headers
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.streams import BARRIER, CONNECTION_HEADER
from acp_recovery.transports.http.advice import advice_on, opens_connection
from acp_recovery.transports.http.client import HttpClient, Reply
from acp_recovery.transports.http.connection import HttpConnection, describe
from acp_recovery.transports.http.faults import BreakableConnection
from acp_recovery.transports.listening import NOTICING_SECONDS, ROUTES_SECONDS, ListeningTransport
from acp_recovery.transports.transport import Accept

_RETRY_SECONDS = 0.02


class Http(ListeningTransport):
    advice = (
        "Check that the command serves ACP over Streamable HTTP on ${port}, and the path under [http] in the profile."
    )
    unreached = "No Streamable HTTP at"
    scheme = "http"

    def __init__(self, target: Target, recorder: Recorder) -> None:
        super().__init__(target, recorder)
        self._clients: dict[str, HttpClient] = {}
        # One for each server, so that its cookies last as long as the scenario.
        self._headers: dict[str, Headers] = {}
        self._wires: list[BreakableConnection] = []
        self._newest: BreakableConnection | None = None

    def seconds_to_notice(self, fault: FaultKind) -> float:
        if fault in ("drop", "http-vanish"):
            # A connection outlives its sockets, so only a timer of the server's can end it.
            return self.recorder.timeout
        return NOTICING_SECONDS if self.can_suffer(fault) or fault == "http-delete in mid request" else 0.0

    async def connect(self, process: Process | None, variables: dict[str, str]) -> BreakableConnection:
        url = self.url(variables)
        if url not in self._clients:
            self._clients[url] = HttpClient(url, self._headers.setdefault(url, Headers(self.headers(variables))))
        ended_id = self._newest.ended_id if self._newest else ""
        connection = HttpConnection(self._clients[url], partial(self._initialize, process, ended_id))
        self._newest = BreakableConnection(connection, self.recorder)
        self._wires.append(self._newest)
        return self._newest

    async def release(self) -> None:
        while self._wires:
            await self._wires.pop().release(delete=bool(self.target.url))
        while self._clients:
            await self._clients.popitem()[1].close()

    @staticmethod
    def serve(accept: Accept) -> AbstractAsyncContextManager[Json]:
        raise UsageError(NO_CLIENTS_OVER_HTTP)

    async def _initialize(
        self, process: Process | None, ended_id: str, connection: HttpConnection, data: bytes
    ) -> Reply:
        """Post `initialize`, and again for as long as the process may still be starting."""
        client, deadline = connection.client, float("inf")
        while True:
            reply, listens = None, True
            try:
                reply = await client.post({}, data)
                problem = f"the POST of initialize got {describe(reply)}"
            except ConnectionError as error:
                problem, listens = str(error), not isinstance(error, ConnectionRefusedError)
            if reply is not None and opens_connection(reply):
                connection.problem = ""
                if ended_id not in ("", reply.headers[CONNECTION_HEADER]):
                    await self._try_old_connection(client, ended_id)
                return reply
            # The caller's timeout may end this wait, and then reports it.
            connection.problem = f"{self.unreached} {client.url}: {problem}."
            if listens:
                may_pass = reply is None or reply.status in (404, 502, 503)
                deadline = min(deadline, monotonic() + min(ROUTES_SECONDS, self.recorder.timeout / 4) * may_pass)
            if process is None or process.status is not None or monotonic() >= deadline:
                advice = await advice_on(client, reply) if listens else ""
                if reply is not None and not advice:
                    connection.problem = ""
                    return reply
                connection.problem = f"{connection.problem}\n{advice}".strip()
                raise ConnectionError(connection.problem)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _try_old_connection(self, client: HttpClient, ended_id: str) -> None:
        """Go on with the id of a connection that has ended, as a client does that has not noticed."""
        old = HttpConnection(client, partial(self._initialize, None, ""))
        old.id, served = ended_id, False
        try:
            status = await old.open(None, is_trial=True)
            if status in (200, None):
                with suppress(ConnectionError, TimeoutError):
                    async with asyncio.timeout(min(NOTICING_SECONDS, self.recorder.timeout / 4)):
                        await old.send(jsonrpc.encode({"id": BARRIER, "method": BARRIER, "params": {}}))
                        served = await old.receive() is not None
        finally:
            for stream in old.streams.values():
                stream.reset()
        self.recorder.add(OldConnectionTried, status=200 if status is None else status, served=served)
