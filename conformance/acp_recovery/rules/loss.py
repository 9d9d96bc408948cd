"""Which part of a conversation was lost. The same part, after the same fault, is one defect."""

from collections.abc import Sequence
from dataclasses import dataclass

from acp_recovery.history.expected import Expected
from acp_recovery.scenario.markers import Label

EVERYTHING = "all"
_SIDES = {"user": "prompts", "answer": "answers", "call": "tools", "result": "tools"}


@dataclass(frozen=True)
class Loss:
    """The messages that are `missing` at a recovery, of those that are `owed` in this order."""

    expected: Expected
    missing: Sequence[Label]
    owed: Sequence[Label]

    @property
    def part(self) -> str:
        """A name for the part, which is the same in conversations of any length."""
        missing, turns = set(self.missing), {label.turn for label in self.missing}
        if len(missing) == len(self.owed) and len(turns) > 1:
            return EVERYTHING
        if turns <= {turn.number for turn in self.expected.turns if turn.large}:
            return "large"
        if len(sides := {_SIDES.get(label.kind, label.kind) for label in missing}) == 1:
            return sides.pop()
        if missing.issuperset(self.owed[-len(missing) :]):
            return "end"
        return "start" if missing.issuperset(self.owed[: len(missing)]) else "middle"
