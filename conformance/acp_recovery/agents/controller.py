"""The agent's processes and the connections to them, and the faults that end either."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.streams import break_stream
from acp_recovery.config.target import Target
from acp_recovery.config.variables import fill
from acp_recovery.faults import STREAM_FAULTS, Interruption, StreamFault, fault_in
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import AgentFacts, Connected, Fault, Header, History, Started
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.killing import kill_leftovers
from acp_recovery.isolation.launcher import Start
from acp_recovery.isolation.process import Process
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import Json, RpcError
from acp_recovery.protocol.requests import Request, Requests, read_capabilities
from acp_recovery.text import excerpt
from acp_recovery.transports import TRANSPORTS
from acp_recovery.transports.transport import BreakableChannel

# How long an agent has to exit by itself before it is killed.
GRACE_SECONDS = 5.0
_GRACE_AFTER_DROP = 2.0
_GRACE_IF_IT_STAYS = 0.5
_RELEASE = metadata.version("acp-recovery")


@dataclass(frozen=True)
class Launch:
    """What every start of the agent has in common. The processes of the `spared` sessions outlive it."""

    target: Target
    facts: AgentFacts
    sandbox: Sandbox
    variables: dict[str, str]
    env: dict[str, str]
    start: Start
    model_port: int
    spared: Collection[int] = ()


@dataclass
class AgentInstance:
    """One running agent, and the variables in its command. It has no process if the suite did not start it."""

    variables: dict[str, str]
    process: Process | None = None
    connection: AgentConnection | None = None


class AgentController:
    """Starts, connects to and stops the agent's processes. Steps act on the newest one.

    `before_start` is told the number, the command and the working directory of each process.
    """

    def __init__(self, launch: Launch, recorder: Recorder) -> None:
        self.instances: list[AgentInstance] = []
        self.command = launch.target.command
        self.before_start: Callable[[int, list[str], Path], None] = lambda *_: None
        self.requests = Requests(launch.target.protocol)
        self.transport = TRANSPORTS[launch.target.transport](launch.target, recorder)
        self.launch, self._target, self.recorder = launch, launch.target, recorder
        route = ToolRoute(launch.model_port, launch.target.profile.tool, launch.variables)
        self.script = Script(recorder, route, launch.facts, launch.target.profile)

    def view(self) -> AgentView:
        """The scenario so far."""
        return AgentView(History(Header(scenario="", protocol=self._target.protocol), self.recorder.events))

    async def connection(self, *, elsewhere: bool = False) -> AgentConnection:
        """The current connection, after starting the agent and connecting where that is needed."""
        if self.instances and (agent := self.instances[-1]).connection is not None:
            if not agent.connection.closed.is_set():
                return agent.connection
            await self._disconnect(agent)
            if not self._target.listens or (agent.process is not None and agent.process.status is not None):
                await self.kill()
        return await (self._connect(self.instances[-1]) if self.instances else self.add_instance(elsewhere=elsewhere))

    async def add_instance(self, *, elsewhere: bool = False) -> AgentConnection:
        launch, sandbox, launch_dir = self.launch, self.launch.sandbox, self._target.profile.launch_dir
        agent = AgentInstance(launch.variables | self.transport.variables())
        self.instances.append(agent)
        if not self._target.url:
            cwd = Path(launch_dir) if launch_dir else sandbox.elsewhere if elsewhere else sandbox.cwd
            command, stdio = fill(self.command, agent.variables), not self._target.listens
            number = self.next_number(Started)
            self.before_start(number, command, cwd)
            agent.process = Process(number, command, cwd, launch.start, self.recorder, stdio=stdio)
            self.script.listed.clear()
            await agent.process.watch()
        return await self._connect(agent)

    def new_connection(self, number: int, process: int, wire: BreakableChannel) -> AgentConnection:
        protocol, sandbox = self._target.protocol, self.launch.sandbox
        return AgentConnection(number, process, wire, protocol, self.recorder, self.script, sandbox)

    def next_number(self, kind: type[Started | Connected]) -> int:
        return 1 + sum(isinstance(event, kind) for event in self.recorder.events)

    async def result_of(self, connection: AgentConnection, request: Request) -> Json:
        """The result of a request that no rule judges. Without it the scenario cannot go on."""
        response = await connection.call(request)
        if response is None:
            raise Abandon(await self.why_unanswered(connection, request[0]), culprit="agent")
        if response.get("error") is not None:
            error = RpcError.from_json(response["error"])
            said = excerpt(error.message, 500, keep_lines=True)
            raise Abandon(f"{request[0]} failed with error {error.code}: {said}", culprit="agent")
        return response["result"] if isinstance(response.get("result"), dict) else {}

    async def why_unanswered(self, connection: AgentConnection, what: str) -> str:
        process, problem = self.instances[-1].process, connection.wire.problem
        if connection.closed.is_set():
            how, said = f"The connection ended before {what} was answered.", process and await process.describe_exit()
        else:
            how = f"The agent did not answer {what} in {self.recorder.timeout:g} s."
            said = process and process.describe_stderr()
        return f"{how} {problem}".strip() + (said or "")

    async def inject(self, fault: Interruption | Literal["close"], *, half_of: Request | None = None) -> None:
        """Interrupt or close the newest agent. With `half_of`, its input ends in the middle of that request."""
        if not self.instances:
            return
        agent = self.instances[-1]
        if fault in STREAM_FAULTS:
            await self._break_stream(agent, fault)
            return
        kills = fault in ("kill", "http-restart")
        keeps_running = self._target.listens and self.transport.can_suffer(fault) and not kills
        for each in [agent] if keeps_running else self.instances:
            if each.process is not None and not kills:
                each.process.note_children()
            if each.connection is not None:
                each.connection.ending = True
        self.recorder.add(Fault, kind=fault_in(fault, "mid request") if half_of else fault)
        if agent.connection is not None and self.transport.can_suffer(fault):
            await (agent.connection.cut(half_of) if half_of else agent.connection.wire.drop(fault))
        if keeps_running:
            await self._disconnect(agent)
            return
        if fault == "close":
            for each in reversed(self.instances):
                await self._close(each)
        elif not kills and agent.process is not None:
            if fault == "terminate":
                agent.process.terminate()
            elif fault == "drop-stdout" and self.script.turn is not None:
                # The turn goes on, so that the agent runs into the broken pipe. An end of input it sees by itself.
                self.script.turn.breakpoint.release()
            await agent.process.ends_within(GRACE_SECONDS if fault == "terminate" else _GRACE_AFTER_DROP)
        await self.kill()

    async def kill(self) -> None:
        """End every process and connection, without recording a fault."""
        while self.instances:
            await self.remove_instance()
        await self.transport.release()
        kill_leftovers(self.launch.sandbox.root, self.launch.spared)
        self.script.end_turn()

    async def remove_instance(self) -> None:
        agent = self.instances[-1]
        if agent.connection is not None:
            agent.connection.ending = True
        if agent.process is not None:
            await agent.process.kill()
            # What the agent wrote before it died still reaches a client.
            if (connection := agent.connection) is not None and not connection.wire.paused:
                await self.recorder.poll(0.5, connection.closed.is_set, every=0.002)
        await self._disconnect(agent)
        self.instances.pop()

    async def _break_stream(self, agent: AgentInstance, fault: StreamFault) -> None:
        self.recorder.add(Fault, kind=fault)
        if (connection := agent.connection) is None or connection.closed.is_set():
            return
        if not await break_stream(connection, fault, self.script.turn):
            connection.ending = True
            await connection.wire.close()
            await self._disconnect(agent)

    async def _close(self, agent: AgentInstance) -> None:
        if agent.connection is not None:
            await agent.connection.wire.close()
        grace = GRACE_SECONDS if self.launch.facts.ends_with_input else _GRACE_IF_IT_STAYS
        if agent.process is not None and (self._target.listens or not await agent.process.ends_within(grace)):
            self.recorder.add(Fault, kind="terminate")
            agent.process.terminate()
            await agent.process.ends_within(GRACE_SECONDS)

    async def _disconnect(self, agent: AgentInstance) -> None:
        if agent.connection is not None:
            await agent.connection.discard()
        agent.connection = None

    async def _connect(self, agent: AgentInstance) -> AgentConnection:
        wire = await self.transport.connect(agent.process, agent.variables)
        process, version = agent.process.number if agent.process else 0, self._target.protocol
        agent.connection = connection = self.new_connection(self.next_number(Connected), process, wire)
        request = self.requests.initialize("acp-recovery", _RELEASE, every_update=True, as_editor=True)
        hello = await self.result_of(connection, request)
        connection.capabilities = read_capabilities(hello)
        if connection.capabilities.version != version:
            raise Abandon(f"The agent does not speak ACP v{version}.")
        if self._target.profile.auth_method:
            await self.result_of(connection, self.requests.authenticate(self._target.profile.auth_method))
        return connection
