"""However a run ends, nothing of it is left but the report, which holds what had finished."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from acp_recovery.isolation.killing import kill
from agents.rig import eventually, noted, processes_of, with_notes

# It has more turns than the other, so it starts first.
FINISHES = 'step = [{do = "turn", repeat = 3}, {do = "stop"}, {do = "recover"}, {do = "turn"}]'
HANGS = 'step = [{do = "turn", prompt = "Please hang"}]'


@dataclass
class Run:
    folder: Path
    command: subprocess.Popen

    def worker(self):
        """The worker of the agent that hangs."""
        return psutil.Process(noted(self.folder, "hanging")).parent()

    def leftovers(self):
        return [*processes_of(self.folder), *(self.folder / "tmp").iterdir()]

    def outcome(self):
        report = json.loads((self.folder / "reports/latest/report.json").read_text())
        return report["verdict"], {result["scenario"]: result["status"] for result in report["results"]}


@contextmanager
def started(folder, ready, *quirks, workers=0):
    (folder / "tmp").mkdir()
    (folder / "finishes.toml").write_text(FINISHES)
    (folder / "hangs.toml").write_text(HANGS)
    words = ["--scenario", "finishes.toml", "--scenario", "hangs.toml", "-n", str(workers), "--timeout", "600"]
    with subprocess.Popen(
        [sys.executable, "-m", "acp_recovery", "run", *words, *with_notes(folder, *quirks)],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        start_new_session=True,
        # A shell that runs the tests in the background has set it to be ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            eventually(lambda: ready() or command.poll() is not None)
            yield Run(folder, command)
        finally:
            command.kill()


def half_done(folder, workers):
    def ready():
        report = folder / "reports/latest/report.json"
        return (folder / "hanging").exists() and report.exists() and '"passed"' in report.read_text()

    return started(folder, ready, "HangsWhenAsked", workers=workers)


HALF_DONE = ("inconclusive", {"finishes": "passed", "hangs": "inconclusive"})
ENDINGS = {
    "ctrl-c": (2, lambda run: os.killpg(run.command.pid, signal.SIGINT)),
    "sigterm": (0, lambda run: run.command.terminate()),
    "only-worker-killed": (0, lambda run: run.worker().kill()),
    "worker-killed": (2, lambda run: run.worker().kill()),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_left_when_the_command_returns(tmp_path, ending):
    workers, end = ENDINGS[ending]
    with half_done(tmp_path, workers) as run:
        assert len(run.leftovers()) >= 6
        end(run)
        assert run.command.wait(120) == 3
    assert run.leftovers() == []
    assert run.outcome() == HALF_DONE


@pytest.mark.parametrize(("workers", "with_its_worker"), [(2, False), (0, True)])
def test_nothing_is_left_soon_after_sigkill(tmp_path, workers, with_its_worker):
    with half_done(tmp_path, workers) as run:
        kill([psutil.Process(run.command.pid), *[run.worker()] * with_its_worker])
    eventually(lambda: not run.leftovers())
    assert run.outcome() == HALF_DONE


def test_nothing_is_left_after_a_hangup_in_the_first_contact(tmp_path):
    with started(tmp_path, (tmp_path / "daemon").exists, "initialize:leave_a_daemon", "session/new:hang") as run:
        run.command.send_signal(signal.SIGHUP)
        assert run.command.wait(120) == 3
    assert run.leftovers() == []
