"""Ending processes, always by id, with all that they started."""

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
    """End each process whose HOME is under `root`, and the worker that owns it, with their descendants.

    That finds orphans where they do not come back to their ancestor, or the ancestor is dead.
    """
    for _ in range(10):
        found = [member for pid in psutil.pids() if _has_home_under(root, pid) for member in process_tree(pid)]
        if not found:
            return
        kill(found)
        # Not wait_procs: it would take a worker's exit status from the pool.
        deadline = time.monotonic() + 1
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_home_under(root: Path, pid: int) -> bool:
    try:
        variables = psutil.Process(pid).environ() if pid != os.getpid() else {}
    except (psutil.Error, OSError):
        return False
    return any(Path(variables.get(name, "/")).is_relative_to(root) for name in ("HOME", WORKER_VARIABLE))
