"""Running scenarios, and what is asserted of every agent that recovers."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from acp_recovery.agents.applicability import needs_store
from acp_recovery.agents.facts import make_contact
from acp_recovery.cli.options import DEFAULT_TIMEOUT, Parser, add_run_options
from acp_recovery.config.resolve import target_of
from acp_recovery.history.agent_view import Story
from acp_recovery.history.file import parse_history
from acp_recovery.run.plan import shared_folder
from acp_recovery.run.worker import Lab
from acp_recovery.scenario.catalogue import catalogue
from acp_recovery.subject import job_for, setup_for

SCENARIOS = {scenario.id: scenario for scenario in catalogue()}
EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples/sdk_agent.py")]
LISTEN = {"stdio": [], "ws": ["--listen", "${port}"]}


@contextmanager
def examiner(words):
    """A function from scenarios to their results and histories, for the agent that `words` name. It has one lab."""
    parser = Parser()
    add_run_options(parser)
    target = target_of(parser.read(words), print)

    def examine(scenarios):
        damages = any(needs_store(SCENARIOS[name].actions()) for name in scenarios)
        contact = make_contact(lab, target, shared, timeout=DEFAULT_TIMEOUT, test_store=damages)
        assert not contact.problem
        outcomes = (lab.run(job_for(SCENARIOS[name], target, contact.facts)) for name in scenarios)
        return [(outcome.result, parse_history(outcome.history)) for outcome in outcomes]

    with shared_folder() as shared, Lab(setup_for(target, shared, network=False)) as lab:
        yield examine


def reference_options(transport, protocol):
    """The reference is its own previous release, so that `upgrade` runs too."""
    previous = " ".join(["acp-recovery", "agent", *LISTEN[transport]])
    return ["--transport", transport, "--protocol", str(protocol), "--previous", previous]


def applicable(transport, protocol):
    """The scenarios that have no excuse to be skipped by an agent that can do everything."""
    other_transport = ("drop-stdin", "drop-stdout", "drop-mid-request") if transport == "ws" else ("ws-",)
    needs_v2 = {"retry-prompt-after-drop"} if protocol == 1 else set()
    return [name for name in SCENARIOS if not name.startswith(other_transport) and name not in needs_v2]


def skip_if_no_disk_can_be_filled(result):
    if result.status == "skipped" and "mount namespace" in result.reason:
        pytest.skip(result.reason)


def assert_recovered(result, history):
    """Read from the history itself, so that it holds whatever the rules say."""
    assert (result.status, result.findings) == ("passed", []), result.reason
    recoveries = [r for r in Story.of(history).recoveries if r.known and not (r.interrupted or r.contested)]
    assert recoveries
    for recovery in recoveries:
        assert recovery.succeeded
        assert {call.status for call in recovery.replay.calls.values()} <= {"completed", "failed"}


def assert_certified(ran, expected):
    """A whole run passed the `expected` scenarios, with no warning. Only a full disk depends on the machine."""
    results = ran.report["results"]
    assert [(result["scenario"], result["findings"]) for result in results if result["findings"]] == []
    passed = {result["scenario"] for result in results if result["status"] == "passed"}
    assert passed | {"disk-full"} == set(expected)
    assert (ran.status, ran.report["verdict"], ran.report["certified_level"]) == (0, "passed", "damage")
