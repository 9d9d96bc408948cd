import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reports.samples import program
from variants import VARIANTS

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
DEFAULTS = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
words_of = runpy.run_path(str(ROOT / "action/gate.py"))["words_of"]


def run_gate(folder, **inputs):
    """Runs the step as a runner would, with this environment in place of the one that the action installs."""
    python = folder / "temp/acp-recovery/bin/python"
    python.parent.mkdir(parents=True, exist_ok=True)
    python.write_text(
        f'#!/bin/sh\necho "$LD_LIBRARY_PATH" >"$RUNNER_TEMP/libraries"\nexec {shlex.quote(sys.executable)} "$@"\n'
    )
    python.chmod(0o755)
    (step,) = (step for step in STEPS if step.get("id") == "gate")
    given = {f"inputs.{name}": value for name, value in (DEFAULTS | inputs).items()}
    given["steps.python.outputs.python-path"] = "/__t/Python/3.12.1/x64/bin/python"
    env = {name: given[re.fullmatch(r"\$\{\{ (\S+) }}", value)[1]] for name, value in step["env"].items()}
    files = {"GITHUB_OUTPUT": folder / "output", "GITHUB_STEP_SUMMARY": folder / "summary"}
    for file in files.values():
        file.write_text("")
    env |= {
        "RUNNER_OS": "Linux",
        "LD_LIBRARY_PATH": "/job",
        "RUNNER_TEMP": folder / "temp",
        "GITHUB_ACTION_PATH": ROOT,
        **files,
    }
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(shell, cwd=folder, env=os.environ | env, check=False)
    return done.returncode, *(file.read_text() for file in files.values())


def test_the_step_gates_and_reports_and_no_shell_reads_an_input(tmp_path):
    command, out = shlex.join(VARIANTS["omits-prompts"].command), "$(touch owned); `touch owned` '"
    status, outputs, summary = run_gate(tmp_path, command=command, options="--scenario restart-clean", out=out)
    assert (status, outputs) == (1, "verdict=failed\ncertified-level=none\n")
    assert summary == (tmp_path / out / "report.md").read_text()
    assert not (tmp_path / "owned").exists()
    assert (tmp_path / "temp/libraries").read_text() == "/__t/Python/3.12.1/x64/lib:/job\n"
    assert run_gate(tmp_path, command=command, options="--scenario no-such", out=out) == (2, "", "")


@pytest.mark.parametrize(
    ("setting", "sudo", "outputs"),
    [("echo 1", "true", "allowed=true\n"), ("echo 0", "true", ""), ("false", "true", ""), ("echo 1", "false", "")],
)
def test_namespaces_are_refused_again_only_if_the_action_allowed_them(tmp_path, setting, sudo, outputs):
    (step,) = (step for step in STEPS if step.get("id") == "namespaces")
    script = f"sysctl() {{ {setting}; }}; sudo() {{ {sudo}; }}\n{step['run']}"
    (output := tmp_path / "output").touch()
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | {"GITHUB_OUTPUT": output}, check=True)
    assert output.read_text() == outputs


def test_each_action_is_of_a_release_that_runs_on_node_24():
    first = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}
    text = (ROOT / "action.yml").read_text() + (ROOT / "docs/gating.md").read_text()
    used = re.findall(r"uses: actions/(\S+)@v(\d+)", text)
    assert {name for name, version in used if int(version) >= first[name]} == set(first)
    assert all(int(version) >= first[name] for name, version in used)


def test_no_expression_is_written_into_a_script():
    assert [step for step in STEPS if "${{" in step.get("run", "")] == []


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({}, "nothing to test"),
        ({"command": "a 'b"}, "No closing quotation"),
        ({"command": "a", "subcommand": "agent"}, "must be one of"),
        ({"options": "-- a"}, "goes in `command`"),
    ],
)
def test_wrong_inputs(inputs, said):
    with pytest.raises(ValueError, match=said):
        words_of(DEFAULTS | inputs)


def test_report_takes_a_glob(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("s2", "s1"):
        (tmp_path / name).mkdir()
    assert words_of(DEFAULTS | {"subcommand": "report", "options": "s*"})[:3] == ["report", "s1", "s2"]


def test_actionlint(tmp_path):
    """It lints workflows. So it gets the manual's, which use the action, and one made of the action's own steps."""
    actionlint = program("actionlint")
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: spec["value"] for name, spec in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": STEPS}
    (workflows / "steps.yml").write_text(yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"own": job}}))
    examples = re.findall(r"```yaml\n(on: .*?)```", (ROOT / "docs/gating.md").read_text(), re.DOTALL)
    assert examples
    for number, example in enumerate(examples):
        (workflows / f"{number}.yml").write_text(re.sub(r"uses: \S+/acp-recovery@\S+", "uses: ./", example))
    done = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
