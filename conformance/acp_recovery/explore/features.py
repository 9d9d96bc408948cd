"""Finds out which features of scenarios apply to an agent."""

from acp_recovery.agents.applicability import obstacle
from acp_recovery.config.target import Target
from acp_recovery.history.events import AgentFacts
from acp_recovery.history.recorder import Abandon
from acp_recovery.run.plan import Plan
from acp_recovery.run.pool import WorkerPool
from acp_recovery.scenario.scope import FEATURES, Scope
from acp_recovery.scenario.steps import Scenario, Turn
from acp_recovery.scenario.traits import scenario_of

# Only a run shows whether the agent has settings, a command that compacts, an append-only store or a disk to fill.
_SHOWN_BY_RUNNING = ("configure", "compact", "tear", "disk-full")
_SAMPLES = {name: scenario_of([Turn(), Turn(), step]) for name, step in FEATURES.items()}


def obstacles(target: Target, facts: AgentFacts) -> dict[str, Abandon]:
    """The features that are known not to apply before anything runs."""
    found = {name: obstacle(sample, target, facts, fills_disk=True) for name, sample in _SAMPLES.items()}
    return {name: blocked for name, blocked in found.items() if blocked}


def applicable_features(pool: WorkerPool[Scenario], plan: Plan[Scenario], target: Target) -> tuple[Scope, list[str]]:
    """The scope of scenarios that the agent can run, and why any feature that applies had to be left out."""
    blocked = obstacles(target, plan.preflight.facts)
    without = set(blocked)
    doubtful = [name for name in _SHOWN_BY_RUNNING if name not in without]
    results = pool.threads.map(pool.run, [plan.job(_SAMPLES[name]) for name in doubtful])
    without |= {name for name, done in zip(doubtful, results, strict=True) if done.result.status == "skipped"}
    problems = (each.reason for each in blocked.values() if each.status == "inconclusive")
    return Scope(target.transport, target.protocol, frozenset(without)), list(dict.fromkeys(problems))
