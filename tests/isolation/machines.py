"""Runs the command as an ordinary user, on machines that allow more or less."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from agents.rig import processes_of

WITH_AND_WITHOUT_NAMESPACES = ("namespaces", "landlock")


@dataclass
class Ran:
    status: int
    said: str
    report: dict

    @property
    def statuses(self):
        return {result["scenario"]: result["status"] for result in self.report["results"]}

    @property
    def broken(self):
        return {(r["scenario"], f["rule"]) for r in self.report["results"] for f in r["findings"]}


def prefix(best, folder):
    """The words that go before a command, to run it where `best` is the best means of confinement."""
    words = [sys.executable, "-S", str(Path(__file__).with_name("restricted.py")), best, str(folder)]
    if subprocess.run([*words, "/bin/sh", "-c", ":"], check=False).returncode == 77:
        pytest.skip("this machine or this user cannot arrange another machine")
    return words


def run_on(best, folder, *words, command="run", tmp="tmp [é] ?#%", **variables):
    (folder / tmp).mkdir(exist_ok=True)
    env = os.environ | {"TMPDIR": str(folder / tmp)} | variables
    words = [*prefix(best, folder), sys.executable, "-m", "acp_recovery", command, *map(str, words)]
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    assert (processes_of(folder), list((folder / tmp).iterdir())) == ([], [])
    report = folder / "reports/latest/report.json"
    return Ran(done.returncode, done.stdout + done.stderr, json.loads(report.read_text()) if report.exists() else {})


def only(*scenarios):
    return ["-n", "0", *(word for name in scenarios for word in ("--scenario", name))]
