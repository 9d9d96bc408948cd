"""Finds out which features of scenarios apply to an agent."""

from collections.abc import Sequence
from dataclasses import replace

from acp_recovery.agents.applicability import obstacle
from acp_recovery.config.target import Target
from acp_recovery.explore.stats import missed
from acp_recovery.history.events import AgentFacts
from acp_recovery.history.recorder import Abandon
from acp_recovery.run.plan import Plan
from acp_recovery.run.pool import WorkerPool
from acp_recovery.scenario.scope import FEATURES, Scope
from acp_recovery.scenario.steps import Action, Clear, DamageFiles, Scenario, Stop, Turn
from acp_recovery.scenario.traits import scenario_of

# Only a run shows whether the agent has settings, such a command, such files, a disk to fill, or the profile's tools.
_OF_PROFILE = ("subagent", "plan")
_OF_FILES = tuple(name for name, step in FEATURES.items() if isinstance(step, DamageFiles))
SHOWN_BY_RUNNING = ("configure", "compact", "tear", "disk-full", "clear", *_OF_FILES, *_OF_PROFILE)


def _sample(step: Action) -> Scenario:
    if isinstance(step, DamageFiles):
        # A second session shows whether a file is one session's own. With the stop, these samples share a checkpoint.
        return scenario_of([Turn(session="other"), Turn(), Turn(), Stop(), step])
    # Only the next turn shows whether the context was cleared.
    return scenario_of([Turn(), Turn(), step, *([Turn()] if isinstance(step, Clear) else [])])


_SAMPLES = {name: _sample(step) for name, step in FEATURES.items()}


def obstacles(target: Target, facts: AgentFacts) -> dict[str, Abandon]:
    """The features that are known not to apply before anything runs."""
    found = {name: obstacle(sample, target, facts, fills_disk=True) for name, sample in _SAMPLES.items()}
    return {name: blocked for name, blocked in found.items() if blocked}


def applicable_features(
    pool: WorkerPool[Scenario], plan: Plan[Scenario], target: Target, to_try: Sequence[str] = SHOWN_BY_RUNNING
) -> tuple[Scope, list[str]]:
    """The scope of scenarios that the agent can run, and why any feature that applies had to be left out."""
    blocked = obstacles(target, plan.preflight.facts)
    problems = [each.reason for each in blocked.values() if each.status == "inconclusive"]
    scope = Scope(target.transport, target.protocol, frozenset(blocked))
    doubtful = [name for name in to_try if scope.has(name)]
    runs = pool.threads.map(pool.run, [plan.job(_SAMPLES[name]) for name in doubtful])
    results = {name: done.result for name, done in zip(doubtful, runs, strict=True)}
    # A profile that names the wrong tool is the user's to mend, so it is reported.
    mistaken = {name: results[name].reason for name in _OF_PROFILE if name in results and missed(results[name])}
    skipped = {name for name, result in results.items() if result.status == "skipped"}
    scope = replace(scope, without=scope.without.union(skipped, mistaken))
    return scope, list(dict.fromkeys([*problems, *mistaken.values()]))
