"""Which scenarios can be in a group, and which of their steps can be in a shared process."""

from collections.abc import Iterator
from dataclasses import dataclass

from acp_recovery.rules.levels import is_core
from acp_recovery.scenario import steps
from acp_recovery.scenario.traits import count_turns
from acp_recovery.subject import Job

# The turns of a whole group must have numbers below `steps.SECOND_TRY`.
_MOST_TURNS = 350
_MOST_TEXT_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Stage:
    """The actions of a scenario from a start of the agent to its end.

    A shared stage that `stops` ends with the close of its process, which is not among its actions. Any other has a
    process to itself, so a crash lands just as it does when the scenario runs alone.
    """

    actions: list[steps.Action]
    is_shared: bool
    stops: bool = False


def can_share(scenario: steps.Scenario) -> bool:
    actions = scenario.actions()
    if is_core(scenario.id) or scenario.racy or any(map(_needs_own_store, actions)):
        return False
    is_small = scenario.text_size <= _MOST_TEXT_BYTES and count_turns(actions) <= _MOST_TURNS
    return is_small and any(stage.is_shared and stage.actions for stage in stages_of(scenario))


def own_turns(job: Job[steps.Scenario]) -> range:
    """The numbers of the turns that may be this job's, in a store that it has to itself or shares."""
    first = job.header.first_turn
    return range(first, first + count_turns(job.scenario.actions())) if job.header.is_shared else steps.ALL_TURNS


def stages_of(scenario: steps.Scenario) -> Iterator[Stage]:
    actions: list[steps.Action] = []
    for action in scenario.actions():
        if action == steps.Stop() and not any(map(_needs_own_process, actions)):
            yield Stage(actions, is_shared=True, stops=True)
        elif action == steps.Stop() or _ends_abruptly(action):
            yield Stage([*actions, action], is_shared=False)
        else:
            actions.append(action)
            continue
        actions = []
    if actions:
        yield Stage(actions, is_shared=not any(map(_needs_own_process, actions)))


def _needs_own_store(action: steps.Action) -> bool:
    """Whether it depends on when a write lands or on the clock, or changes something that all sessions have."""
    match action:
        case steps.Turn():
            return action.disk_full or action.at == "event"
        case steps.Recover():
            return bool(action.cwd or action.same_minute or action.measure)
        case steps.DamageFiles():
            return action.of == "metadata"
    return isinstance(action, steps.Tear | steps.Cut | steps.Configure | steps.Retry | steps.Upgrade)


def _needs_own_process(action: steps.Action) -> bool:
    if isinstance(action, steps.Recover):
        return action.elsewhere or action.second_owner or action.other_server
    return isinstance(action, steps.Turn) and action.first_owner


def _ends_abruptly(action: steps.Action) -> bool:
    if isinstance(action, steps.Turn):
        return action.interruption is not None
    return isinstance(action, steps.Stop | steps.StoreFault) or (isinstance(action, steps.Recover) and bool(action.by))
