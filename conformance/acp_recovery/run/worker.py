"""A worker is a process that runs one job after another. `worker_main` is its inside, and this is its handle.

It is a process of its own so that isolation never touches the command or pytest. It enters the namespaces, so the
model, the proxy and the agent share one loopback. It adopts orphans. And it cleans up when its connection ends, which
happens however its owner dies.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, overload

from msgspec import Struct

from acp_recovery.history.events import SUITE_FAILED, Abandoned, History
from acp_recovery.isolation.cleanup import make_worker_folder
from acp_recovery.isolation.killing import WORKER_VARIABLE, kill_processes_under
from acp_recovery.isolation.launcher import Isolation
from acp_recovery.isolation.sandbox import remove_run_folder
from acp_recovery.results import Result
from acp_recovery.subject import Group, Job, Subject


class JobResult(Struct, frozen=True):
    """What a job gives: its result, its history file, the isolation that it ran under, and the files to keep."""

    result: Result
    history: bytes = b""
    isolation: Isolation | None = None
    kept: dict[str, bytes] = {}


class SharedResult(Struct, frozen=True):
    done: JobResult
    writes_late: bool


class GroupResult(Struct, frozen=True):
    """The result that each job of a group gave, or else why it gave none, as `GroupBroken` has it."""

    results: list[SharedResult | None] = []
    problem: str = ""
    culprit: str = ""
    is_mixed: bool = False
    agent_starts: int = 0


class WorkerDied(Exception):
    pass


class WorkerProcess:
    def __init__(self, subject: Subject[Any], shared: Path) -> None:
        self._root = make_worker_folder(shared)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        # A session of its own keeps Ctrl-C from it, so that it is told to stop in one way only.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "acp_recovery.run.worker_main", str(self._root)],
                env={**os.environ, WORKER_VARIABLE: str(self._root)},
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        with suppress(ConnectionError):
            self._connection.send((subject, str(shared)))

    @overload
    def run(self, work: Job[Any]) -> JobResult: ...
    @overload
    def run(self, work: Group[Any]) -> GroupResult: ...
    def run(self, work: Job[Any] | Group[Any]) -> Any:
        try:
            self._connection.send(work)
            return self._connection.recv()
        except EOFError, OSError:
            status = self._process.wait()
            self._output.seek(0)
            said = self._output.read().decode(errors="replace").strip()[-2000:]
            raise WorkerDied(f"The suite's worker process ended with status {status}. {said}".strip()) from None

    def interrupt(self) -> None:
        """Ask it to stop. A `run` in another thread then raises WorkerDied."""
        self._process.terminate()

    def close(self) -> None:
        self._connection.close()
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(20)
        if self._root.exists():
            kill_processes_under(self._root)
            self._process.kill()
            self._process.wait()
            remove_run_folder(self._root)


def suite_failure(job: Job[Any], details: str) -> History:
    """The history of a job in which the suite itself failed."""
    reason = f"{SUITE_FAILED}, so the {job.header.subject} was not judged. Please report this:\n{details}"
    return History(job.header, [Abandoned(status="inconclusive", reason=reason)])
