"""With the reference and the defect agents as real processes. Nothing here waits for a budget to run out."""

import json
import os
import shlex
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import psutil
import pytest

from acp_recovery.explore.features import applicable_features
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.explore.stats import missed
from acp_recovery.explore.sweep import Sweep
from acp_recovery.faults import TRANSPORT_FAULTS
from acp_recovery.run.plan import make_plan
from acp_recovery.scenario.catalogue import load_scenario
from acp_recovery.scenario.steps import Cut, Recover, Turn
from acp_recovery.scenario.traits import scenario_of
from agents.rig import Rig

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


@pytest.fixture(scope="module")
def reference():
    with Rig() as rig:
        plan = make_plan(rig.pool)
        scope, problems = applicable_features(rig.pool, plan, rig.target)
        assert problems == []
        yield lambda scenario: rig.pool.run(plan.job(scenario)), scope


def test_the_reference_can_suffer_all_but_what_stdio_v1_and_a_store_of_one_file_lack(reference):
    _, scope = reference
    metadata = {"metadata", "torn-metadata", "stale-metadata"}
    assert scope.without - {"disk-full"} == {*TRANSPORT_FAULTS["ws"], *TRANSPORT_FAULTS["http"], "retry", *metadata} - {
        "drop"
    }


def test_a_tool_that_the_profile_misnames_is_reported_and_left_out(tmp_path):
    profile = tmp_path / "misnamed.toml"
    command = json.dumps([sys.executable, "-m", "acp_recovery", "agent"])
    profile.write_text(f'command = {command}\n[plan]\nname = "nothing"\narguments = {{ text = "${{text}}" }}\n')
    with Rig("--agent", profile) as rig:
        scope, problems = applicable_features(rig.pool, make_plan(rig.pool), rig.target, ["plan"])
    assert not scope.has("plan")
    assert ["[plan]" in problem for problem in problems] == [True]


def test_a_quick_exploration_finds_nothing_in_the_reference(reference):
    execute, scope = reference
    results = [execute(scenario).result for scenario in islice(generate_scenarios(scope, 0), 6)]
    assert [(result.status, result.findings) for result in results] == [("passed", [])] * 6


def test_a_sweep_has_every_event_and_goes_on_to_the_end_of_the_store(reference):
    execute, scope = reference
    sweep = Sweep(scope, execute)
    assert sweep.problem == ""
    crashes, cuts = [], []
    for scenario in sweep.scenarios():
        crashes += [(bool(turn.tools), turn.nth, scenario.racy) for turn in scenario.step if getattr(turn, "at", None)]
        cut = next((step for step in scenario.step if isinstance(step, Cut)), None)
        # Running one in four is enough to find the end.
        if (cut.inside and cut.keep % 2) if cut else len(crashes) % 12 == 5:
            result = sweep.execute(scenario).result
            assert result.findings == []
            cuts += [result.status] if cut else []
            assert cut or result.status == "passed"
    with_tools = [(nth, racy) for tools, nth, racy in crashes if tools]
    assert [nth for nth, _ in with_tools] == list(range(1, len(with_tools) + 1))
    assert {racy for _, racy in with_tools} == {True, False}
    assert not any(racy for tools, _, racy in crashes if not tools)
    assert not with_tools[-1][1]
    assert cuts == ["passed"] * 5 + ["skipped"]


def test_a_fault_that_has_nothing_to_land_on_is_known_as_such(reference):
    execute, _ = reference
    assert missed(execute(scenario_of([Turn(at="event", nth=500, by="kill"), Recover()])).result)


def test_ctrl_c_keeps_a_small_file_that_run_repeats_and_leaves_nothing_else(cli, tmp_path, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    found = tmp_path / "reports/latest/found"
    found.mkdir(parents=True)
    (found / "mine.toml").write_text("# Written by hand.\n")
    agent = [sys.executable, str(FIXTURES / "agents/run.py"), "leaves-calls-pending"]
    with subprocess.Popen(
        [sys.executable, "-m", "acp_recovery", "explore", "--budget", "900", "--seed", "1", "-n", "1", "--", *agent],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("found nothing-pending" in line for line in process.stderr)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 1
    assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    assert (list(scratch.iterdir()), [path.name for path in tmp_path.iterdir()]) == ([], ["reports"])

    report = json.loads((tmp_path / "reports/latest/report.json").read_text())
    (result,) = [result for result in report["results"] if result["findings"]]
    (finding,) = result["findings"]
    assert (report["verdict"], report["certified_level"]) == ("failed", "none")
    assert sorted(path.stem for path in found.iterdir()) == ["mine", result["scenario"]]
    assert len(load_scenario(found / f"{result['scenario']}.toml").step) <= 3
    assert "--seed 1" in finding["reproduce"]

    again = cli(*shlex.split(finding["reproduce"])[1:])
    assert again.status == 1
    assert again.report["results"][0]["findings"][0]["message"] == finding["message"]
    assert (found / f"{result['scenario']}.toml").exists()


def test_an_exploration_that_tried_nothing_is_inconclusive(cli):
    ran = cli("explore", "--budget", "0.000001", "-n", "1")
    assert ran.status == 3
    assert "No scenario was carried out" in ran.report["problem"]
