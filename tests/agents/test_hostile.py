"""Whatever an agent does, a scenario ends with a true finding or as inconclusive."""

import os

import pytest

from acp_recovery.history import events as ev
from acp_recovery.history.recorder import MOST_HANGS
from acp_recovery.isolation.process import KEPT_STDERR_BYTES
from acp_recovery.run.hangs import Hangs
from acp_recovery.scenario import steps
from agents.rig import SHORT, broken, noted, processes_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("act", "phrase"),
    [
        ("send_invalid_utf8", "not UTF-8"),
        ("send_deep_json", "nested more than 100 levels deep"),
        ("answer_no_request", "a response to no open request (id 999)"),
    ],
)
def test_a_line_that_is_no_message_is_the_only_finding(agent, act, phrase):
    findings = broken(agent(f"session/load:{act}").run())
    assert list(findings) == ["wire-valid"]
    assert phrase in findings["wire-valid"]


def test_an_endless_line_ends_the_connection(agent):
    assert "more than 64 MiB" in broken(agent("session/load:send_an_endless_line").run())["wire-valid"]


def test_params_of_any_shape_crash_nothing(agent):
    result = agent("session/load:send_odd_shapes").run()
    assert (result.status, result.reason) == ("passed", "")


@pytest.mark.parametrize(
    ("act", "phrase"),
    [
        ("flood_with_garbage", "200,000 events or 256 MiB"),
        ("flood_with_updates", "200,000 events or 256 MiB"),
        ("flood_with_requests", "200,000 events or 256 MiB"),
        ("flood_the_model", "200,000 events or 256 MiB"),
        pytest.param(
            "fill_the_disk",
            "1024 MiB of files",
            marks=pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs posix_fallocate"),
        ),
    ],
)
def test_a_flood_is_inconclusive_and_stays_out_of_the_history(agent, act, phrase):
    rig = agent(f"session/load:{act}")
    result = rig.run()
    assert (result.status, result.findings) == ("inconclusive", [])
    assert phrase in result.reason
    assert len(rig.history.events) < 50


def test_a_flood_of_stderr_changes_no_verdict(agent):
    rig = agent("session/load:flood_stderr")
    assert rig.run().status == "passed"
    assert 0 < sum(len(event.text) for event in rig.history.events if isinstance(event, ev.Stderr)) <= KEPT_STDERR_BYTES


def test_an_agent_that_never_stops_asking_the_model_is_not_waited_for_without_end(agent):
    preflight = agent("session/prompt:pester_the_model").preflight(timeout=1)
    assert "did not get through a first conversation" in preflight.problem


def test_an_agent_that_stops_reading_does_not_block_a_large_prompt(agent):
    rig = agent("StopsReading")
    result = rig.run(steps.Scenario(step=(steps.Turn(prompt_size=2**20),)), timeout=SHORT)
    assert result.status == "inconclusive"
    assert [event.waiting_for for event in rig.history.events if isinstance(event, ev.TimedOut)] == [
        "the end of turn 1"
    ]


def test_a_hanging_load_is_a_finding_until_enough_scenarios_have_shown_it(agent):
    rig = agent("session/load:hang")
    result = rig.run(timeout=SHORT)
    assert broken(result) == {"load-succeeds": "session/load was not answered in time."}
    assert result.agent_starts == 4

    for _ in range(MOST_HANGS - 1):
        assert not Hangs(rig.shared).proven()
        Hangs(rig.shared).note(rig.history)
    assert not Hangs(rig.shared).proven("restart-clean")
    result = rig.run(timeout=5 * SHORT)
    assert (result.status, result.findings, result.agent_starts) == ("inconclusive", [], 2)
    assert "stopped waiting for session/load after 1 s" in result.reason


def test_an_agent_that_ignores_sigterm_and_leaves_daemons_is_ended(agent):
    rig = agent("IgnoresSigterm", "session/prompt:leave_a_daemon")
    result = rig.run(steps.Scenario(step=(steps.Turn(), steps.Stop(by="terminate"), steps.Recover(), steps.Turn())))
    assert result.status == "passed"
    assert noted(rig.folder, "daemon")
    assert processes_of(rig.folder) == []


def test_folders_too_deep_for_python_are_cleared_for_the_next_scenario(agent):
    for _ in range(2):
        assert agent("session/load:nest_folders").run().status == "passed"
