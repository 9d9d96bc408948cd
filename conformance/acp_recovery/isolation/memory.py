"""The memory that a program and its children hold."""

import threading
from contextlib import suppress
from typing import Self

import psutil

from acp_recovery.isolation.killing import process_tree

_SAMPLE_SECONDS = 0.02


def resident_bytes(pid: int) -> int:
    resident = 0
    for process in process_tree(pid):
        with suppress(psutil.Error):
            resident += process.memory_info().rss
    return resident


class PeakMemory:
    """Samples the resident memory inside a `with` block. It has a thread, as the event loop is busy with the replay."""

    def __init__(self, pid: int | None) -> None:
        self.bytes: int | None = None
        self._pid, self._done = pid, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while self._pid is not None:
            self.bytes = max(self.bytes or 0, resident_bytes(self._pid))
            if self._done.wait(_SAMPLE_SECONDS):
                return
