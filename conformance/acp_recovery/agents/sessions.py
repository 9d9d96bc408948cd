"""Creating and recovering sessions."""

import asyncio
import string
import time
from collections.abc import Collection
from itertools import count, takewhile

from acp_recovery.agents.connection import AgentConnection, command_names
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.streams import catch_up
from acp_recovery.bundled import script_command
from acp_recovery.history.events import DID_NOT_LAND, NEW_MINUTE, Fault, Measured, Remark, Started
from acp_recovery.history.recorder import Abandon
from acp_recovery.isolation.memory import PeakMemory
from acp_recovery.model import tool
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import McpServer, Request
from acp_recovery.protocol.updates import BUSY_STATES, FINAL_STATUSES
from acp_recovery.scenario.servers import ADDED
from acp_recovery.scenario.steps import Recover

_STALL_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_RESULT_SECONDS = 5.0
OWN_WORK_SECONDS = 10.0
_ALPHABETS = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:])
_NEXT_CHARACTER = str.maketrans("".join(_ALPHABETS), "".join(letters[1:] + letters[0] for letters in _ALPHABETS))


class Sessions:
    """The sessions of a scenario. `ids` has the id for each name, and `used` the names that have a finished turn."""

    def __init__(self, controller: AgentController, ids: dict[str, str], used: set[str]) -> None:
        self.ids, self.used = ids, used
        self._controller, self._recorder, self._launch = controller, controller.recorder, controller.launch
        self.cwd = str(controller.launch.sandbox.cwd)
        self._minutes: dict[str, int] = {}  # by name: when the session was asked for
        self._added: dict[str, str] = {}  # by id: a server that no turn has had yet
        self._server_numbers = count(1)

    async def attach(self, name: str) -> tuple[AgentConnection, str]:
        """A connection that has the session, which is created or recovered if need be."""
        connection = await self._controller.connection()
        if name in self.ids and self.ids[name] not in connection.attached:
            await self.recover(Recover(session=name))
            connection = await self._controller.connection()
        if name not in self.ids:
            request = self._controller.requests.new_session(self.cwd, self.servers(connection))
            self._minutes[name] = _minute()
            result = await self._controller.result_of(connection, request)
            if not isinstance(result.get("sessionId"), str):
                raise Abandon("The response to session/new has no sessionId.")
            self.ids[name] = result["sessionId"]
            self.note(connection, self.ids[name], result)
        return connection, self.ids[name]

    async def recover(self, step: Recover) -> None:
        if step.session not in self.ids:
            return
        controller, session = self._controller, self.ids[step.session]
        if step.second_owner:
            await self.attach(step.session)
        if step.cwd == "moved":
            await controller.inject("close")
            self._launch.sandbox.move_project()
            self._recorder.add(Fault, kind="project-moved")
        connect = controller.add_instance if step.second_owner else controller.connection
        try:
            connection = await connect(elsewhere=step.elsewhere)
        except Abandon as failure:
            if not (step.second_owner and failure.culprit == "agent"):
                raise
            self._recorder.add(Remark, text=f"A second process did not start. {failure.reason.splitlines()[0]}")
            await controller.remove_instance()
            return
        request = self._restore(connection, session, step)
        # What is still on its way from earlier requests must not count as the replay.
        await catch_up(connection, session)
        if step.by is not None or step.slow_reader:
            response = await self._disturbed(connection, request, step)
            if connection.ending:
                return
        else:
            response = await (self._measured if step.measure else self._call_with_retries)(connection, request)
        if step.same_minute and _minute() != self._minutes.get(step.session):
            raise Abandon(NEW_MINUTE, "skipped", "machine")
        if response is not None and response.get("error") is None:
            self.note(connection, session, response.get("result"))
            await self._let_work_end(connection, session)
        elif response is not None and step.second_owner:
            await controller.remove_instance()
        elif response is None or session not in connection.attached:
            if response is not None and step.cwd in ("trailing-slash", "another"):
                return
            may_refuse = response is not None and (step.cwd or step.measure or self._moved())
            if step.session in self.used and not may_refuse:
                raise Abandon("The session did not come back, so the rest of the scenario was not run.")
            del self.ids[step.session]
            self.used.discard(step.session)

    def take_added_server(self, session: str) -> str | None:
        """The server that the session's last recovery added, once."""
        return self._added.pop(session, None)

    async def load_unknown(self) -> None:
        connection = await self._controller.connection()
        request = self._restore(connection, _unknown_id(self.ids.values()), Recover())
        if await connection.call(request) is None:
            raise Abandon(await self._controller.why_unanswered(connection, request[0]))

    def note(self, connection: AgentConnection, session: str, result: object) -> None:
        connection.attached[session] = result
        connection.sessions[session].commands |= command_names(result)

    def servers(self, connection: AgentConnection) -> list[McpServer]:
        target = self._launch.target
        if target.profile.tool or target.model == "own" or not connection.capabilities.stdio_mcp:
            return []
        return [mcp_server(self._launch.model_port)]

    def _moved(self) -> bool:
        return self._launch.sandbox.cwd.is_symlink()

    def _restore(self, connection: AgentConnection, session: str, step: Recover) -> Request:
        can = connection.capabilities
        if not (can.load or can.resume):
            raise Abandon("The agent claims neither session/load nor session/resume.")
        replay, servers = (step.replay and can.load) or not can.resume, self.servers(connection)
        if step.other_server:
            self._added[session] = f"{ADDED}{next(self._server_numbers)}"
            servers.append(mcp_server(self._launch.model_port, self._added[session]))
        cwd = {"trailing-slash": f"{self.cwd}/", "another": str(self._launch.sandbox.elsewhere)}.get(
            step.cwd or "", self.cwd
        )
        return self._controller.requests.restore(session, cwd, servers, replay=replay)

    async def _measured(self, connection: AgentConnection, request: Request) -> Json | None:
        process, began = self._controller.instances[-1].process, time.monotonic()
        with PeakMemory(process.popen.pid if process else None) as peak:
            response = await _load(connection, request)
        self._recorder.add(Measured, seconds=round(time.monotonic() - began, 2), peak_bytes=peak.bytes)
        return response

    async def _call_with_retries(self, connection: AgentConnection, request: Request) -> Json | None:
        """Ask for a session, and again if a server refuses it before it has noticed that the old connection is gone."""
        recent = takewhile(lambda event: not isinstance(event, Started), reversed(self._recorder.events))
        faults = [event.kind for event in recent if isinstance(event, Fault) and not connection.attached]
        patience = max(map(self._controller.transport.seconds_to_notice, faults), default=0.0)
        pause = 0.05
        while (response := await _load(connection, request)) is not None and response.get("error") and patience > 0:
            await asyncio.sleep(pause)
            patience, pause = patience - pause, min(pause * 2, 4.0)
        return response

    async def _disturbed(self, connection: AgentConnection, request: Request, step: Recover) -> Json | None:
        """Load a session, and stop reading when the replay begins. Then inject the fault, or read on after a while."""
        wire, session = connection.wire, request[1]["sessionId"]
        connection.on_history = wire.pause
        request_id = connection.ask(request)
        await connection.expect(lambda: wire.paused or request_id in connection.responses, request[0])
        await catch_up(connection, session)
        connection.on_history = None
        if not wire.paused:
            response = connection.responses.get(request_id)
            if response is not None and response.get("error") is None:
                self._recorder.missed = f"{DID_NOT_LAND}: no history came before the response."
            return response
        if step.by is not None:
            await self._controller.inject(step.by)
            return None
        self._recorder.add(Fault, kind="slow-reader")
        await asyncio.sleep(_STALL_SECONDS)
        wire.resume()
        response = await connection.response_to(request_id, request[0])
        await catch_up(connection, session)
        return response

    async def _let_work_end(self, connection: AgentConnection, session: str) -> None:
        """After a dropped connection the agent may still be in its turn. Let it go on, and wait for the end."""
        turn, state = self._controller.script.turn, connection.sessions[session]
        if turn is None or turn.session != session or turn.ended:
            # A new process may carry an interrupted turn on by itself, and `state-current` asks that this ends.
            patience = min(OWN_WORK_SECONDS, self._recorder.timeout)
            await self._recorder.unless_silent(patience, lambda: state.activity not in BUSY_STATES)
            return

        def unsettled() -> bool:
            return any(status not in FINAL_STATUSES for status in state.statuses.values())

        waiting_on_suite = turn.breakpoint.holding and turn.breakpoint.step.at != "permission"
        tool_runs = waiting_on_suite and turn.breakpoint.call is not None
        turn.breakpoint.release()
        if tool_runs:
            await connection.expect(lambda: not unsettled() or turn.answered, "the end of a running tool call")
            # The model has had the result, so the client's copy is due at once.
            await self._recorder.unless_silent(_RESULT_SECONDS, lambda: not unsettled())
        if state.activity not in (None, "idle"):
            await connection.expect(lambda: state.activity == "idle", "the end of the turn")
        elif state.activity is None and (waiting_on_suite or unsettled() or turn.breakpoint.step.at == "event"):
            # v1 has no word for the end of a turn whose prompt came on another connection.
            await self._recorder.unless_silent(_QUIET_SECONDS, lambda: turn.texts.answer.end in state.markers)
        turn.ended = True


async def _load(connection: AgentConnection, request: Request) -> Json | None:
    """The response to a load or a resume, once all that was sent ahead of it has come too."""
    if (response := await connection.call(request)) is not None and response.get("error") is None:
        await catch_up(connection, request[1]["sessionId"])
    return response


def mcp_server(port: int, name: str | None = None) -> McpServer:
    """The test tool's server, or another whose one tool has this name."""
    program, *arguments = script_command(tool.__file__, port)
    return McpServer(name or tool.SERVER, program, [*arguments, tool.RENAME, name] if name else arguments)


def _minute() -> int:
    return int(time.time() // 60)


def _unknown_id(known: Collection[str]) -> str:
    """An id shaped like the agent's own, so that it is refused for being unknown and not for being malformed."""
    model = next(iter(known), "00000000-0000-4000-8000-000000000000")
    unknown = model[:-8] + model[-8:].translate(_NEXT_CHARACTER)
    return unknown if len(model) >= 12 and unknown not in known else f"{unknown}404404"
