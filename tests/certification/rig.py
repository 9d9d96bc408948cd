"""Running scenarios, and what is asserted of every agent that recovers."""

import sys
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest

from acp_recovery.agents.applicability import needs_store
from acp_recovery.history.agent_view import AgentView
from acp_recovery.scenario.catalogue import catalogue
from agents.rig import Rig
from variants.styles.agents import HABITS, STORES, combined

SCENARIOS = {scenario.id: scenario for scenario in catalogue()}
EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples/sdk_agent.py")]
LISTEN = {"stdio": [], "ws": ["--listen", "${port}"], "http": ["--listen", "${port}"]}
ONLY_OVER = {"stdio": ("drop-stdin", "drop-stdout", "drop-mid-request"), "ws": ("ws-",), "http": ("http-",)}


@contextmanager
def scenario_runner(words):
    """A function from scenarios to their results and histories, for the agent that `words` name. It has one worker."""

    def run(names):
        scenarios = [SCENARIOS[name] for name in names]
        preflight = rig.preflight(test_store=any(needs_store(each.actions()) for each in scenarios))
        assert not preflight.problem
        return [
            (rig.run(scenario, preflight.facts, timeout=rig.subject.timeout), rig.history) for scenario in scenarios
        ]

    with Rig(*words) as rig:
        yield run


def combination(seed):
    """A correct agent with any one store, and about half of the habits."""
    random = Random(seed)
    return combined("+".join([random.choice(list(STORES)), *(name for name in HABITS if random.random() < 0.5)]))


def reference_options(transport, protocol):
    """The reference is its own previous release, so that `upgrade` runs too."""
    previous = " ".join(["acp-recovery", "agent", *LISTEN[transport]])
    return ["--transport", transport, "--protocol", str(protocol), "--previous", previous]


def applicable(transport, protocol):
    """The scenarios that have no excuse to be skipped by an agent that can do everything, and keeps no metadata."""
    other_transport = [start for name, starts in ONLY_OVER.items() if name != transport for start in starts]
    needs_v2 = {"retry-prompt-after-drop", "http-lose-202"} if protocol == 1 else set()
    return [name for name in SCENARIOS if not name.startswith((*other_transport, "metadata-")) and name not in needs_v2]


def skip_if_no_disk_can_be_filled(result):
    if result.needs_machine:
        pytest.skip(result.reason)


def assert_recovered(result, history):
    """Read from the history itself, so that it holds whatever the rules say."""
    assert (result.status, result.findings) == ("passed", []), result.reason
    view = AgentView(history)
    recoveries = [r for r in view.recoveries if r.known and not (r.interrupted or r.contested)]
    lost = {fault.session for _, fault in view.file_faults if fault.of == "transcript"}
    assert recoveries
    for recovery in recoveries:
        assert recovery.succeeded == (recovery.session not in lost)
        assert {call.status for call in recovery.replay.calls.values()} <= {"completed", "failed"}


def assert_certified(ran, expected):
    """A whole run passed the `expected` scenarios, with no warning. Only a full disk depends on the machine."""
    results = ran.report["results"]
    assert [(result["scenario"], result["findings"]) for result in results if result["findings"]] == []
    passed = {result["scenario"] for result in results if result["status"] == "passed"}
    assert passed | {"disk-full", "disk-full-then-restart"} == set(expected)
    assert (ran.status, ran.report["verdict"], ran.report["certified_level"]) == (0, "passed", "damage")
