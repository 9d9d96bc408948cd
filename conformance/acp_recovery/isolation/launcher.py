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
from functools import cached_property, partial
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
    """Its programs may change only the `folders`. With `network` they reach any address. The run `began` then."""

    def __init__(
        self, sandbox: Sandbox, namespaces: Namespaces, folders: Sequence[Path], *, network: bool, began: float
    ) -> None:
        self._sandbox, self._namespaces = sandbox, namespaces
        self.writable = Writable(folders)
        self._refused: deque[Path] = deque(maxlen=_MOST_REFUSALS)
        self._with_memory = Writable([*folders, SHARED_MEMORY]) if shared_memory_is_unused(began) else self.writable
        self._threads: dict[Watch, ThreadPoolExecutor] = {}
        self._prefix: list[str] = []
        self._confine: Callable[[], None] = lambda: None
        writes = self._choose_confinement(network)
        reach: Means | None = "network namespace" if namespaces.network else None
        if not (network or reach):
            reach = writes if self._prefix else "seccomp" if self._supervises else None
        self.isolation = Isolation(writes, reach)
        if sandbox.disk is None and self._supervises:
            sandbox.disk = SupervisedDisk(sandbox.root)

    def starter(self, env: Mapping[str, str], watch: Watch = "nothing") -> Start:
        """A function that starts a program in this environment. It takes the other arguments of Popen."""
        if watch not in self._threads:
            self._threads[watch] = self._confined_thread(watch)
        return partial(self._start, self._threads[watch], env=env)

    def take_refused(self) -> list[Path]:
        """The path in each refused call that was seen since this was last asked."""
        return [self._refused.popleft() for _ in range(len(self._refused))]

    def _start(self, thread: ThreadPoolExecutor, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        return thread.submit(lambda: subprocess.Popen([*self._prefix, *command], **options)).result()

    @cached_property
    def _supervises(self) -> bool:
        return sys.platform == "linux" and can_supervise()

    def _choose_confinement(self, network: bool) -> Means | None:
        if sys.platform != "linux":
            prefix = seatbelt.prefix(self.writable, network=network)
            self._prefix = prefix if seatbelt.works(prefix) else []
            return "macOS sandbox" if self._prefix else None
        choices: dict[Means, Callable[[], None]] = {}
        if self._namespaces.mounts:
            passwd = self._sandbox.root.with_name("passwd")
            mounts.write_passwd(passwd, self._sandbox.home)
            choices["mount namespace"] = partial(mounts.confine, self.writable, passwd, self._namespaces.sockets)
        choices["Landlock"] = partial(landlock.confine, self._with_memory)
        for means, confine in choices.items():
            with suppress(OSError), ThreadPoolExecutor(1) as trial:
                trial.submit(confine).result()
                self._confine = confine
                return means
        return "seccomp" if self._supervises else None

    def _confined_thread(self, watch: Watch) -> ThreadPoolExecutor:
        # It lasts as long as the worker, because a program may ask to die with the thread that started it.
        thread, writes = ThreadPoolExecutor(1), self.isolation.writes
        thread.submit(self._confine).result()
        by_mounts = writes == "mount namespace"
        # A mount namespace has a /dev/shm of its own.
        writable = Writable([*self.writable.folders, SHARED_MEMORY]) if by_mounts else self._with_memory
        guard = PathGuard(writable, self._refused, enforces=not by_mounts)
        handlers: Handlers = {}
        if writes == "seccomp" or watch == "refusals":
            handlers |= guard.content()
        if not by_mounts or watch == "refusals":
            handlers |= guard.attributes()
        if self.isolation.network == "seccomp":
            handlers |= NetworkGuard(self.writable).handlers()
        if watch == "disk" and isinstance(self._sandbox.disk, SupervisedDisk):
            handlers |= self._sandbox.disk.handlers()
        if handlers and self._supervises:
            supervise(thread, handlers)
        return thread
