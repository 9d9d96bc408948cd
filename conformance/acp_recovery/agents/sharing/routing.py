"""Tells which scenario of a group a message belongs to, and notices an agent that mixes up their sessions."""

import re
from collections.abc import Iterable, Mapping
from typing import Protocol

from acp_recovery.model.exchange import ModelRequest, Refusal
from acp_recovery.model.script import Script
from acp_recovery.model.server import Outcome
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.scenario.markers import TURN_IN_MARKER
from acp_recovery.scenario.steps import SECOND_TRY

_TURN_IN_BYTES = re.compile(TURN_IN_MARKER.pattern.encode())


class HasScript(Protocol):
    script: Script


class Router[M: HasScript]:
    """Routes by markers and by session ids. What has neither belongs to the `current` scenario, whose steps run now.

    It stands in for the scenarios' scripts as the model's responder.
    """

    def __init__(self, turns: Mapping[M, range]) -> None:
        self._by_turn = {turn: member for member, own in turns.items() for turn in own}
        self._by_session: dict[str, M] = {}
        self.current = next(iter(turns))
        self.is_mixed = False

    def note_session(self, session: str) -> None:
        """Note a session of the current scenario."""
        self.is_mixed |= self._by_session.setdefault(session, self.current) is not self.current

    def receiver(self, session: object, message: bytes) -> M:
        """The scenario for a request or a notification of the agent."""
        member = self._by_session.get(str(session), self.current)
        self.is_mixed |= bool(self._owners(_TURN_IN_BYTES.findall(message)) - {member})
        return member

    def respond(self, dialect: str, request: ModelRequest, refusals: list[Refusal]) -> Outcome:
        return self._script_for("\n".join([part.text for part in request.parts])).respond(dialect, request, refusals)

    def stray(self, method: str, path: str) -> None:
        self.current.script.stray(method, path)

    async def run_tool(self, body: Json) -> Json:
        return await self._script_for(str(body.get("run"))).run_tool(body)

    def _script_for(self, text: str) -> Script:
        owners = self._owners(TURN_IN_MARKER.findall(text))
        self.is_mixed |= len(owners) > 1
        return (owners.pop() if len(owners) == 1 else self.current).script

    def _owners(self, turns: Iterable[str | bytes]) -> set[M]:
        return {member for turn in set(turns) if (member := self._by_turn.get(int(turn) % SECOND_TRY))}
