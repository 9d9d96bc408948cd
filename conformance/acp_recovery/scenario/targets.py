"""What a list of steps leaves for a later step to aim at."""

from collections.abc import Sequence

from acp_recovery.scenario import steps
from acp_recovery.scenario.steps import Action, Turn


def live_sessions(actions: Sequence[Action]) -> list[str]:
    """The sessions that the steps make and do not delete, in the order in which they are made."""
    named = (action.into if isinstance(action, steps.Fork) else getattr(action, "session", "") for action in actions)
    deleted = {action.session for action in actions if isinstance(action, steps.Delete)}
    return [name for name in dict.fromkeys(named) if name and name not in deleted]


def intact_turns(actions: Sequence[Action], session: str | None = None) -> dict[int, Turn]:
    """The turns that ran to their end and must still be whole in the store, by number."""
    intact: dict[int, Turn] = {}
    played = 0
    for action in actions:
        if isinstance(action, Turn):
            numbers = range(played + 1, (played := played + action.repeat) + 1)
            intact |= dict.fromkeys(() if action.may_fail else numbers, action)
        else:
            lost = _lost_by(action, intact)
            intact = {number: turn for number, turn in intact.items() if number not in lost}
    return {number: turn for number, turn in intact.items() if session in (None, turn.session)}


def _lost_by(action: Action, intact: dict[int, Turn]) -> set[int]:
    match action:
        case steps.Damage(of="every-message") | steps.Cut():
            return set(intact)
        case steps.Damage():
            return {action.turn}
        case steps.Tear():
            return set({turn.session: number for number, turn in intact.items()}.values())
        case steps.Clear() | steps.Delete() | steps.DamageFiles(of="transcript" | "header"):
            return {number for number, turn in intact.items() if turn.session == action.session}
    return set()
