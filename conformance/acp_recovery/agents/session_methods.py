"""The methods on sessions that an agent need not claim: list, close, delete and fork."""

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.sessions import Sessions
from acp_recovery.agents.streams import catch_up
from acp_recovery.history.recorder import Abandon
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.requests import Request
from acp_recovery.scenario import steps

_MOST_PAGES = 50


def method_of(step: steps.SessionMethod) -> str:
    return str(step.__struct_config__.tag)


class SessionMethods:
    def __init__(self, controller: AgentController, sessions: Sessions) -> None:
        self._controller, self._sessions, self._requests = controller, sessions, controller.requests

    async def perform(self, step: steps.SessionMethod) -> None:
        if method_of(step) not in self._controller.launch.facts.capabilities.methods:
            return
        match step:
            case steps.ListSessions():
                await self._list()
            case steps.Close():
                connection, session = await self._sessions.attach(step.session)
                if (await self._call(connection, self._requests.close(session))).get("error") is None:
                    del connection.attached[session]
            case steps.Delete() if step.session in self._sessions.ids:
                connection = await self._controller.connection()
                await self._call(connection, self._requests.delete(self._sessions.ids[step.session]))
            case steps.Fork():
                await self._fork(step)

    async def _list(self) -> None:
        connection, cursor = await self._controller.connection(), None
        for _ in range(_MOST_PAGES):
            page = await self._call(connection, self._requests.list_sessions(self._sessions.cwd, cursor))
            if not (cursor := dig(page, "result", "nextCursor")):
                return

    async def _fork(self, step: steps.Fork) -> None:
        """If the agent makes no fork, later steps get a new session in its place."""
        connection, parent = await self._sessions.attach(step.session)
        request = self._requests.fork(parent, self._sessions.cwd, self._sessions.servers(connection))
        result = (await self._call(connection, request)).get("result")
        if isinstance(session := dig(result, "sessionId"), str) and session != parent:
            self._sessions.ids[step.into] = session
            self._sessions.note(connection, session, result)
            await catch_up(connection, session)

    async def _call(self, connection: AgentConnection, request: Request) -> Json:
        if (response := await connection.call(request)) is None:
            raise Abandon(await self._controller.why_unanswered(connection, request[0]))
        return response
