"""What follows from a list of steps: its level, whether it is racy, and the few words that say what is in it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from acp_recovery.faults import transports_with
from acp_recovery.scenario import steps
from acp_recovery.scenario.steps import Action, Recover, Scenario, Stop, Turn

FEW_TURNS = 3

_OF_STEP: dict[type, str] = {
    steps.Open: "empty-session",
    steps.LoadUnknown: "unknown-id",
    steps.Configure: "settings",
    steps.Compact: "compact",
    steps.Retry: "retry",
    steps.Upgrade: "upgrade",
    steps.Damage: "damage",
    steps.Tear: "torn",
    steps.Cut: "torn",
    steps.Clear: "clear",
    steps.ListSessions: "list",
    steps.Close: "close",
    steps.Delete: "delete",
    steps.Fork: "fork",
}
_OF_FILES = {part: f"damaged-{part}" for part in get_args(steps.FilePart)}
_STOPS_ABRUPTLY = {"broken-turn", "broken-replay", "damage", "torn", "drop", "terminate", *_OF_FILES.values()}
# A trait can bring out whatever the one that it implies can. An abrupt stop can do what a kill between turns does.
_IMPLIES = {
    **dict.fromkeys(_STOPS_ABRUPTLY, "kill"),
    "emoji": "text",
    "huge-image": "attachment",
    "fork": "two-sessions",
}
_CRASHES = {"kill", "disk-full", "unloaded", "second-owner", "slow-reader", "retry"}


def scenario_of(actions: Sequence[Action], *, racy: bool | None = None) -> Scenario:
    """A scenario of these steps, with its level and flags. Raises ValueError if a step aims at a missing turn."""
    damaged = any(isinstance(action, steps.Damage | steps.DamageFiles | steps.Cut) for action in actions)
    traits = with_implied(traits_of(actions))
    return Scenario(
        level="damage" if damaged else "crash" if traits & _CRASHES else "restart",
        racy=any(map(is_racy, actions)) if racy is None else racy,
        needs_process=bool(traits & {"second-owner", "elsewhere", "moved", "compact", "clear"}),
        step=tuple(actions),
    )


def is_racy(action: Action) -> bool:
    """Whether the fault may land just as a tool starts, when timing decides whether the agent can know that it ran."""
    return isinstance(action, Turn) and (action.at == "tool-start" or (action.at == "event" and bool(action.tools)))


def count_turns(actions: Sequence[Action]) -> int:
    return sum(action.repeat for action in actions if isinstance(action, Turn))


def count_faults(actions: Sequence[Action]) -> int:
    """How many faults the steps have. A clean stop is not one."""
    return sum(
        isinstance(action, steps.StoreFault)
        + (getattr(action, "by", None) not in (None, "close"))
        + sum(getattr(action, flag, False) for flag in ("disk_full", "slow_reader", "second_owner"))
        + ("huge-image" in getattr(action, "attach", ()))
        + (getattr(action, "cwd", None) == "moved")
        for action in actions
    )


def traits_of(actions: Sequence[Action]) -> frozenset[str]:
    """What sets the steps apart from plain turns, tools that succeed and clean restarts."""
    traits = {trait for action in actions for trait in _traits(action)}
    if len({action.session for action in actions if hasattr(action, "session")}) > 1:
        traits.add("two-sessions")
    return frozenset(traits - _implied(traits))


def with_implied(traits: frozenset[str]) -> frozenset[str]:
    """The traits, and those that `traits_of` leaves out because one of these implies them."""
    return traits | _implied(traits)


def _implied(traits: Iterable[str]) -> set[str]:
    return {_IMPLIES[trait] for trait in traits if trait in _IMPLIES}


def _traits(action: Action) -> Iterator[str]:
    marks: dict[str, object] = {}
    if isinstance(action, Turn):
        marks = {
            "thought": action.thought,
            "text": action.prompt or action.answer or action.result or action.wide,
            "silent": action.silent,
            "large": action.largest,
            "long": action.repeat > FEW_TURNS,
            "attachment": action.attach,
            "failed-tool": any("fail" in calls for calls in action.tools),
            "parallel-tools": any(len(calls) > 1 for calls in action.tools),
            "unloaded": action.unloaded,
            "first-owner": action.first_owner,
            "disk-full": action.disk_full,
            "broken-turn": action.interruption,
            "emoji": action.emoji,
            "huge-image": "huge-image" in action.attach,
            "subagent": action.subagent,
            "plan": action.plan,
        }
    elif isinstance(action, Recover):
        marks = {
            "resume": not action.replay,
            "slow-reader": action.slow_reader,
            "elsewhere": action.elsewhere,
            "second-owner": action.second_owner,
            "broken-replay": action.by,
            "trailing-slash": action.cwd == "trailing-slash",
            "another-folder": action.cwd == "another",
            "moved": action.cwd == "moved",
            "other-server": action.other_server,
            "same-minute": action.same_minute,
            "measure": action.measure,
        }
    elif isinstance(action, steps.DamageFiles):
        yield _OF_FILES[action.of]
    elif not isinstance(action, Stop):
        yield _OF_STEP[type(action)]
    yield from (trait for trait, present in marks.items() if present)
    if (by := getattr(action, "by", None)) not in (None, "close"):
        yield "drop" if transports_with(by) else str(by)
