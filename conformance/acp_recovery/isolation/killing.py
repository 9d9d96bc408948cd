"""Ending processes, always by id, with all that they started."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

# In the environment of a lab, with its folder as the value.
LAB_VARIABLE = "ACP_RECOVERY_LAB"


def family_of(pid: int) -> list[psutil.Process]:
    """A process and its descendants, eldest first."""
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
    """All are stopped before any is killed, so that none sees another die and writes a last word about it."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)


def kill_descendants() -> None:
    """End and reap all that this process started, including orphans that came back to it."""
    for _ in range(100):
        descendants = family_of(os.getpid())[1:]
        if not descendants:
            return
        kill(descendants)
        psutil.wait_procs(descendants, timeout=0.2)


def kill_dwellers(root: Path) -> None:
    """End each process whose HOME is under `root`, and the lab that owns it, with their descendants.

    That finds orphans where they do not come back to their ancestor, or the ancestor is dead.
    """
    for _ in range(10):
        dwellers = [member for pid in psutil.pids() if _dwells_in(root, pid) for member in family_of(pid)]
        if not dwellers:
            return
        kill(dwellers)
        # Not wait_procs: it would take a lab's exit status from the lab's owner.
        deadline = time.monotonic() + 1
        while any(map(is_alive, dwellers)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _dwells_in(root: Path, pid: int) -> bool:
    try:
        variables = psutil.Process(pid).environ() if pid != os.getpid() else {}
    except (psutil.Error, OSError):
        return False
    return any(Path(variables.get(name, "/")).is_relative_to(root) for name in ("HOME", LAB_VARIABLE))
