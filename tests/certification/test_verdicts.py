"""Verdicts that take more than one run of a scenario, or more than one scenario."""

import shlex

import pytest

from variants import VARIANTS


def findings_of(ran):
    return [finding for result in ran.report["results"] for finding in result["findings"]]


@pytest.mark.parametrize(
    ("agent", "scenario", "why"),
    [
        ("remembers-nothing", "restart-clean", "even with no fault"),
        ("forgets-and-exits", "restart-clean", "status 3"),
        ("withholds-results", "kill-during-tool", "never gets a tool's result"),
    ],
)
def test_what_is_broken_with_no_fault_too_earns_no_level(cli, agent, scenario, why):
    ran = cli("run", "--scenario", scenario, *VARIANTS[agent].options)

    [result] = ran.report["results"]
    assert (ran.status, result["status"], why in result["reason"]) == (3, "inconclusive", True), result["reason"]


def test_an_agent_whose_turn_fails_before_any_recovery_is_restarted(cli):
    ran = cli("run", "--scenario", "oversize-answer-64k", *VARIANTS["chokes-on-large-answer"].options)

    [finding] = findings_of(ran)
    assert finding["message"].endswith("The context is too long. After a restart the session is still dead.")


def test_a_finding_names_the_line_that_a_record_was_glued_to(cli):
    ran = cli("run", "--scenario", "torn-tail", *VARIANTS["appends-to-torn-line-and-rereads"].options)

    [finding] = findings_of(ran)
    assert "without its prompt. The agent glued its next record to the torn line 18 of " in finding["message"]


@pytest.mark.parametrize(("new", "status"), [("windowed", 0), ("omits-prompts", 1)])
def test_what_the_previous_release_never_stored_is_not_held_against_the_new_one(cli, new, status):
    previous = shlex.join(VARIANTS["stores-no-failure"].command)
    ran = cli("run", "--scenario", "upgrade", "--previous", previous, *VARIANTS[new].options)

    [inherited] = [finding for finding in findings_of(ran) if finding["rule"] == "outcome-kept"]
    assert (inherited["severity"], "defect of the previous release" in inherited["message"]) == ("warning", True)
    assert ran.status == cli("check", "reports/latest/histories").status == status


def test_each_report_shows_excuses_and_the_share_of_the_prompt_cache(cli, tmp_path):
    ran = cli("run", "--scenario", "restart-clean", *VARIANTS["windowed"].options)

    [result] = ran.report["results"]
    assert {excuse["rule"] for excuse in result["excuses"]} == {"context-whole", "session-continues"}
    for text in (
        ran.stdout,
        *((tmp_path / "reports/latest" / name).read_text() for name in ("report.md", "report.html")),
    ):
        assert "The agent also drops or summarises these messages with no fault." in text
        assert f"Prompt cache: {result['unchanged_share']:.0%} of the request" in text


def test_fail_fast_stops_at_the_first_failure_that_the_baseline_does_not_accept(cli, tmp_path):
    (tmp_path / "known.toml").write_text('known = [{ scenario = "restart-clean", rule = "replay-whole" }]')
    chosen = [f"--scenario={name}" for name in ("restart-clean", "load-twice", "long-history")]
    ran = cli("run", "--fail-fast", "-n1", "--baseline=known.toml", *chosen, *VARIANTS["omits-prompts"].options)

    results = [(result["status"], result["accepted"], result["unjudged"]) for result in ran.report["results"]]
    assert results == [("failed", True, False), ("failed", False, False), ("inconclusive", False, True)]
    assert (ran.status, ran.report["certified_level"]) == (1, "none")
    assert cli("run", "--fail-fast", "--baseline=known.toml", "--update-baseline").status == 2
