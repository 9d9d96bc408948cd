"""A full disk without a mount. It does what a full tmpfs does, so that a scenario ends the same way on both.

A file grows to the end of its last page, and into pages that were freed. A write that does not fit is cut short there,
and the next one fails with ENOSPC.
"""

import errno
import mmap
import os
import stat
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
lazy import resource  # Windows has none, and must get as far as being told so.

from acp_recovery.isolation.disk import files_under
from acp_recovery.isolation.supervised.seccomp import Match
from acp_recovery.isolation.supervised.supervisor import Call, Handlers

_AT_OWN_POSITION = 2**64 - 1
_MOST_VECTORS = 1024
_SHORT_WRITE_SECONDS = 1.0


class SupervisedDisk:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._pages: int | None = None

    def fill(self) -> None:
        self._pages = self._pages_used()

    def free(self) -> None:
        self._pages = None

    def handlers(self) -> Handlers:
        def vectors(call: Call) -> int:
            return sum(call.unpack(f"{2 * min(call.arguments[2], _MOST_VECTORS)}N", call.arguments[1])[1::2])

        # For each call: which argument is the file, and what decides the call while the disk is full.
        calls: dict[str, tuple[int, Callable[[Call], int]]] = {
            "write": (0, lambda call: self._write(call, call.arguments[2])),
            "pwrite": (0, lambda call: self._write(call, *call.arguments[2:4])),
            "writev": (0, lambda call: self._write(call, vectors(call))),
            "pwritev": (0, lambda call: self._write(call, vectors(call), call.arguments[3])),
            "pwritev2": (0, lambda call: self._write(call, vectors(call), call.arguments[3])),
            "fallocate": (0, self._allocate),
            # Programs take this answer to mean that they must copy by reading and writing.
            "sendfile": (0, lambda call: errno.EINVAL),
            "splice": (2, lambda call: errno.EINVAL),
            "copy_file_range": (2, lambda call: errno.EINVAL),
        }
        return {Match(name): partial(self._while_full, *how) for name, how in calls.items()}

    def _while_full(self, argument: int, decide: Callable[[Call], int], call: Call) -> int:
        file = call.descriptor(argument)
        on_disk = self._pages is not None and file.readlink().is_relative_to(self._root)
        return decide(call) if on_disk and stat.S_ISREG(file.stat().st_mode) else 0

    def _write(self, call: Call, count: int, offset: int = _AT_OWN_POSITION) -> int:
        file = call.descriptor(0)
        size = file.stat().st_size
        _, position, _, flags = (call.process / "fdinfo" / file.name).read_text().split()[:4]
        start = size if int(flags, 8) & os.O_APPEND else int(position) if offset == _AT_OWN_POSITION else offset
        if not count or start + count <= (limit := self._limit(size, start + count)):
            return 0
        if start >= limit:
            return errno.ENOSPC
        self._cut_short(call, file, limit)
        return 0

    def _allocate(self, call: Call) -> int:
        end = sum(call.arguments[2:4])
        return errno.ENOSPC if end > self._limit(call.descriptor(0).stat().st_size, end) else 0

    def _limit(self, size: int, wanted: int) -> int:
        """How long a file of this size may get. Free pages are counted only if it wants some, as that takes time."""
        pages = _pages(size)
        if _pages(wanted) > pages:
            pages += max((self._pages or 0) - self._pages_used(), 0)
        return pages * mmap.PAGESIZE

    def _pages_used(self) -> int:
        return sum(_pages(file.st_size) for file in files_under(self._root) if stat.S_ISREG(file.st_mode))

    @staticmethod
    def _cut_short(call: Call, file: Path, limit: int) -> None:
        """Only the kernel can move the caller's position in the file, so it gets a size limit for this one write."""
        watched = os.open(file, os.O_PATH)
        before = resource.prlimit(call.thread, resource.RLIMIT_FSIZE)
        try:
            was = os.fstat(watched)
            resource.prlimit(call.thread, resource.RLIMIT_FSIZE, (limit, before[1]))
            call.answer()
            deadline = time.monotonic() + _SHORT_WRITE_SECONDS
            while time.monotonic() < deadline:
                now = os.fstat(watched)
                if (now.st_size, now.st_mtime_ns) != (was.st_size, was.st_mtime_ns):
                    break
                time.sleep(0.001)
        finally:
            os.close(watched)
            resource.prlimit(call.thread, resource.RLIMIT_FSIZE, before)


def _pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE)
