"""The suite on a machine that gives it little."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import acp_recovery
from acp_recovery import bundled
from agents.rig import fake, noted, processes_of, with_notes
from agents.test_safety import assert_outside_is_as_written

RESTRICTED = [sys.executable, "-S", str(Path(__file__).with_name("restricted.py"))]


def run(folder, *words, before=(), **variables):
    (folder / "tmp é").mkdir()
    env = os.environ | {"TMPDIR": str(folder / "tmp é")} | variables
    command = [*before, sys.executable, "-m", "acp_recovery", "run", "-n", "0", *words]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("this machine allows no user namespace in which to forbid the others")
    assert (processes_of(folder), list((folder / "tmp é").iterdir())) == ([], [])
    report = json.loads((folder / "reports/latest/report.json").read_text())
    return {result["scenario"]: result["status"] for result in report["results"]}, report


def test_without_root_or_namespaces(tmp_path):
    """With no disk of its own, the sandbox can also hold a hard link to a file outside."""
    chosen = [word for name in ("kill-during-tool", "body-missing", "disk-full") for word in ("--scenario", name)]
    quirks = ("TellsAll", "LinksOutside", "session/load:leave_a_daemon", "session/new:nest_folders")
    statuses, report = run(tmp_path, *chosen, "--isolate", *with_notes(tmp_path, *quirks), before=RESTRICTED)
    assert statuses == {"kill-during-tool": "passed", "body-missing": "passed", "disk-full": "passed"}
    assert noted(tmp_path, "given")["user"] != 0
    assert "loopback only (seccomp)" in report["run"]["isolation"]
    assert_outside_is_as_written(tmp_path)


def test_from_paths_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "Mes données (l'été)"
    installed = folder / "bibliothèque à moi/acp_recovery"
    shutil.copytree(Path(acp_recovery.__file__).parent, installed)
    shutil.copytree(bundled.SCENARIOS, installed / "data/scenarios", dirs_exist_ok=True)
    (folder / "mon agent.toml").write_text('tool = {name = "run_shell", arguments = {cmd = "${script}"}}')
    words = ["--agent", "mon agent.toml", "--scenario", "body-missing", "--", *fake(folder, "HidesTheTool")]
    statuses, report = run(folder, *words, PYTHONPATH=str(installed.parent), PYTHONIOENCODING="ascii")
    assert statuses == {"body-missing": "passed"}
    assert "tools-replayed" in report["results"][0]["exercised"]
