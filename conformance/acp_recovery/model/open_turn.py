"""How far the model has got in a turn."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from acp_recovery.model.breakpoint import Breakpoint
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.exchange import ModelRequest, ToolCall
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.texts import TurnTexts

_MOST_TIMES_ASKED = 3


@dataclass
class OpenTurn:
    """The turn being played. A `brief` one's requests are recorded without text, or a history would grow as n².

    With `without_tools` the model calls none. `own_calls` counts its calls of the agent's own tools.
    """

    texts: TurnTexts
    session: str
    breakpoint: Breakpoint
    brief: bool = False
    without_tools: bool = False
    ended: bool = False
    prompt_seen: bool = False
    calls: int = 0
    own_calls: int = 0
    approvals: int = 0
    runs: int = 0
    answered: bool = False
    errors: int = 0
    served: Counter[int] = field(default_factory=Counter)
    subagent_ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_waiting_call(self) -> bool:
        """Whether the model has made a call that has neither been allowed nor begun to run."""
        return self.calls + self.own_calls > max(self.approvals, self.runs)

    def next_reply(self, request: ModelRequest) -> int:
        """The reply that follows the calls which the request holds."""
        made = request.tool_text

        def was_made(call: Label) -> bool:
            return any(sign in made for sign in (call.begin, _call_id(call, ""), call._replace(kind="result").begin))

        done = [reply for reply, calls in enumerate(self.texts.calls()) if any(was_made(call.label) for call in calls)]
        reply = max(done, default=-1) + 1
        return reply if self.served[reply] < _MOST_TIMES_ASKED else self.texts.last_reply

    def serve_calls(self, reply: int, request: ModelRequest, route: ToolRoute) -> list[ToolCall]:
        """The calls of this reply, under ids that are new each time."""
        offered, attempt = route.find(request.tools), self.served[reply]
        if offered is None or reply == self.texts.last_reply:
            return []
        self.served[reply] += 1
        calls = self.texts.calls()[reply]
        return [
            ToolCall(_call_id(each.label, attempt), offered, route.arguments(offered, each.argument)) for each in calls
        ]


def _call_id(call: Label, attempt: object) -> str:
    return f"call_t{call.turn}p{call.part}a{attempt}"
