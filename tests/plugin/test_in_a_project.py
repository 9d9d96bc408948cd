"""The plugin in somebody's own pytest."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from variants import VARIANTS

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/gating.md").read_text()
PLUGIN = ["-p", "acp_recovery.plugin"]
# It serves one connection on a port of loopback that the system picks.
SOCKET_WORKER = """\
import execnet.gateway_base
from execnet.script import socketserver
model = execnet.gateway_base.get_execmodel("thread")
listener = socketserver.bind_and_listen("127.0.0.1:0", model)
print("port", listener.getsockname()[1], flush=True)
socketserver.execmodel = model
socketserver.startserver(listener, loop=False)
"""


def agent(name):
    return f"-- {shlex.join(VARIANTS[name].command)}"


def example(name):
    return re.search(rf"```\w+\n(# {re.escape(name)}\n.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST", "PYTEST_ADDOPTS"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(*words, status, files=None, cwd="."):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "pytest", "--assert=plain", f"--basetemp={tmp_path}/temp", *words]
        done = subprocess.run(command, cwd=tmp_path / cwd, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def report_in(folder):
    return json.loads((folder / "reports/latest/report.json").read_text())


def test_installing_registers_no_plugin():
    assert {point.group for point in metadata.distribution("acp-recovery").entry_points} == {"console_scripts"}


def test_loaded_and_not_asked_it_adds_nothing(project, tmp_path):
    files = {"pytest.ini": "[pytest]\nacp_options = -- ./no-such-agent", "test_own.py": "def test_own(): pass"}
    shown = project(*PLUGIN, status=0, files=files)
    assert "collected 1 item" in shown
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(("option", "said"), [("--acp", "name the agent"), ("--acp=--level high", "invalid choice")])
def test_wrong_options_are_a_usage_error(project, option, said):
    assert said in project(*PLUGIN, option, status=pytest.ExitCode.USAGE_ERROR)


def test_known_findings_do_not_fail_their_item_but_a_stale_entry_does(project, tmp_path):
    known = [("body-missing", "load-succeeds"), ("load-unknown", "miss-is-error"), ("kill-twice", "no-rerun")]
    chosen = "--scenario body-missing --scenario load-unknown --scenario upgrade --scenario kill-twice"
    files = {
        "conftest.py": 'pytest_plugins = ["acp_recovery.plugin"]',
        "pytest.ini": f"[pytest]\nacp_options = --baseline known.toml {agent('throws-on-bodiless')}",
        "known.toml": "".join(f'[[known]]\nscenario = "{name}"\nrule = "{rule}"\n' for name, rule in known),
        "sub/test_own.py": "def test_own(): pass",
    }
    shown = project("--acp", chosen, "-k", "not twice", status=1, files=files, cwd="sub")
    assert "1 failed, 1 passed, 1 skipped, 1 deselected, 1 xfailed" in shown
    assert "FAILED" in shown
    assert [drift["scenario"] for drift in report_in(tmp_path)["drift"]] == ["load-unknown"]


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n1"]])
def test_fail_fast_ends_the_session_with_no_level(project, tmp_path, workers):
    project(
        *PLUGIN, *workers, "--acp", f"--fail-fast --level restart {agent('omits-prompts')}", status=2 if workers else 1
    )
    report = report_in(tmp_path)
    assert (report["verdict"], report["certified_level"]) == ("failed", "none")
    assert any(result["unjudged"] for result in report["results"])


def test_an_agent_that_cannot_be_tested_fails_the_session(project):
    assert "before it answered initialize" in project(*PLUGIN, "--acp", "--scenario restart-clean -- true", status=1)


def test_a_socket_worker_sends_back_results_and_histories(project, tmp_path):
    (tmp_path / "remote").mkdir()
    command = [sys.executable, "-c", SOCKET_WORKER]
    with subprocess.Popen(command, cwd=tmp_path / "remote", stdout=subprocess.PIPE, text=True) as worker:
        try:
            port = next(line for line in worker.stdout if line.startswith("port")).split()[1]
            options = f"--scenario restart-clean --baseline known.toml --update-baseline {agent('omits-prompts')}"
            remote = [
                "-p",
                "xdist.plugin",
                "--dist=load",
                "--max-worker-restart=0",
                "--tx",
                f"socket=127.0.0.1:{port}//chdir={tmp_path}/remote",
            ]
            assert "1 xfailed" in project(*PLUGIN, *remote, "--acp", options, status=0)
        finally:
            worker.kill()
    (result,) = report_in(tmp_path)["results"]
    assert (result["status"], result["accepted"]) == ("failed", True)
    assert "session/load" in (tmp_path / "reports/latest" / result["history"]).read_text()
    assert "replay-whole" in (tmp_path / "known.toml").read_text()
    assert not (tmp_path / "remote/reports").exists()


def test_the_manuals_own_scenarios_and_their_snapshot(project, tmp_path):
    files = {name: example(name) for name in ("pytest.ini", "tests/test_recovery.py", "tests/lost-answer.toml")}
    files["my-agent"] = f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -m acp_recovery agent\n"
    (tmp_path / "my-agent").touch(0o755)
    assert "2 passed" in project("-p", "syrupy", "--snapshot-update", status=0, files=files)
    assert "tool call: failed" in (tmp_path / "tests/__snapshots__/test_recovery.ambr").read_text()
    assert not (tmp_path / "reports").exists()

    files = {
        "my-agent": f"#!/bin/sh\nexec {shlex.join(VARIANTS['throws-on-bodiless'].command)}\n",
        "tests/test_wrong.py": "from acp_recovery.scenario.steps import Stop\n"
        "def test_wrong(acp_scenario): acp_scenario(Stop(by='meteor'))",
    }
    shown = project("-p", "syrupy", status=1, files=files)
    assert "2 failed, 1 passed" in shown
    assert "FAILED lost-answer   load-succeeds" in shown
    assert "This is not a scenario: Invalid enum value 'meteor'" in shown


def test_the_fixture_never_falls_back_on_the_reference(project):
    files = {"test_own.py": "def test_own(acp_scenario): pass"}
    assert "Name the agent under acp_options" in project(*PLUGIN, status=1, files=files)


def test_keep_and_failed_work_across_xdist(project, tmp_path):
    xdist, both = [*PLUGIN, "-p", "xdist.plugin", "-n1"], "--scenario body-missing --scenario load-unknown"
    project(*xdist, "--acp", f"--keep {both} {agent('throws-on-bodiless')}", status=1)
    assert [result["kept"] for result in report_in(tmp_path)["results"]] == ["kept/body-missing", ""]
    kept = tmp_path / "reports/latest/kept/body-missing"
    assert "load-succeeds" in (kept / "README.txt").read_text()
    (kept / "sandbox/test_of_the_agent.py").write_text("def test_never_collected(): assert False")
    assert "1 passed" in project(*xdist, "--acp", f"--failed {agent('two-streams')}", status=0)
    assert [result["scenario"] for result in report_in(tmp_path)["results"]] == ["body-missing"]
    assert "nothing to run" in project(*PLUGIN, "--acp", f"--failed {agent('two-streams')}", status=4)
