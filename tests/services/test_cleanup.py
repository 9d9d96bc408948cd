"""However a run ends, it leaves no process, folder or shared memory of a service."""

import os
import random
import subprocess
import sys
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


@pytest.mark.parametrize(
    ("best", "killed"), [("namespaces", "both"), ("landlock", "command"), ("seccomp", "worker"), ("container", "both")]
)
def test_nothing_is_left_after_sigkill(tmp_path, best, killed):
    size = str(random.SystemRandom().randrange(10**5, 10**6))  # It tells this test's memory from that of others.
    (tmp_path / "tmp").mkdir()
    (tmp_path / "hangs.toml").write_text(HANGS)
    options = [*toy_options(tmp_path, "shares-memory", env={"TOY_BYTES": size}), "--scenario", "hangs.toml"]
    options += [] if best == "namespaces" else ["--writable", "/dev/shm"]
    with subprocess.Popen(
        [*prefix(best, tmp_path), sys.executable, "-m", "acp_recovery", "run", "-n", "0", "--timeout", "600", *options],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    ) as run:
        try:
            eventually(lambda: (tmp_path / "outside/hanging").exists() or run.poll() is not None)
            command = psutil.Process(run.pid)
            [worker] = [child for child in command.children() if "acp_recovery.run.worker_main" in child.cmdline()]
            assert len(shared_memory_of_size(size)) == (0 if best == "namespaces" else 2)
            kill({"command": [command], "worker": [worker], "both": [command, worker]}[killed])
            run.wait(120)
        finally:
            run.kill()
    eventually(lambda: not [*processes_of(tmp_path), *(tmp_path / "tmp").iterdir(), *shared_memory_of_size(size)])
