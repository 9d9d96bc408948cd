"""However a run ends, it leaves no process, folder or shared memory of a service."""

import os
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from acp_recovery.isolation.killing import kill
from agents.rig import eventually, processes_of
from agents.test_cleanup import HANGS
from isolation.machines import prefix
from services.toys import toy_options


def shared_memory_of_size(size):
    segments = [line for line in Path("/proc/sysvipc/shm").read_text().splitlines() if line.split()[3] == size]
    return [*segments, *Path("/dev/shm").glob(f"toy-{size}-*")]


@contextmanager
def killed_run(folder, best, ready, *modes):
    """Gives the command and its worker once the run is `ready`. When they are gone, nothing may be left."""
    size = str(random.SystemRandom().randrange(10**5, 10**6))  # It tells this test's memory from that of others.
    (folder / "tmp").mkdir()
    (folder / "hangs.toml").write_text(HANGS)
    options = [*toy_options(folder, "shares-memory", *modes, env={"TOY_BYTES": size}), "--scenario", "hangs.toml"]
    options += [] if best == "namespaces" else ["--writable", "/dev/shm"]
    with subprocess.Popen(
        [*prefix(best, folder), sys.executable, "-m", "acp_recovery", "run", "-n", "0", "--timeout", "600", *options],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
    ) as run:
        try:
            eventually(lambda: ready() or run.poll() is not None)
            command = psutil.Process(run.pid)
            [worker] = [child for child in command.children() if "acp_recovery.run.worker_main" in child.cmdline()]
            assert len(shared_memory_of_size(size)) == (0 if best == "namespaces" else 2)
            yield command, worker
            run.wait(120)
        finally:
            run.kill()
    eventually(lambda: not [*processes_of(folder), *(folder / "tmp").iterdir(), *shared_memory_of_size(size)])


@pytest.mark.parametrize(
    ("best", "killed"), [("namespaces", "both"), ("landlock", "command"), ("seccomp", "worker"), ("container", "both")]
)
def test_nothing_is_left_after_sigkill(tmp_path, best, killed):
    with killed_run(tmp_path, best, (tmp_path / "outside/hanging").exists) as (command, worker):
        kill({"command": [command], "worker": [worker], "both": [command, worker]}[killed])


def test_nor_by_a_service_that_dies_with_them_before_it_is_ready(tmp_path):
    def is_noted():
        return any(b"/toy-" in listing.read_bytes() for listing in tmp_path.glob("tmp/*/shared-memory"))

    with killed_run(tmp_path, "landlock", is_noted, "never-listens") as (command, worker):
        kill([command, worker, *worker.children()])
