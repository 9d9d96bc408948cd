"""What the script makes of the folders of runs: the differences from the data, and the page."""

import json

import msgspec
import pytest

from acp_recovery.results import Finding, Result
from known_bugs.data import Bug, Data, Miss, scenarios_by_release
from known_bugs.page import render
from known_bugs.runs import Run, differences

OLD, NEW = "opencode-1.0.98", "opencode"
ABOUT = {"product": "agent", "summary": "A load | replays nothing.", "scenario": "restart-clean"}
BUG = Bug(
    **ABOUT,
    report="owner/agent/issues/1",
    rule="replay-whole",
    symptom="lacks 10 of 10",
    evidence=("session/load",),
    found_in=(OLD,),
    fixed_in=NEW,
)
MISS = Miss(**ABOUT, report="owner/agent/pull/2", note="It is allowed.", release=OLD, rule="settings-kept")
LOGIN = Miss(**ABOUT, report="owner/agent/pull/3", note="It wants a login.", release=OLD, problem="login")


def finding(rule="replay-whole", message="The replay lacks 10 of 10 messages in /some/path."):
    return Finding(rule=rule, severity="error", basis="spec", message=message, reproduce="", event=1)


@pytest.fixture
def run_of(tmp_path_factory):
    def make(*findings, package="@scope/agent@1.0", problem="", events="session/load", **fields):
        folder = tmp_path_factory.mktemp("run")
        (folder / "history.jsonl").write_text(events)
        usual = {"scenario": "restart-clean", "status": "failed" if findings else "passed"}
        usual["exercised"] = {"replay-whole": 1}
        result = Result(**usual | fields, findings=list(findings), history="history.jsonl")
        report = {"problem": problem, "run": {"packages": ["node@22", package]}}
        (folder / "report.json").write_text(json.dumps(report | {"results": [msgspec.to_builtins(result)]}))
        return Run.read(folder)

    return make


def test_results_as_expected_make_no_difference(run_of):
    assert differences([BUG, MISS], {OLD: run_of(finding()), NEW: run_of()}) == []


@pytest.mark.parametrize(
    ("findings", "fields", "why"),
    [
        ([], {}, "no finding"),
        ([finding(rule="context-whole")], {}, "no finding"),
        ([finding(message="The replay lacks 1 of 10 messages.")], {}, "it gave The replay lacks 1 of 10"),
        ([finding()], {"events": "session/new"}, "the history lacks /session/load/"),
        ([], {"problem": "It did not start."}, "It did not start."),
        ([], {"scenario": "load-twice"}, "restart-clean was not run"),
    ],
)
def test_a_bug_is_not_found_by_anything_but_its_symptom(run_of, findings, fields, why):
    (line,) = differences([BUG], {OLD: run_of(*findings, **fields), NEW: run_of()})
    assert line.startswith(f"agent#1 on {OLD}: ")
    assert why in line


@pytest.mark.parametrize(
    ("findings", "fields", "why"),
    [
        ([finding(message="Another loss.")], {}, "replay-whole is broken: Another loss."),
        ([finding(rule="load-succeeds")], {"exercised": {}}, "replay-whole was not exercised"),
        ([], {"status": "skipped", "reason": "No load."}, "restart-clean is skipped: No load."),
    ],
)
def test_a_fix_needs_the_rule_to_hold(run_of, findings, fields, why):
    assert differences([BUG], {OLD: run_of(finding()), NEW: run_of(*findings, **fields)}) == [
        f"agent#1 on {NEW}: {why}"
    ]


def test_a_miss_that_is_now_found_is_a_difference(run_of):
    assert differences([MISS], {OLD: run_of(finding(rule="settings-kept"))})


def test_a_release_that_cannot_run_must_fail_as_expected(run_of):
    assert not differences([LOGIN], {OLD: run_of(problem="It wants a login.")})
    assert differences([LOGIN], {OLD: run_of(problem="It crashed.")})
    assert differences([LOGIN], {OLD: run_of()})


def test_a_folder_with_no_report_is_a_difference(tmp_path):
    assert differences([MISS], {OLD: Run.read(tmp_path)}) == [f"agent#2 on {OLD}: there is no report"]


def test_a_scenario_that_several_entries_share_runs_once():
    assert scenarios_by_release([BUG, MISS, LOGIN]) == {OLD: ["restart-clean"], NEW: ["restart-clean"]}


def test_the_page_takes_versions_and_findings_from_the_runs(run_of):
    runs = {OLD: run_of(finding()), NEW: run_of(finding(rule="wire-valid"), package="agent[acp]==2.0")}
    lines = render(Data(bugs=(BUG,), misses=(MISS,)), runs).splitlines()
    link = "[agent#1](https://github.com/owner/agent/issues/1)"
    assert rf"| agent | {link} | A load \| replays nothing. | 1.0 | `restart-clean` | `replay-whole` | 2.0 |" in lines
    start = lines.index("```sh") + 1
    assert lines[start : start + 4] == [
        "# 1.0: lacks 10 of 10 …",
        f"acp-recovery run --agent fixtures/known-bugs/profiles/{OLD}.toml --install --scenario restart-clean",
        "# 2.0: The rule holds. The scenario fails on wire-valid.",
        "acp-recovery run --agent opencode --install --scenario restart-clean",
    ]
    assert lines[-1].endswith("| 1.0, `restart-clean` | It is allowed. |")
