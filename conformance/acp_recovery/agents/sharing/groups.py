"""Sorts scenarios into groups, and gives each group its witnesses."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from msgspec import structs

from acp_recovery.agents.sharing.stages import can_share, stages_of
from acp_recovery.rules.levels import PLAIN_RESTART
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import catalogue
from acp_recovery.scenario.traits import count_turns
from acp_recovery.subject import Group, Job

# Each scenario's turns are numbered from a multiple of this, plus one, so that its markers are its own.
TURN_BLOCK = 100
# A smaller group saves fewer starts than its witness costs.
FEWEST = 4
# A group runs one scenario at a time, and may have to run again as a whole.
_MOST = 20
# A control plays a few turns more than its scenario.
_SPARE_TURNS = 20

type AgentJob = Job[steps.Scenario]


def groups_of(
    jobs: Sequence[AgentJob], applies: Callable[[AgentJob], bool], cost: Callable[[steps.Scenario], float]
) -> Iterator[Group[steps.Scenario]]:
    """The groups for these jobs. They do not depend on the number of workers, so a run can be repeated."""
    alike: dict[str, list[AgentJob]] = defaultdict(list)
    for job in jobs:
        if can_share(job.scenario) and applies(job):
            alike[witness_for(job.scenario)].append(job)
    alike = {name: members for name, members in alike.items() if len(members) >= FEWEST}
    known = {scenario.id: scenario for scenario in catalogue()} if alike else {}
    for name, members in alike.items():
        witness, last = (_job_for(known[each], members[0]) for each in (name, PLAIN_RESTART))
        if applies(witness) and applies(last):
            # The first witness meets what an earlier scenario and later ones can hide. The last, what any has broken.
            for first, *others in _balanced(members, cost):
                yield Group(_numbered([first, witness, *others, last]), [witness, last])


def witness_for(scenario: steps.Scenario) -> str:
    """The scenario that earns a level and is most like this one."""
    if any(isinstance(action, steps.StoreFault) for action in scenario.actions()):
        return "body-truncated"
    return PLAIN_RESTART if next(stages_of(scenario)).is_shared else "kill-during-tool"


def _job_for(scenario: steps.Scenario, like: AgentJob) -> AgentJob:
    header = structs.replace(like.header, scenario=scenario.id, title=scenario.title, level=scenario.level)
    return replace(like, header=header, scenario=scenario)


def _balanced(jobs: Sequence[AgentJob], cost: Callable[[steps.Scenario], float]) -> list[list[AgentJob]]:
    """The fewest parts that are small enough, each with about the same cost."""
    parts: list[list[AgentJob]] = [[] for _ in range(math.ceil(len(jobs) / _MOST))]
    for job in sorted(jobs, key=lambda job: (-cost(job.scenario), job.header.scenario)):
        open_parts = (part for part in parts if len(part) < _MOST)
        min(open_parts, key=lambda part: sum(cost(each.scenario) for each in part)).append(job)
    # The largest go last, so that the others meet a small store.
    return [part[::-1] for part in parts]


def _numbered(jobs: Sequence[AgentJob]) -> list[AgentJob]:
    blocks = (math.ceil((count_turns(job.scenario.actions()) + _SPARE_TURNS) / TURN_BLOCK) for job in jobs)
    return [
        replace(job, header=structs.replace(job.header, first_turn=block * TURN_BLOCK + 1))
        for job, block in zip(jobs, accumulate(blocks, initial=1), strict=False)
    ]
