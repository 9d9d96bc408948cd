"""`--failed`: which scenarios it takes from the last run, and that the list is never lost."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.errors import UsageError
from acp_recovery.run import certify
from acp_recovery.run.failed import only_failed
from agents.rig import read_options
from variants import VARIANTS

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
OUT = Path("reports/latest")
MINE = (
    'step = [{ do = "turn" }, { do = "turn" }, { do = "damage", kind = "body-missing", turn = 1 }, { do = "recover" }]'
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last_run(statuses, **run):
    results = [{"scenario": name, "status": status} for name, status in statuses.items()]
    report = {"agent": {"name": "a"}, "verdict": "failed", "certified_level": "none", "agent_starts": 0}
    OUT.mkdir(parents=True)
    (OUT / "report.json").write_text(json.dumps(report | {"run": run, "results": results}))


def chosen(*words):
    config, rerun = only_failed(read_options("--failed", *words), AgentSubject.choose)
    return config.scenario, rerun.notes


def statuses(ran):
    return {result["scenario"]: result["status"] for result in ran.report["results"]}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], ["body-missing", "kill-twice"]),
        (["--scenario", "kill-*"], ["kill-twice"]),
        (["--level", "crash"], ["kill-twice"]),
    ],
)
def test_it_takes_what_failed_or_was_inconclusive_within_the_other_options(words, expected):
    last_run(
        {"body-missing": "failed", "kill-twice": "inconclusive", "kill-after-turn": "passed", "upgrade": "skipped"}
    )
    assert chosen(*words) == (expected, [])


@pytest.mark.parametrize(
    ("last", "run", "words", "message"),
    [
        ({"load-twice": "passed"}, {}, [], "nothing to run"),
        ({"load-twice": "failed"}, {}, ["--scenario", "kill-*"], r"\(load-twice\). --scenario and --level choose none"),
        ({"load-twice": "failed"}, {}, ["--shard", "1/2"], "takes no --shard"),
        ({"load-twice": "failed"}, {"kind": "client"}, [], "acp-recovery client"),
        ({"mine": "failed"}, {"command": "acp-recovery run --scenario a/mine.toml"}, [], "mine cannot be run again"),
    ],
)
def test_with_nothing_to_run_it_says_why(last, run, words, message):
    last_run(last, **run)
    with pytest.raises(UsageError, match=message):
        chosen(*words)


def test_a_missing_or_unreadable_report_is_wrong_usage_and_nothing_is_touched(cli):
    ran = cli("run", "--failed")
    assert (ran.status, "needs an earlier run" in ran.stderr, OUT.exists()) == (2, True, False)
    OUT.mkdir(parents=True)
    (OUT / "report.json").write_text("{")
    ran = cli("client", "--failed")
    assert (ran.status, "is not a report" in ran.stderr) == (2, True)
    assert [path.name for path in OUT.iterdir()] == ["report.json"]


def test_it_finds_what_an_exploration_wrote_and_what_has_moved():
    last_run({"load-succeeds.body": "failed", "explored": "passed"}, kind="explore")
    (OUT / "found").mkdir()
    (OUT / "found/load-succeeds.body.toml").write_text(MINE)
    assert chosen()[0] == [str(OUT / "found/load-succeeds.body.toml")]
    shutil.move(OUT / "found", "moved")
    assert chosen("--scenario", "moved/load-succeeds.body.toml")[0] == ["moved/load-succeeds.body.toml"]


def test_it_reads_the_report_of_the_first_release():
    shutil.copytree(ROOT / "fixtures/released/0.1.0/report", OUT)
    results = json.loads((OUT / "report.json").read_text())["results"]
    failed = [result["scenario"] for result in results if result["status"] == "failed"]
    assert failed
    assert chosen()[0] == failed


def test_it_names_the_last_command_if_that_was_another():
    last_run({"load-twice": "failed"}, command="acp-recovery run --seed 3 --scenario 'load-*' -- ./a --level 1")
    assert chosen("--seed", "3", "--", "./a", "--level", "1")[1] == []
    (note,) = chosen()[1]
    assert note.endswith("tests the reference. That was: acp-recovery run --failed --seed 3 -- ./a --level 1")


def test_the_list_lasts_until_each_scenario_has_passed(cli, monkeypatch):
    Path("mine.toml").write_text(MINE)
    Path("variant").write_text("throws-on-bodiless")
    agent = ["--baseline", "known.toml", "--", *VARIANTS["throws-on-bodiless"].command[:-1], f"@{Path.cwd()}/variant"]
    Path("known.toml").write_text('known = [{ scenario = "kill-*", rule = "no-rerun" }]')
    first = cli("run", "--scenario", "mine.toml", "--scenario", "body-missing", "--scenario", "load-unknown", *agent)
    assert statuses(first) == {"mine": "failed", "body-missing": "failed", "load-unknown": "passed"}

    def interrupt(*_):
        raise KeyboardInterrupt

    assert cli("run", "--failed", "--", sys.executable, "-c", "pass").status == 3
    with monkeypatch.context() as patch:
        patch.setattr(certify, "make_plan", interrupt)
        patch.setattr("acp_recovery.report.files.fcntl.flock", lambda *_: None)
        with pytest.raises(KeyboardInterrupt):
            certify.certify(read_options("--failed"), AgentSubject)

    one = cli("run", "--failed", "--scenario", "mine", *agent)
    assert (statuses(one), "differs" in one.stdout) == ({"mine": "failed"}, False)
    assert "Left for the next --failed: body-missing." in one.stdout
    assert first.report["results"][0]["findings"][0]["reproduce"] == one.report["run"]["command"]

    Path("variant").write_text("two-streams")
    fixed = cli("run", "--failed", *agent)
    assert (fixed.status, statuses(fixed)) == (0, {"mine": "passed", "body-missing": "passed"})
    assert (fixed.report["certified_level"], fixed.report["drift"]) == ("none", [])
    again = cli("run", "--failed", *agent)
    assert (again.status, again.report) == (2, fixed.report)


def test_a_scenario_that_is_skipped_for_want_of_an_option_is_not_taken_for_fixed(cli):
    assert cli("run", "--transport", "ws", "--scenario", "ws-close-idle", "--", "false", "${port}").status == 3
    without = cli("run", "--failed")
    assert (without.status, "It did not pass with --transport ws" in without.stdout) == (3, True)
    assert statuses(cli("run", "--failed", "--transport", "ws")) == {"ws-close-idle": "passed"}


def test_the_command_under_a_finding_costs_neither_the_list_nor_a_kept_sandbox(cli):
    agent = VARIANTS["throws-on-bodiless"].options
    both = ["--scenario", "body-missing", "--scenario", "oversize-body-lost"]
    first = cli("run", "--keep", *both, *agent).report

    again = cli(*shlex.split(first["results"][0]["findings"][0]["reproduce"])[1:])
    assert (statuses(again), "Left for the next --failed: oversize-body-lost." in again.stdout) == (
        {"body-missing": "failed"},
        True,
    )
    assert chosen(*agent)[0] == ["body-missing", "oversize-body-lost"]
    assert all(os.access(OUT / "kept" / name / "send.sh", os.X_OK) for name in both[1::2])

    mended = cli("run", "--failed", "--scenario", "body-missing")
    assert (mended.status, [path.name for path in (OUT / "kept").iterdir()]) == (0, ["oversize-body-lost"])


@pytest.mark.parametrize(
    "words",
    [["--scenario", "restart-clean"], ["--scenario", "kill-*"], ["--scenario", "kill-twice", "--", "other"], []],
)
def test_any_other_run_starts_a_new_list(words):
    last_run({"kill-twice": "failed", "body-null": "failed"}, command="acp-recovery run")
    assert only_failed(read_options("--scenario", "kill-twice"), AgentSubject.choose)[1].due
    assert not only_failed(read_options(*words), AgentSubject.choose)[1].due
