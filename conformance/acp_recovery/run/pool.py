"""The workers of a run. Each starts when a job first needs it, and all can be stopped at once."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock

from acp_recovery.config.masking import masked
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.run.worker import GroupResult, JobResult, WorkerDied, WorkerProcess
from acp_recovery.scenario.catalogue import AnyScenario
from acp_recovery.subject import Group, Job, Subject

_MOST_AUTOMATIC_WORKERS = 8


class PoolClosed(Exception):
    """The pool was closed, so the job has no result."""


class WorkerPool[S: AnyScenario]:
    """Runs jobs for any thread, each in an idle worker. `threads` has one thread for each worker that `-n` allows."""

    def __init__(self, subject: Subject[S], shared: Path) -> None:
        self.subject, self.shared = subject, shared
        self.size = _automatic_size() if subject.config.workers is None else max(subject.config.workers, 1)
        self.threads = ThreadPoolExecutor(self.size)
        self.agent_starts = 0
        self._workers: set[WorkerProcess] = set()
        self._idle: list[WorkerProcess] = []
        self._lock = Lock()
        self._closed = False

    def run(self, job: Job[S]) -> JobResult:
        try:
            with self._worker() as worker:
                done = worker.run(job)
        except WorkerDied as error:
            return JobResult(job.not_run(masked(str(error), self.subject.secrets)))
        self._count(done.result.agent_starts)
        return done

    def submit(self, jobs: Sequence[Job[S]]) -> list[Future[JobResult]]:
        """Have one thread run the jobs in turn. It takes the worker that was idle last, which is mostly its own."""
        futures = [Future[JobResult]() for _ in jobs]

        def run_in_turn() -> None:
            for job, future in zip(jobs, futures, strict=True):
                try:
                    future.set_result(self.run(job))
                except Exception as error:
                    future.set_exception(error)

        self.threads.submit(run_in_turn)
        return futures

    def run_group(self, group: Group[S]) -> GroupResult:
        try:
            with self._worker() as worker:
                done = worker.run(group)
        except WorkerDied:
            return GroupResult(problem="the suite's worker process died")
        self._count(done.agent_starts)
        return done

    def _count(self, starts: int) -> None:
        with self._lock:
            self.agent_starts += starts

    @contextmanager
    def _worker(self) -> Iterator[WorkerProcess]:
        with self._lock:
            if self._closed:
                raise PoolClosed
            worker = self._idle.pop() if self._idle else WorkerProcess(self.subject, self.shared)
            self._workers.add(worker)
        try:
            yield worker
        except BaseException as error:
            # After an interruption, such as a test's timeout, the worker is still busy with this job.
            worker.close()
            if isinstance(error, WorkerDied) and self._closed:
                raise PoolClosed from None
            raise
        with self._lock:
            self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.interrupt()
        self.threads.shutdown(cancel_futures=True)
        while self._workers:
            self._workers.pop().close()


@contextmanager
def open_pool[S: AnyScenario](subject: Subject[S]) -> Iterator[WorkerPool[S]]:
    """A pool that leaves no process and no folder, however the block or this process ends."""
    with shared_folder() as shared, closing(WorkerPool(subject, shared)) as pool:
        yield pool


def _automatic_size() -> int:
    """One more than the cores, because an agent spends part of each scenario waiting."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, _MOST_AUTOMATIC_WORKERS)
