"""One run of the program under test.

It has plain pipes and a thread that waits for it: asyncio's subprocesses report no exit while a daemon holds a pipe.
"""

import asyncio
import codecs
import errno
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from acp_recovery.history.events import END_OF_STDERR, Exited, Started, Stderr
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing
from acp_recovery.isolation.launcher import Start

KEPT_STDERR_BYTES = 256 * 1024
_TAIL = 1500
# Each read is an event, so even a read of one byte counts for this much.
_LEAST_READ = 64


class Process(asyncio.Protocol):
    """A started program. With `stdio` the caller reads its stdout. Otherwise that is recorded along with stderr."""

    def __init__(
        self, number: int, command: Sequence[str], cwd: Path, start: Start, recorder: Recorder, *, stdio: bool
    ) -> None:
        self.number = number
        self.status: int | None = None
        self._recorder = recorder
        self._stderr_bytes = 0
        self._tail = b""
        self._stderr: asyncio.BaseTransport | None = None
        self._stderr_ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tree: set[psutil.Process] = set()
        try:
            self.popen = start(
                command,
                cwd=cwd,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stdio else subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            # The program was found before the run began, so what is missing or unfit is its interpreter.
            hint = " Check the #! line at its top." if error.errno in (errno.ENOENT, errno.ENOEXEC) else ""
            raise Abandon(f"{command[0]} could not be started: {error.strerror}.{hint}") from None
        recorder.add(Started, process=number)

    def describe_stderr(self) -> str:
        tail = self._tail.decode(errors="replace").strip()
        return tail and END_OF_STDERR + tail

    async def watch(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=lambda: loop.call_soon_threadsafe(self._exited, self.popen.wait()), daemon=True).start()
        self._stderr, _ = await loop.connect_read_pipe(lambda: self, self.popen.stderr or self.popen.stdout)

    def data_received(self, data: bytes) -> None:
        """Record stderr up to a limit. The rest is dropped, and changes no verdict."""
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]
        if (room := KEPT_STDERR_BYTES - self._stderr_bytes) > 0:
            self._recorder.add(Stderr, process=self.number, text=self._decoder.decode(data[:room]))
            self._stderr_bytes += max(len(data), _LEAST_READ)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stderr_ended = True
        self._recorder.wake()

    def note_children(self) -> None:
        """Remember its children. Call this before anything that may end the process, after which they are orphans."""
        if self.status is None:
            self._tree.update(killing.process_tree(self.popen.pid))

    def terminate(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self.popen.pid, signal.SIGTERM)

    async def ends_within(self, seconds: float) -> bool:
        """Wait for it to exit. Its children get a moment too, since one of them may write the store."""
        if not await self._recorder.within(seconds, lambda: self.status is not None):
            return False
        await self._recorder.poll(min(seconds, 1.0), lambda: not any(map(killing.is_alive, self._tree)))
        return True

    async def describe_exit(self) -> str:
        """How it ended, if it has, and the end of its stderr."""
        await self._recorder.within(1.0, lambda: self.status is not None and self._stderr_ended)
        return ("" if self.status is None else f" It exited with status {self.status}.") + self.describe_stderr()

    async def kill(self) -> None:
        self.note_children()
        killing.kill(self._tree)
        await self._recorder.poll(5.0, lambda: self.status is not None, every=0.002)
        if self._stderr is not None:
            self._stderr.close()
        if self.popen.stdin is not None and self.popen.stderr is None:
            self.popen.stdin.close()

    def _exited(self, status: int) -> None:
        self.status = status
        self._recorder.add(Exited, process=self.number, status=status)
