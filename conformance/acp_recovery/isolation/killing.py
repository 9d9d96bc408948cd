"""Ending processes, always by id, with all that they started."""

import hashlib
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from acp_recovery.isolation.shared_memory import note_shared_memory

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


def is_stopped(pid: int) -> bool:
    """Whether a signal such as SIGSTOP holds this process or one of its descendants."""
    with suppress(psutil.Error):
        return any(process.status() == psutil.STATUS_STOPPED for process in process_tree(pid))
    return False


def kill(processes: Collection[psutil.Process]) -> None:
    """Kill processes. All are stopped first, so that none sees another die and writes a last word about it."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)


def children_by_session() -> Iterator[tuple[int, psutil.Process]]:
    """The children of this process, adopted ones too, each with the id of its session."""
    for child in psutil.Process().children() if _has_children() else ():
        try:
            yield os.getsid(child.pid), child
        except OSError:
            yield 0, child


def kill_descendants(spared: Collection[int] = ()) -> None:
    """End and reap all that this process started, including orphans that came back to it.

    The children in the `spared` sessions stay, with their descendants.
    """
    for _ in range(100):
        children = [child for session, child in children_by_session() if session not in spared]
        descendants = [member for child in children for member in process_tree(child.pid)]
        if not descendants:
            return
        kill(descendants)
        psutil.wait_procs(descendants, timeout=0.2)


def kill_leftovers(root: Path, spared: Collection[int] = ()) -> None:
    """End all that a worker started. Only on Linux do orphans come back to it, so elsewhere they are searched for."""
    kill_descendants(spared)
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
        note_shared_memory(root, found)
        kill(found)
        # Not wait_procs: it would take a worker's exit status from the pool.
        deadline = time.monotonic() + 1
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_children() -> bool:
    """Ask the kernel, and reap nothing. To list children, psutil reads about every process on the machine."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _tag(root: Path) -> int:
    return 2**60 + int.from_bytes(hashlib.sha256(bytes(root)).digest()[:7])


def _tag_of(pid: int) -> int:
    # Not by prlimit, which root in a container may not use on the processes of another user.
    limit = re.search(rb"Max file locks +\S+ +(\d+)", Path(f"/proc/{pid}/limits").read_bytes())
    return int(limit[1]) if limit else 0


def _belongs_to(root: Path, pid: int) -> bool:
    if pid == os.getpid():
        return False
    try:
        process = psutil.Process(pid)
        if sys.platform == "linux" and _tag_of(pid) == _tag(root):
            return is_alive(process)
        variables = process.environ()
    except psutil.Error, OSError:
        return False
    return any(Path(variables.get(name, "/")).is_relative_to(root) for name in ("HOME", WORKER_VARIABLE))
