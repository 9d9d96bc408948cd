"""One run of a program that a profile names beside the agent, such as a database server or an export."""

import asyncio
import errno
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from acp_recovery.history.events import Culprit
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing
from acp_recovery.isolation.launcher import Start

_TAIL_BYTES, _TAIL_LINES = 1500, 15


class Helper:
    """A started program. `title` begins each message about it. Its stdout and stderr go to the file `output`."""

    def __init__(
        self, title: str, culprit: Culprit, command: Sequence[str], cwd: Path, start: Start, output: Path
    ) -> None:
        self._title, self._culprit, self._output = title, culprit, output
        output.unlink(missing_ok=True)
        with output.open("ab") as file:
            try:
                self.popen = start(
                    command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
                )
            except OSError as error:
                hint = " Check the #! line at its top." if error.errno in (errno.ENOENT, errno.ENOEXEC) else ""
                raise self.failure(f"could not be started: {error.strerror}.{hint}") from None

    @property
    def status(self) -> int | None:
        return self.popen.poll()

    @property
    def ending(self) -> str:
        status = self.status or 0
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def describe_output(self) -> str:
        with self._output.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").strip().split("\n")
        tail = "\n".join(lines[-_TAIL_LINES:])
        return tail and f" The end of its output:\n{tail}"

    def failure(self, what: str) -> Abandon:
        return Abandon(f"{self._title} {what}{self.describe_output()}", culprit=self._culprit)

    async def ends_within(self, seconds: float, recorder: Recorder) -> bool:
        """Wait for it to exit. If it does not, it is killed with all that it started."""
        exited = asyncio.ensure_future(asyncio.to_thread(self.popen.wait))
        exited.add_done_callback(lambda _: recorder.wake())
        try:
            return await recorder.within(seconds, exited.done)
        except Abandon as limit:
            raise limit if limit.culprit else self.failure(f"was stopped. {limit.reason}") from None
        finally:
            if not exited.done():
                killing.kill(killing.process_tree(self.popen.pid))

    async def finish(self, recorder: Recorder) -> None:
        """Wait for it to exit, with any status."""
        if not await self.ends_within(recorder.timeout, recorder):
            raise self.failure(f"did not end in {recorder.timeout:g} s. If it is only slow, raise --timeout.")

    def terminate(self) -> None:
        """Send SIGTERM to its group, which also reaches a server that a shell script started."""
        if self.status is None:
            with suppress(OSError):
                os.killpg(self.popen.pid, signal.SIGTERM)
