"""Whole runs in which scenarios share processes. Each verdict must be the one that the scenario gets alone."""

import sys
from pathlib import Path

import pytest

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.file import read_history
from acp_recovery.rules.judge import judge
from acp_recovery.scenario.markers import labels_in
from variants import DEFECTS

pytestmark = pytest.mark.slow

PLAIN = ["cancel-during-tool", "model-error", "parallel-tools", "thought-in-every-turn"]
CRASH = ["kill-before-answer", "kill-between-parallel-tools", "kill-during-permission", "kill-mid-stream"]
DAMAGE = ["body-null", "nuls-in-middle", "orphan-result", "record-garbled", "result-null"]


@pytest.fixture
def run(cli):
    def run(scenarios, *options):
        ran = cli("run", *(word for name in scenarios for word in ("--scenario", name)), *options)
        results = ran.report["results"]
        ran.failed = {result["scenario"] for result in results if result["status"] != "passed"}
        ran.shared = {result["scenario"] for result in results if result["shared"]}
        return ran

    return run


def tricky(name):
    return ["--", sys.executable, Path(__file__).with_name("tricky.py"), name]


def test_each_scenario_of_a_group_has_a_history_of_its_own(run):
    ran = run([*PLAIN, *CRASH, *DAMAGE, "restart-clean"])
    assert (ran.failed, ran.shared) == (set(), {*PLAIN, *CRASH, *DAMAGE})
    assert sum(result["agent_starts"] for result in ran.report["results"]) < ran.report["agent_starts"] <= 28
    for result in ran.report["results"]:
        path = ran.folder / "reports/latest" / result["history"]
        history = read_history(path)
        view = AgentView(history)
        assert judge(history).exercised == result["exercised"]
        assert {label.turn for label in labels_in(path.read_text())} - {0} == {turn.number for turn in view.turns}
        assert [recovery.process for recovery in view.recoveries] == [2, 3]


def test_isolate_shares_nothing_and_exercises_the_same(run):
    shared, alone = (
        {result["scenario"]: result for result in run(PLAIN, *words).report["results"]} for words in ([], ["--isolate"])
    )
    for name in PLAIN:
        assert (shared[name]["shared"], alone[name]["shared"], alone[name]["agent_starts"]) == (True, False, 3)
        assert shared[name]["exercised"] == alone[name]["exercised"]


@pytest.mark.parametrize(
    ("agent", "scenarios", "failed", "why"),
    [
        ("writes-answers-late", PLAIN, PLAIN[2:], "restart-clean went differently"),
        ("leaves-stale-lock", CRASH, CRASH, "kill-during-tool went differently"),
        ("fails-in-first-load", CRASH, CRASH[1:3], "kill-during-tool went differently"),
        ("keeps-two-sessions", PLAIN, [], "restart-clean went differently"),
        ("serves-two-sessions", PLAIN, [], "the agent refused to start or to make a session"),
    ],
)
def test_an_agent_that_acts_otherwise_in_a_group_is_judged_alone(run, agent, scenarios, failed, why):
    ran = run(scenarios, *tricky(agent))
    assert ran.failed >= set(failed)
    assert (bool(ran.failed), ran.shared) == (bool(failed), set())
    assert f"4 scenarios will run alone, because {why}" in ran.stderr


def test_a_late_write_that_only_one_scenario_meets_is_not_hidden(run):
    ran = run([*PLAIN, "kill-during-replay"], *tricky("writes-large-answers-late"))
    assert (ran.failed, ran.shared) == ({"kill-during-replay"}, set(PLAIN))


def test_an_agent_that_mixes_up_sessions_shares_nothing(run):
    ran = run([*PLAIN, *CRASH, "two-sessions"], *DEFECTS["shares-loaded-context"].options)
    assert (ran.failed, ran.shared) == ({"two-sessions"}, set())
    assert "because the agent mixed up sessions" in ran.stderr


def test_a_list_that_has_the_titles_of_other_sessions_is_no_mix_up(run):
    ran = run([*PLAIN, "delete-neighbour"], *tricky("lists-cut-titles"))
    assert (ran.failed, ran.shared >= set(PLAIN)) == (set(), True)


def test_damage_that_reaches_other_sessions_is_blamed_on_none_of_them(run):
    ran = run([*DAMAGE, "neighbour-damaged"], *DEFECTS["parses-every-session"].options)
    assert (ran.failed, ran.shared) == ({"neighbour-damaged"}, set())


def test_a_scenario_that_kills_the_process_runs_alone_and_the_rest_share_again(run):
    ran = run(DAMAGE, *tricky("dies-on-nuls"))
    assert (ran.failed, ran.shared) == ({"nuls-in-middle"}, set(DAMAGE) - {"nuls-in-middle"})


def test_a_defect_that_a_clean_restart_shows_is_confirmed_once(run):
    ran = run(PLAIN, *DEFECTS["replays-no-status"].options)
    assert ran.failed == ran.shared == set(PLAIN)


def test_a_finding_whose_cause_was_seen_alone_stands_unless_its_sandbox_is_wanted(run):
    options = DEFECTS["leaves-calls-pending"].options
    ran = run(CRASH, *options)
    assert (ran.failed, ran.shared) == (set(CRASH[1:3]), set(CRASH))
    kept = run(CRASH, "--keep", *options)
    assert (kept.failed, kept.shared) == (ran.failed, set(CRASH) - ran.failed)
    assert {result["scenario"] for result in kept.report["results"] if result["kept"]} == ran.failed
