"""What an agent rule is given."""

from dataclasses import dataclass
from functools import cached_property

from acp_recovery.history.agent_view import Story
from acp_recovery.history.episodes import Recovery, Turn
from acp_recovery.history.events import Header, ModelAsked
from acp_recovery.history.expected import Debt
from acp_recovery.protocol.schema import Schema
from acp_recovery.rules.rule import Rulebook

LOADING = 'v1 Session Setup, "Loading a Session"'
RESUMING = 'v2 Session Setup, "Resuming Sessions"'


@dataclass
class Case:
    story: Story
    schema: Schema

    @cached_property
    def debts(self) -> list[Debt]:
        """One for each recovery of a real session that was left to run to its end."""
        return [Debt(self.story, r) for r in self.story.recoveries if r.known and not (r.interrupted or r.superseded)]

    @cached_property
    def replays(self) -> list[Debt]:
        """Those that succeeded with a replay. When a load fails, the rules that need a replay have nothing to say."""
        return [d for d in self.debts if d.recovery.succeeded and d.recovery.replays and not d.recovery.overtaken]

    @cached_property
    def contexts(self) -> list[tuple[Debt, int, ModelAsked]]:
        """The first request to the model after each recovery, with the index of its event."""
        firsts = ((debt, next_turn(debt.recovery)) for debt in self.debts)
        return [(debt, *turn.main_requests[0]) for debt, turn in firsts if turn and turn.main_requests]


def next_turn(recovery: Recovery) -> Turn | None:
    return next((turn for turn in recovery.turns if turn.number and not turn.repeats), None)


def unbroken_v1(header: Header) -> bool:
    """at level restart in v1: ACP says nothing of crashes or damage, and v2 asks only for what was retained."""
    return header.level == "restart" and header.protocol == 1


def in_v2(header: Header) -> bool:
    """in v2."""
    return header.protocol > 1


AGENT_RULES: Rulebook[Case] = Rulebook()
rule = AGENT_RULES.rule
