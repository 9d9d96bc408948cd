"""Starts the program under test, confined by the best means that the machine allows.

On Linux, mounts, Landlock and seccomp apply to one thread and to all that it starts. So a thread confines itself and
starts the programs, while the worker stays free to look at them from outside.
"""

import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from acp_recovery.isolation import landlock, mounts, seatbelt
from acp_recovery.isolation.namespaces import Namespaces
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.isolation.supervised.full_disk import SupervisedDisk
from acp_recovery.isolation.supervised.network import NetworkGuard
from acp_recovery.isolation.supervised.paths import PathGuard
from acp_recovery.isolation.supervised.supervisor import Handlers, can_supervise, supervise
from acp_recovery.isolation.system_tmp import SYSTEM_TMP
from acp_recovery.isolation.writable import SHARED_MEMORY, Writable, shared_memory_is_unused

Means = Literal["mount namespace", "network namespace", "Landlock", "seccomp", "macOS sandbox"]
# What more is supervised. Each held call costs the program time, so a scenario gets only what it needs.
Watch = Literal["nothing", "refusals", "disk"]
Start = Callable[..., "subprocess.Popen[bytes]"]

_MOST_REFUSALS = 10_000


class Isolation(Struct, frozen=True):
    """What confines the program's writes, and what keeps it to loopback, if anything does."""

    writes: Means | None = None
    network: Means | None = None

    def __str__(self) -> str:
        writes = f"writes confined ({self.writes})" if self.writes else "writes not confined"
        reach = f"loopback only ({self.network})" if self.network else "network not restricted"
        return f"throwaway HOME, {writes}, {reach}"


class Launcher:
    """Starts programs that may change only what is `writable`. With `network` they may reach any address.

    `began` is when the run started. Files in shared places that are older than that are the user's.
    """

    def __init__(
        self, sandbox: Sandbox, namespaces: Namespaces, writable: Writable, *, network: bool, began: float
    ) -> None:
        self._sandbox, self.writable = sandbox, writable
        self._mount = partial(mounts.confine, writable, sandbox.root.parent, sandbox.home, namespaces.sockets)
        self._refused: deque[Path] = deque(maxlen=_MOST_REFUSALS)
        self._threads: dict[tuple[Watch, bool], ThreadPoolExecutor] = {}
        self._prefix = seatbelt.prefix(writable, network=network, began=began) if sys.platform == "darwin" else []
        if self._prefix and not seatbelt.works(self._prefix):
            self._prefix = []
        self._supervises = sys.platform == "linux" and can_supervise()
        writes: Means | None = "macOS sandbox" if self._prefix else self._best_on_linux(namespaces)
        reach: Means | None = "network namespace" if namespaces.network else None
        if not (network or reach):
            reach = writes if self._prefix else "seccomp" if self._supervises else None
        self.isolation = Isolation(writes, reach)
        opens_memory = writes == "mount namespace" or shared_memory_is_unused(began)
        self._with_memory = writable.plus(SHARED_MEMORY) if opens_memory else writable
        if sandbox.disk is None and self._supervises:
            sandbox.disk = SupervisedDisk(sandbox.root)

    def starter(self, env: Mapping[str, str], watch: Watch = "nothing") -> Start:
        """A function that starts a program in this environment. It takes the other arguments of Popen."""
        # Landlock cannot tell what is new in /tmp from what is not. Once a program has used it, seccomp always must.
        by_path = watch == "refusals" or self.isolation.writes == "seccomp" or bool(self.writable.new.listed())
        key = watch, by_path and self._supervises
        if key not in self._threads:
            self._threads[key] = self._confined_thread(*key)
        return partial(self._start, self._threads[key], env=env)

    def take_refused(self) -> list[Path]:
        """The path in each refused call that was seen since this was last asked."""
        return [self._refused.popleft() for _ in range(len(self._refused))]

    def _start(self, thread: ThreadPoolExecutor, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return thread.submit(lambda: subprocess.Popen([*self._prefix, *command], **options)).result()

    def _best_on_linux(self, namespaces: Namespaces) -> Means | None:
        if namespaces.mounts and _works_in_a_thread(self._mount):
            return "mount namespace"
        if sys.platform == "linux" and _works_in_a_thread(partial(landlock.confine, self.writable)):
            return "Landlock"
        return "seccomp" if self._supervises else None

    def _confined_thread(self, watch: Watch, by_path: bool) -> ThreadPoolExecutor:
        """A thread for starting programs. With `by_path`, each call that changes a file is looked at."""
        # It lasts as long as the worker, because a program may ask to die with the thread that started it.
        thread, by_mounts = ThreadPoolExecutor(1), self.isolation.writes == "mount namespace"
        if by_mounts:
            thread.submit(self._mount).result()
        elif self.isolation.writes == "Landlock":
            thread.submit(
                landlock.confine, self._with_memory.plus(SYSTEM_TMP) if by_path else self._with_memory
            ).result()
        guard = PathGuard(self._with_memory, self._refused, enforces=not by_mounts)
        handlers: Handlers = guard.content() if by_path else {}
        if by_path or not by_mounts:
            handlers |= guard.attributes()
        if self.isolation.network == "seccomp":
            handlers |= NetworkGuard(self.writable).handlers()
        if watch == "disk" and isinstance(self._sandbox.disk, SupervisedDisk):
            handlers |= self._sandbox.disk.handlers()
        if handlers and self._supervises:
            supervise(thread, handlers, enforces=not by_mounts)
        return thread


def _works_in_a_thread(confine: Callable[[], None]) -> bool:
    with suppress(OSError), ThreadPoolExecutor(1) as trial:
        trial.submit(confine).result()
        return True
    return False
