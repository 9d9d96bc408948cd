"""Ending processes, always by id, with all that they started."""

import hashlib
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

# In the environment of a worker, with its folder as the value.
WORKER_VARIABLE = "ACP_RECOVERY_WORKER"
# Linux ignores the limit on file locks, and every process inherits it, whatever it does to its session and environment.
_RLIMIT_LOCKS = 10


def tag_descendants(root: Path) -> None:
    """Mark this process and all that it will start as those of `root`, so that they can be found if it is killed."""
    if sys.platform == "linux":
        # Under another run it may not be raised, and the outer run's tag stays.
        with suppress(ValueError, OSError):
            psutil.Process().rlimit(_RLIMIT_LOCKS, (_tag(root), _tag(root)))


def process_tree(pid: int) -> list[psutil.Process]:
    """A process and its descendants, parents first."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill(processes: Collection[psutil.Process]) -> None:
    """Kill processes. All are stopped first, so that none sees another die and writes a last word about it."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)


def kill_descendants() -> None:
    """End and reap all that this process started, including orphans that came back to it."""
    for _ in range(100):
        descendants = process_tree(os.getpid())[1:]
        if not descendants:
            return
        kill(descendants)
        psutil.wait_procs(descendants, timeout=0.2)


def kill_leftovers(root: Path) -> None:
    """End all that a worker started. Only on Linux do orphans come back to it, so elsewhere they are searched for."""
    kill_descendants()
    if sys.platform != "linux":
        kill_processes_under(root)


def kill_processes_under(root: Path) -> None:
    """End each process that has the tag of `root` or its HOME there, and the worker, with their descendants.

    That finds orphans where they do not come back to their ancestor, or the ancestor is dead.
    """
    for _ in range(10):
        found = [member for pid in psutil.pids() if _belongs_to(root, pid) for member in process_tree(pid)]
        if not found:
            return
        kill(found)
        # Not wait_procs: it would take a worker's exit status from the pool.
        deadline = time.monotonic() + 1
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _tag(root: Path) -> int:
    return 2**60 + int.from_bytes(hashlib.sha256(bytes(root)).digest()[:7])


def _belongs_to(root: Path, pid: int) -> bool:
    if pid == os.getpid():
        return False
    try:
        process = psutil.Process(pid)
        if sys.platform == "linux" and process.rlimit(_RLIMIT_LOCKS)[1] == _tag(root):
            return is_alive(process)
        variables = process.environ()
    except (psutil.Error, OSError):
        return False
    return any(Path(variables.get(name, "/")).is_relative_to(root) for name in ("HOME", WORKER_VARIABLE))
