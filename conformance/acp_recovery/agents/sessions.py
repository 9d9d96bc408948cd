"""Creating and recovering sessions, and choosing their settings."""

import asyncio
import re
import string
from collections.abc import Collection

from acp_recovery.agents.connection import Connection, command_names
from acp_recovery.agents.controller import Stage
from acp_recovery.history.events import DID_NOT_LAND, Fault
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.model import tool
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import McpServer, Request
from acp_recovery.protocol.settings import MODE, Setting, offered_settings
from acp_recovery.protocol.updates import FINAL_STATUSES
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import Recover

_STALL_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_NOTICING_SECONDS = 5.0
_ALPHABETS = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:])
_NEXT_CHARACTER = str.maketrans("".join(_ALPHABETS), "".join(letters[1:] + letters[0] for letters in _ALPHABETS))


class SessionLost(Abandon):
    def __init__(self) -> None:
        super().__init__("The session did not come back, so the rest of the scenario was not run.")


class Sessions:
    """`ids` has the id of each session by its name in the scenario. Those in `used` have a finished turn."""

    def __init__(self, stage: Stage, recorder: Recorder, script: Script, cwd: str, tool_port: int | None) -> None:
        self.ids: dict[str, str] = {}
        self.used: set[str] = set()
        self._stage, self._recorder, self._script, self._cwd = stage, recorder, script, cwd
        self._tool_port = tool_port

    async def attach(self, name: str) -> tuple[Connection, str]:
        """A connection that has the session, which is created or recovered if need be."""
        connection = await self._stage.connection()
        if name in self.ids and self.ids[name] not in connection.attached:
            await self.recover(Recover(session=name))
            connection = await self._stage.connection()
        if name not in self.ids:
            request = self._stage.requests.new_session(self._cwd, self._servers(connection))
            result = await self._stage.result_of(connection, request)
            if not isinstance(result.get("sessionId"), str):
                raise Abandon("The response to session/new has no sessionId.")
            self.ids[name] = result["sessionId"]
            self._note(connection, self.ids[name], result)
        return connection, self.ids[name]

    async def recover(self, step: Recover) -> None:
        if step.session not in self.ids:
            return
        stage, session = self._stage, self.ids[step.session]
        if step.second_owner:
            await self.attach(step.session)
        connection = await (stage.add_seat if step.second_owner else stage.connection)(elsewhere=step.elsewhere)
        request = self._restore(connection, session, step.replay)
        if step.by is not None or step.slow_reader:
            response = await self._disturbed(connection, request, step)
            if connection.ending:
                return
        else:
            response = await self._patiently(connection, request)
        if response is not None and response.get("error") is None:
            self._note(connection, session, response.get("result"))
            await self._let_work_end(connection, session)
        elif response is not None and step.second_owner:
            await stage.remove_seat()
        elif response is None or session not in connection.attached:
            if step.session in self.used:
                raise SessionLost
            del self.ids[step.session]

    async def load_unknown(self) -> None:
        connection = await self._stage.connection()
        request = self._restore(connection, _unknown_id(self.ids.values()), replay=True)
        if await connection.call(request) is None:
            raise Abandon(await self._stage.why_unanswered(connection, request[0]))

    async def configure(self, name: str) -> None:
        connection, session = await self.attach(name)
        requests, chosen = self._stage.requests, False
        for setting in offered_settings(connection.attached[session]):
            if others := _safe_alternatives(setting):
                is_mode = setting.name == MODE
                request = (
                    requests.set_mode(session, others[0])
                    if is_mode
                    else requests.set_option(session, setting.name, others[0])
                )
                response = await connection.call(request)
                chosen |= response is not None and response.get("error") is None
        if not chosen:
            raise Abandon("The agent offers no mode or config option that can be changed.", "skipped")

    def _note(self, connection: Connection, session: str, result: object) -> None:
        connection.attached[session] = result
        connection.sessions[session].commands |= command_names(result)

    def _servers(self, connection: Connection) -> list[McpServer]:
        if self._tool_port is None or not connection.capabilities.stdio_mcp:
            return []
        program, *arguments = tool.command(self._tool_port)
        return [McpServer(tool.SERVER, program, arguments)]

    def _restore(self, connection: Connection, session: str, replay: bool) -> Request:
        can = connection.capabilities
        if not (can.load or can.resume):
            raise Abandon("The agent claims neither session/load nor session/resume.")
        replay = (replay and can.load) or not can.resume
        return self._stage.requests.restore(session, self._cwd, self._servers(connection), replay=replay)

    async def _patiently(self, connection: Connection, request: Request) -> Json | None:
        """A server may refuse a session until it has noticed that the old connection is gone."""
        drops = [e.kind for e in self._recorder.events if isinstance(e, Fault)][-1:]
        patience = 0.0
        if self._stage.seats[-1].dialer and drops and drops[0].startswith(("ws-", "drop")) and not connection.attached:
            patience = self._recorder.timeout if drops == ["ws-half-open"] else _NOTICING_SECONDS
        pause = 0.05
        while (response := await connection.call(request)) is not None and response.get("error") and patience > 0:
            await asyncio.sleep(pause)
            patience, pause = patience - pause, min(pause * 2, 4.0)
        return response

    async def _disturbed(self, connection: Connection, request: Request, step: Recover) -> Json | None:
        """Stop reading when the replay begins. Then land the fault, or after a while read on."""
        wire = connection.wire
        connection.on_history = wire.pause
        request_id = connection.ask(request)
        await connection.expect(lambda: wire.paused or request_id in connection.responses, request[0])
        connection.on_history = None
        if not wire.paused:
            response = connection.responses.get(request_id)
            if response is not None and response.get("error") is None:
                self._recorder.missed = f"{DID_NOT_LAND}: no history came before the response."
            return response
        if step.by is not None:
            await self._stage.strike(step.by)
            return None
        self._recorder.add(Fault, kind="slow-reader")
        await asyncio.sleep(_STALL_SECONDS)
        wire.resume()
        return await connection.response_to(request_id, request[0])

    async def _let_work_end(self, connection: Connection, session: str) -> None:
        """After a dropped connection the agent may still be in its turn. Let it go on, and wait for the end."""
        turn, view = self._script.turn, connection.sessions[session]
        if turn is None or turn.session != session or turn.ended:
            return

        def unsettled() -> bool:
            return any(status not in FINAL_STATUSES for status in view.statuses.values())

        last_marker = Label("answer", turn.texts.number, turn.texts.last_reply).end
        waiting_on_suite = turn.trap.holding and turn.trap.step.at != "permission"
        tool_runs = waiting_on_suite and turn.trap.call is not None
        turn.trap.release()
        if tool_runs:
            await connection.expect(lambda: not unsettled() or turn.answered, "the end of a running tool call")
            # The model has had the result, so the client's copy is due at once.
            await self._recorder.unless_silent(_NOTICING_SECONDS, lambda: not unsettled())
        if view.state not in (None, "idle"):
            await connection.expect(lambda: view.state == "idle", "the end of the turn")
        elif view.state is None and (waiting_on_suite or unsettled() or turn.trap.step.at == "event"):
            # v1 has no word for the end of a turn whose prompt came on another connection.
            await self._recorder.unless_silent(_QUIET_SECONDS, lambda: last_marker in view.markers)
        turn.ended = True


def _safe_alternatives(setting: Setting) -> list[str]:
    """A mode that only plans would take the tool away, and another provider's model is not the scripted one."""
    provider = re.match(r"[^/:]*[/:]|", setting.current)
    prefix = provider[0] if provider else ""
    others = (value for value in setting.values if value != setting.current and value.startswith(prefix))
    return [value for value in others if "plan" not in value.lower()]


def _unknown_id(known: Collection[str]) -> str:
    """Shaped like the agent's own ids, so that it is refused for being unknown and not for being malformed."""
    model = next(iter(known), "00000000-0000-4000-8000-000000000000")
    unknown = model[:-8] + model[-8:].translate(_NEXT_CHARACTER)
    return unknown if len(model) >= 12 and unknown not in known else f"{unknown}404404"
