"""The agent's own commands that compact or clear the context."""

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.sessions import Sessions
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Abandon
from acp_recovery.protocol.requests import text_block
from acp_recovery.scenario.markers import labels_in
from acp_recovery.scenario.steps import CLEAR_COMMANDS
from acp_recovery.text import excerpt

_COMPACT_COMMANDS = ("compact", "compress", "summarize", "summarise", "condense")
_NO_CLEAR = "The agent offers no command that clears the context."


class Commands:
    def __init__(self, controller: AgentController, sessions: Sessions) -> None:
        self._controller, self._sessions, self._recorder = controller, sessions, controller.recorder
        self._unproven: dict[str, int] = {}  # by session: where a command began that may have cleared nothing

    async def compact(self, name: str) -> None:
        connection, session = await self._sessions.attach(name)
        command = next((name for name in _COMPACT_COMMANDS if name in connection.sessions[session].commands), None)
        if command is None:
            raise Abandon("The agent offers no command that compacts the context.", "skipped")
        first = len(self._recorder.events)
        if failure := await self._run(connection, session, command):
            raise Abandon(f"{ev.DID_NOT_LAND}: {failure}")
        if self._controller.launch.target.model == "scripted" and not self._requests_since(first):
            self._recorder.add(ev.Remark, text=f"The agent's /{command} asked the model for no summary.")

    async def clear(self, name: str) -> None:
        """Run the command that the agent lists. If it lists none, try the usual one, which users type all the same."""
        connection, session = await self._sessions.attach(name)
        listed = next((name for name in CLEAR_COMMANDS if name in connection.sessions[session].commands), None)
        self._unproven[name] = len(self._recorder.events)
        if failure := await self._run(connection, session, listed or CLEAR_COMMANDS[0]):
            raise Abandon(f"{ev.DID_NOT_LAND}: {failure}") if listed else Abandon(_NO_CLEAR, "skipped")
        self._sessions.used.discard(name)

    def check_cleared(self, name: str) -> None:
        """After a turn: skip the scenario if the model still got answers from before the session's last clear."""
        if (first := self._unproven.pop(name, None)) is not None:
            earlier = {event.turn for event in self._recorder.events[:first] if isinstance(event, ev.TurnBegan)}
            parts = (part for each in self._requests_since(first) if each.reply is not None for part in each.parts)
            if any(label.turn in earlier for part in parts if part.kind == "answer" for label in labels_in(part.text)):
                raise Abandon(_NO_CLEAR, "skipped")

    async def _run(self, connection: AgentConnection, session: str, command: str) -> str:
        """Returns how the command failed, if it did."""
        self._controller.script.end_turn()
        end = connection.prompt(self._controller.requests.prompt(session, [text_block(f"/{command}")]))
        if not await connection.expect(lambda: end.over, f"/{command}"):
            raise Abandon(await self._controller.why_unanswered(connection, f"/{command}"))
        return "" if end.normal else f"/{command} {excerpt(end.describe(), keep_lines=True)}"

    def _requests_since(self, first: int) -> list[ev.ModelAsked]:
        return [event for event in self._recorder.events[first:] if isinstance(event, ev.ModelAsked)]
