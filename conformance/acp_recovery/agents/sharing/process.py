"""A process of the agent that several scenarios use, one at a time. Each has its own connection on the one wire."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import asdict

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.controller import AgentController, AgentInstance, Launch
from acp_recovery.agents.sharing.routing import Router
from acp_recovery.faults import Interruption
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.memory import resident_bytes
from acp_recovery.protocol.jsonrpc import Json, decode, dig
from acp_recovery.protocol.requests import Request
from acp_recovery.transports.transport import BreakableChannel

# Some agents keep a process for each open session, and several workers must fit on a small machine.
_MOST_BYTES = 1536 * 1024 * 1024


class NeedsOwnProcess(Exception):
    """A scenario came to a point at which it must stop the agent, which the others still use."""


class _ProcessRecorder(Recorder):
    """Records what happens to the process, and tells the scenarios that it concerns."""

    def __init__(self, timeout: float) -> None:
        super().__init__(timeout)
        self.listeners: list[Callable[[ev.Event], None]] = []

    def add(self, kind: Callable[..., ev.Event], /, **fields: Any) -> None:
        super().add(kind, **fields)
        for listener in self.listeners:
            listener(self.events[-1])


class _WholeWire(AgentConnection):
    """The one connection that really reads the wire. It passes each message on to the scenario whose it is."""

    router: Router[MemberController]
    asked_by: dict[Any, AgentConnection]
    connections: dict[MemberController, AgentConnection]

    def dispatch(self, data: bytes) -> None:
        message: Json = {}
        with suppress(ValueError):
            message = decode(data)
        if "method" in message:
            member, asker = self.router.receiver(dig(message, "params", "sessionId"), data), None
        else:
            member, asker = self.router.current, self.asked_by.get(message.get("id"))
        if connection := asker or self.connections.get(member) or self.connections.get(self.router.current):
            connection.dispatch(data)
        else:
            super().dispatch(data)


class SharedProcess(AgentController):
    """Starts the agent when the first scenario needs it, and closes it for all of them."""

    recorder: _ProcessRecorder

    def __init__(self, launch: Launch, timeout: float, router: Router[MemberController]) -> None:
        super().__init__(launch, _ProcessRecorder(timeout))
        self._router = router
        self._wire: _WholeWire | None = None
        self._opening: list[ev.Event] = []

    @property
    def is_broken(self) -> bool:
        if self._wire is None:
            return bool(self.instances)
        return self._wire.closed.is_set() or self._wire.wire.paused or not self._opening

    @property
    def is_full(self) -> bool:
        return any(each.process and resident_bytes(each.process.popen.pid) > _MOST_BYTES for each in self.instances)

    async def join(self, member: MemberController) -> AgentConnection:
        """A connection for the scenario, whose history then reads as if it had started this process itself."""
        is_first = not self._opening
        if is_first:
            await self.connection()
            self._opening = list(self.recorder.events)
        assert self._wire is not None
        process, number = member.next_number(ev.Started), member.next_number(ev.Connected)

        def copy(event: ev.Event) -> None:
            fields = asdict(event)
            del fields["t"]
            own = {"process": process, "connection": number, "restored": not is_first}
            member.recorder.add(type(event), **fields | {name: own[name] for name in own.keys() & fields})

        def follow(event: ev.Event) -> None:
            is_ours = self._router.current is member or not isinstance(event, ev.Stderr) or connection.ending
            if is_ours and not isinstance(event, ev.Disconnected):
                copy(event)

        for event in self._opening:
            if isinstance(event, ev.Connected):
                connection = _MemberConnection(number, process, self._wire, member)
            else:
                copy(event)
        self._wire.connections[member] = connection
        self.recorder.listeners.append(follow)
        return connection

    async def end(self, *, closes: bool) -> None:
        for connection in self._wire.connections.values() if self._wire else ():
            connection.ending = True
        await (self.inject("close") if closes else self.kill())

    def new_connection(self, number: int, process: int, wire: BreakableChannel) -> AgentConnection:
        protocol, sandbox = self.launch.target.protocol, self.launch.sandbox
        self._wire = whole = _WholeWire(number, process, wire, protocol, self.recorder, self.script, sandbox)
        whole.router, whole.asked_by, whole.connections = self._router, {}, {}
        return whole


class _SendOnly:
    """The wire as a scenario has it. Messages are handed to it, so all that it waits for is the end."""

    def __init__(self, whole: _WholeWire) -> None:
        self._whole = whole

    async def send(self, data: bytes) -> None:
        await self._whole.wire.send(data)

    async def receive(self) -> None:
        await self._whole.closed.wait()

    async def close(self) -> None:
        raise NeedsOwnProcess


class _MemberConnection(AgentConnection):
    def __init__(self, number: int, process: int, whole: _WholeWire, member: MemberController) -> None:
        protocol, sandbox = member.launch.target.protocol, member.launch.sandbox
        super().__init__(number, process, whole.wire, protocol, member.recorder, member.script, sandbox)
        self.channel, self.capabilities, self.request_ids = _SendOnly(whole), whole.capabilities, whole.request_ids
        self._asked_by = whole.asked_by

    def ask(self, request: Request) -> int:
        request_id = super().ask(request)
        self._asked_by[request_id] = self
        return request_id


class MemberController(AgentController):
    """The agent as one scenario of a group has it: the `shared` process, or while there is none, one of its own."""

    shared: SharedProcess | None = None

    async def add_instance(self, *, elsewhere: bool = False) -> AgentConnection:
        if self.shared is None:
            return await super().add_instance(elsewhere=elsewhere)
        self.script.listed.clear()
        connection = await self.shared.join(self)
        self.instances.append(AgentInstance(self.launch.variables, connection=connection))
        return connection

    async def inject(self, fault: Interruption | Literal["close"], *, half_of: Request | None = None) -> None:
        if self.shared is not None:
            raise NeedsOwnProcess
        await super().inject(fault, half_of=half_of)

    async def kill(self) -> None:
        if self.shared is not None:
            raise NeedsOwnProcess
        await super().kill()

    async def leave(self) -> None:
        """Let go of the shared process, which has ended."""
        while self.instances:
            await self.remove_instance()
        self.script.end_turn()
        self.shared = None
