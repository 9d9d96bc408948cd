"""Finds out which features of scenarios apply to an agent."""

from acp_recovery.agents.applicability import obstacle
from acp_recovery.config.target import Target
from acp_recovery.history.events import Abandoned, Facts
from acp_recovery.run.pool import Crew
from acp_recovery.scenario.scope import FEATURES, Scope
from acp_recovery.scenario.steps import Turn
from acp_recovery.scenario.traits import scenario_of

# Only a run shows whether the agent has settings, a command that compacts, an append-only store or a disk to fill.
_SHOWN_BY_RUNNING = ("configure", "compact", "tear", "disk-full")
_SAMPLES = {name: scenario_of([Turn(), Turn(), step]) for name, step in FEATURES.items()}


def obstacles(target: Target, facts: Facts) -> dict[str, Abandoned]:
    """The features that are known to be out of reach before anything runs."""
    found = {name: obstacle(sample, target, facts, own_disk=True) for name, sample in _SAMPLES.items()}
    return {name: blocked for name, blocked in found.items() if blocked}


def reach(crew: Crew, target: Target, facts: Facts) -> tuple[Scope, list[str]]:
    """The scope, and why features that do apply could not be included."""
    blocked = obstacles(target, facts)
    without = set(blocked)
    doubtful = [name for name in _SHOWN_BY_RUNNING if name not in without]
    outcomes = crew.examine_all([_SAMPLES[name] for name in doubtful])
    without |= {name for name, outcome in zip(doubtful, outcomes, strict=True) if outcome.result.status == "skipped"}
    problems = (each.reason for each in blocked.values() if each.status == "inconclusive")
    return Scope(target.transport, target.protocol, frozenset(without)), list(dict.fromkeys(problems))
