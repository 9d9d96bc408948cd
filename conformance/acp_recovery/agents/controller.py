"""The agent's processes and the connections to them: starting them, and ending them in every way."""

import asyncio
import socket
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit

from acp_recovery.agents.connection import Connection
from acp_recovery.config.profile import fill
from acp_recovery.config.target import Target
from acp_recovery.history.events import Connected, Facts, Fault, Started, TimedOut
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing as process_faults
from acp_recovery.isolation.process import Process
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import Json, RpcError
from acp_recovery.protocol.requests import Request, Requests, read_capabilities
from acp_recovery.protocol.websocket import PATH, Dialer
from acp_recovery.transports.proxy import HOST, FaultProxy
from acp_recovery.transports.transport import Breakable, Pipes, ProxiedSocket

# How long an agent has to exit by itself before it is killed.
GRACE_SECONDS = 5.0
_GRACE_AFTER_DROP = 2.0
_GRACE_IF_IT_STAYS = 0.5
_UPGRADE_RETRY_SECONDS = 5.0
_RELEASE = metadata.version("acp-recovery")


@dataclass(frozen=True)
class Launch:
    """What every start of the agent has in common."""

    target: Target
    facts: Facts
    sandbox: Sandbox
    variables: dict[str, str]
    env: dict[str, str]


@dataclass
class Seat:
    """One agent. It has no process if the suite did not start it, and no dialer over stdio."""

    process: Process | None = None
    dialer: Dialer | None = None
    proxy: FaultProxy | None = None
    connection: Connection | None = None


