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

from acp_recovery.isolation.killing import is_alive, kill, process_tree
from agents.rig import eventually, noted, processes_of, with_notes
from isolation.machines import prefix

pytestmark = pytest.mark.slow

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
        helpers = process_tree(noted(self.folder, "helper")) if (self.folder / "helper").exists() else []
        return [*processes_of(self.folder), *filter(is_alive, helpers), *(self.folder / "tmp").iterdir()]

    def outcome(self):
        report = json.loads((self.folder / "reports/latest/report.json").read_text())
        return report["verdict"], {result["scenario"]: result["status"] for result in report["results"]}


@contextmanager
def started(folder, ready, *quirks, workers=0, best="namespaces"):
    (folder / "tmp").mkdir()
    (folder / "finishes.toml").write_text(FINISHES)
    (folder / "hangs.toml").write_text(HANGS)
    words = ["--scenario", "finishes.toml", "--scenario", "hangs.toml", "-n", str(workers), "--timeout", "600"]
    with subprocess.Popen(
        [*prefix(best, folder), sys.executable, "-m", "acp_recovery", "run", *words, *with_notes(folder, *quirks)],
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


def half_done(folder, workers, best):
    def ready():
        report = folder / "reports/latest/report.json"
        return (folder / "hanging").exists() and report.exists() and '"passed"' in report.read_text()

    return started(folder, ready, "HangsWhenAsked", workers=workers, best=best)


HALF_DONE = ("inconclusive", {"finishes": "passed", "hangs": "inconclusive"})
ENDINGS = {
    "ctrl-c": (2, "namespaces", lambda run: os.killpg(run.command.pid, signal.SIGINT)),
    "sigterm": (0, "landlock", lambda run: run.command.terminate()),
    "only-worker-killed": (0, "landlock", lambda run: run.worker().kill()),
    "worker-killed": (2, "namespaces", lambda run: run.worker().kill()),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_left_when_the_command_returns(tmp_path, ending):
    workers, best, end = ENDINGS[ending]
    with half_done(tmp_path, workers, best) as run:
        assert len(run.leftovers()) >= 6
        end(run)
        assert run.command.wait(120) == 3
    assert run.leftovers() == []
    assert run.outcome() == HALF_DONE


@pytest.mark.parametrize(
    ("workers", "with_its_worker", "best"), [(2, False, "namespaces"), (0, True, "namespaces"), (0, True, "landlock")]
)
def test_nothing_is_left_soon_after_sigkill(tmp_path, workers, with_its_worker, best):
    with half_done(tmp_path, workers, best) as run:
        kill([psutil.Process(run.command.pid), *[run.worker()] * with_its_worker])
    eventually(lambda: not run.leftovers())
    assert run.outcome() == HALF_DONE


def test_nothing_is_left_after_a_hangup_in_the_first_contact(tmp_path):
    with started(tmp_path, (tmp_path / "daemon").exists, "initialize:leave_a_daemon", "session/new:hang") as run:
        run.command.send_signal(signal.SIGHUP)
        assert run.command.wait(120) == 3
    assert run.leftovers() == []
