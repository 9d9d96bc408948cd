"""Answers the system calls that a filter holds back."""

import errno
import os
import select
import struct
import subprocess
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import fcntl  # Windows has none, and must get as far as being told so.

from acp_recovery.isolation.supervised.seccomp import NUMBERS, Match, install_filter

_RECEIVE, _SEND, _PROCEED = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_LONGEST_PATH, _LONGEST_ADDRESS = 4096, 128


class Call:
    """A system call that waits. `thread` is the id of its caller."""

    def __init__(self, listener: int, notification: bytes) -> None:
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        self.arguments: list[int] = arguments
        self.process = Path(f"/proc/{self.thread}")
        self.answered = False

    def read(self, address: int, size: int) -> bytes:
        with (self.process / "mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def text(self, argument: int) -> str:
        address = self.arguments[argument]
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""

    def address(self, pointer: int, size: int) -> bytes:
        return self.read(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))

    def descriptor(self, argument: int) -> Path:
        """The link to an open file of the caller. A negative number stands for its working directory."""
        number = self.arguments[argument] & 0xFFFFFFFF
        return self.process / ("cwd" if number >> 31 else f"fd/{number}")

    def answer(self, error: int = 0) -> None:
        """Fail the call with this errno, or with none let it proceed."""
        self.answered = True
        # A signal may have ended the wait.
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, -error, 0 if error else _PROCEED))


# Each returns the errno with which its call fails, or 0 to let it proceed.
Handlers = dict[Match, Callable[[Call], int]]


def supervise(thread: ThreadPoolExecutor, handlers: Handlers, *, enforces: bool = True) -> None:
    """From now on the handlers decide these calls, for the executor's one thread and all that it starts.

    If it `enforces` anything, a call whose arguments may not be read is refused.
    """
    listener = thread.submit(install_filter, handlers).result()
    by_number = {NUMBERS[match.name]: handler for match, handler in handlers.items() if match.name in NUMBERS}
    threading.Thread(target=_serve, args=(listener, by_number, enforces), daemon=True).start()


def can_supervise() -> bool:
    """Whether calls can be held, read and let through. An old kernel or a ban on debuggers prevents that."""
    paths: list[str] = []

    def opened(argument: int) -> Callable[[Call], int]:
        def note(call: Call) -> int:
            paths.append(call.text(argument))
            return 0

        return note

    with suppress(OSError), ThreadPoolExecutor(1) as thread:
        supervise(thread, {Match("open", 1, os.O_CREAT): opened(0), Match("openat", 2, os.O_CREAT): opened(1)})
        return thread.submit(subprocess.call, ["/bin/sh", "-c", f": >{os.devnull}"]).result() == 0 and bool(paths)
    return False


def _serve(listener: int, handlers: Mapping[int, Callable[[Call], int]], enforces: bool) -> None:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    # Once it is closed, each held call fails. So an error here cannot leave the program waiting.
    with open(listener, "rb", buffering=0), suppress(OSError):
        while waiting.poll()[0][1] & select.POLLIN:
            with suppress(FileNotFoundError, InterruptedError):
                call = Call(listener, fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size)))
                _decide(call, handlers[call.number], enforces)


def _decide(call: Call, handler: Callable[[Call], int], enforces: bool) -> None:
    try:
        error = handler(call)
    except PermissionError:
        error = errno.EACCES if enforces else 0
    except OSError, OverflowError, ValueError, struct.error:
        # The caller is gone, or gave a bad address, descriptor or folder, for which the kernel has the right error.
        error = 0
    if not call.answered:
        call.answer(error)