class Stage:
    """The last of the `seats` is the one that steps use."""

    def __init__(self, launch: Launch, recorder: Recorder, script: Script) -> None:
        self.seats: list[Seat] = []
        self.command = launch.target.command
        self._dialers: dict[str, Dialer] = {}
        self.requests = Requests(launch.target.protocol)
        self._launch, self._target, self._recorder, self._script = launch, launch.target, recorder, script
        self._grace_after_close = GRACE_SECONDS if launch.facts.ends_with_input else _GRACE_IF_IT_STAYS

    async def connection(self, *, elsewhere: bool = False) -> Connection:
        """The current connection, after starting the agent and connecting where that is needed."""
        if self.seats and (seat := self.seats[-1]).connection is not None:
            if not seat.connection.closed.is_set():
                return seat.connection
            await self._disconnect(seat)
            if seat.dialer is None or (seat.process is not None and seat.process.status is not None):
                await self.kill()
        return await self._connect(self.seats[-1]) if self.seats else await self.add_seat(elsewhere=elsewhere)

    async def add_seat(self, *, elsewhere: bool = False) -> Connection:
        seat, target, url = Seat(), self._target, self._target.url
        self.seats.append(seat)
        if not url:
            variables: dict[str, object] = {**self._launch.variables}
            if target.transport == "ws":
                variables["port"] = _free_port()
                path = fill(target.profile.ws.path, variables) if target.profile.ws else PATH
                url = f"ws://{HOST}:{variables['port']}{path}"
            seat.process = await self._start(fill(self.command, variables), elsewhere)
        if url:
            address = urlsplit(url)
            secure = address.scheme == "wss"
            seat.proxy = FaultProxy(address.hostname or HOST, address.port or (443 if secure else 80), secure)
            await seat.proxy.start()
            # The proxy speaks TLS to the agent, so that it can still cut a frame.
            dialer = Dialer(
                address._replace(scheme="ws").geturl(), fill(target.headers, target.passed | self._launch.variables)
            )
            # One for each server, so that its cookies last as long as the scenario.
            seat.dialer = self._dialers.setdefault(url, dialer)
        return await self._connect(seat)

    async def result_of(self, connection: Connection, request: Request) -> Json:
        """The result of a request that no rule judges. Without it the scenario cannot go on."""
        response = await connection.call(request)
        if response is None:
            raise Abandon(await self.why_unanswered(connection, request[0]))
        if response.get("error") is not None:
            error = RpcError.from_json(response["error"])
            raise Abandon(f"{request[0]} failed with error {error.code}: {error.message[:500]}")
        return response["result"] if isinstance(response.get("result"), dict) else {}

    async def why_unanswered(self, connection: Connection, what: str) -> str:
        process = self.seats[-1].process
        if connection.closed.is_set():
            return f"The connection ended before {what} was answered.{await process.last_words() if process else ''}"
        tail = f" The end of its stderr:\n{process.stderr_tail.strip()}" if process and process.stderr_tail else ""
        return f"The agent did not answer {what} in {self._target.timeout:g} s.{tail}"

    async def strike(self, blow: str, *, half_of: Request | None = None) -> None:
        """Land a fault on the current agent. With `half_of`, the stream ends in the middle of that request."""
        if not self.seats:
            return
        seat = self.seats[-1]
        for each in self.seats:
            if each.process is not None and blow != "kill":
                each.process.note_family()
            if each.connection is not None and (each is seat or not blow.startswith("ws-")):
                each.connection.ending = True
        self._recorder.add(Fault, kind=f"{blow} in mid request" if half_of else blow)
        if half_of is not None and seat.connection is not None:
            await seat.connection.cut(half_of)
        elif blow.startswith(("drop", "ws-")) and seat.connection is not None:
            await seat.connection.wire.drop(blow)
        if seat.dialer is not None and blow.startswith(("drop", "ws-")):
            await self._disconnect(seat)
            return
        if blow == "close":
            for each in reversed(self.seats):
                await self._close(each)
        elif blow != "kill" and seat.process is not None:
            if blow == "terminate":
                seat.process.terminate()
            elif blow == "drop-stdout" and self._script.turn is not None:
                # The turn goes on, so that the agent runs into the broken pipe. An end of input it sees by itself.
                self._script.turn.trap.release()
            await seat.process.ends_within(GRACE_SECONDS if blow == "terminate" else _GRACE_AFTER_DROP)
        await self.kill()

    async def kill(self) -> None:
        while self.seats:
            await self.remove_seat()
        process_faults.kill_descendants()
        if sys.platform != "linux":
            process_faults.kill_dwellers(self._launch.sandbox.root)
        self._script.end_turn()

    async def remove_seat(self) -> None:
        seat = self.seats[-1]
        if seat.connection is not None:
            seat.connection.ending = True
        if seat.process is not None:
            await seat.process.kill()
            # What the agent wrote before it died still reaches a client.
            if (connection := seat.connection) is not None and not connection.wire.paused:
                await self._recorder.poll(0.5, connection.closed.is_set, every=0.002)
        await self._disconnect(seat)
        if seat.proxy is not None:
            await seat.proxy.close()
        self.seats.pop()

    async def _close(self, seat: Seat) -> None:
        if seat.connection is not None:
            await seat.connection.wire.close()
        if seat.process is not None and (seat.dialer or not await seat.process.ends_within(self._grace_after_close)):
            self._recorder.add(Fault, kind="terminate")
            seat.process.terminate()
            await seat.process.ends_within(GRACE_SECONDS)

    async def _disconnect(self, seat: Seat) -> None:
        if seat.connection is not None:
            await seat.connection.discard()
        seat.connection = None

    async def _start(self, command: list[str], elsewhere: bool) -> Process:
        sandbox, launch_dir = self._launch.sandbox, self._target.profile.launch_dir
        cwd = Path(launch_dir) if launch_dir else sandbox.elsewhere if elsewhere else sandbox.cwd
        stdio = self._target.transport == "stdio"
        process = Process(self._next(Started), command, self._launch.env, cwd, self._recorder, stdio=stdio)
        self._script.tool_listed = False
        await process.watch()
        return process

    async def _connect(self, seat: Seat) -> Connection:
        wire: Breakable
        if seat.dialer is not None and seat.proxy is not None:
            wire = await self._dial(seat.dialer, seat.proxy, seat.process)
        else:
            assert seat.process is not None
            wire = await Pipes.of(seat.process.popen)
        process, version = seat.process.number if seat.process else 0, self._target.protocol
        connection = Connection(self._next(Connected), process, wire, version, self._recorder, self._script)
        seat.connection = connection
        hello = await self.result_of(connection, self.requests.initialize("acp-recovery", _RELEASE))
        connection.capabilities = read_capabilities(hello)
        if connection.capabilities.version != version:
            raise Abandon(f"The agent does not speak ACP v{version}.")
        if self._target.profile.auth_method:
            await self.result_of(connection, self.requests.authenticate(self._target.profile.auth_method))
        return connection

    async def _dial(self, dialer: Dialer, proxy: FaultProxy, process: Process | None) -> ProxiedSocket:
        timeout = self._target.timeout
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
                # It listens, but a server may need a moment more before its routes are up.
                deadline = min(deadline, monotonic() + _UPGRADE_RETRY_SECONDS)
            if process is None or process.status is not None or monotonic() > deadline:
                if process is not None and process.status is None:
                    self._recorder.add(TimedOut, connection=0, waiting_for="the WebSocket", seconds=timeout)
                raise Abandon(
                    f"No WebSocket at {dialer.url}: {problem}.{await process.last_words() if process else ''}"
                )
            await asyncio.sleep(0.02)

    def _next(self, kind: type[Started | Connected]) -> int:
        return 1 + sum(isinstance(event, kind) for event in self._recorder.events)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
