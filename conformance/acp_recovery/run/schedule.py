"""Runs the jobs of a plan: some in groups, the rest alone, and alone again each whose shared result cannot stand."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from acp_recovery.results import Result
from acp_recovery.run.pool import WorkerPool
from acp_recovery.run.trust import Trust
from acp_recovery.run.worker import GroupResult, JobResult, SharedResult
from acp_recovery.scenario.catalogue import AnyScenario
from acp_recovery.subject import Group, Job
from acp_recovery.text import counted

type _Played[S: AnyScenario] = tuple[Group[S], GroupResult]


@dataclass(frozen=True)
class _Due[S: AnyScenario]:
    """A job that has no final result yet, and what it gave in a group."""

    job: Job[S]
    shared: SharedResult | None = None


class Schedule[S: AnyScenario]:
    """`say` is told why the scenarios of a group have to run alone after all."""

    def __init__(self, jobs: Sequence[Job[S]], pool: WorkerPool[S], trust: Trust, say: Callable[[str], None]) -> None:
        self._jobs, self._pool, self._trust, self._say = {job.scenario: job for job in jobs}, pool, trust, say
        self._running: dict[Future[JobResult], _Due[S]] = {}
        self._alone: dict[S, Result] = {}

    def results(self, groups: Sequence[Group[S]]) -> Iterator[JobResult]:
        """The result of each job, as it comes. Those of groups wait for all groups, as any may show a mix-up."""
        witnesses = {job.scenario: job for group in groups for job in group.witnesses}
        grouped = {job.scenario for group in groups for job in group.jobs}
        alone = [self._jobs.get(scenario, job) for scenario, job in witnesses.items()]
        alone += [job for job in self._jobs.values() if job.scenario not in grouped]
        batches: dict[Hashable, list[_Due[S]]] = defaultdict(list)
        for job in alone:
            # Groups keep the other workers busy, so one worker can take all that open alike, and build that once.
            batches[(bool(groups) and self._pool.subject.opening(job.scenario)) or job.scenario].append(_Due(job))
        # Groups take longest, so they start first, unless a failure is wanted soon.
        queue = list(batches.values())
        while queue and self._pool.subject.config.fail_fast:
            self._start(*queue.pop(0))
        futures = [self._pool.threads.submit(self._run_group, group) for group in groups]
        for batch in sorted(queue, key=len, reverse=True):
            self._start(*batch)
        while (unfinished := [each for each in futures if not each.done()]) or witnesses.keys() - self._alone.keys():
            yield from self._next_results(unfinished)
        yield from self._confirmed(list(self._members([future.result() for future in futures])))

    def _run_group(self, group: Group[S]) -> _Played[S]:
        """If one scenario breaks the group, the others get a second try. It then comes last, with no result."""
        done = self._pool.run_group(group)
        if not done.culprit or done.culprit in (job.header.scenario for job in group.witnesses):
            return group, done
        others = [job for job in group.jobs if job.header.scenario != done.culprit]
        culprit = [job for job in group.jobs if job.header.scenario == done.culprit]
        return Group([*others, *culprit], group.witnesses), self._pool.run_group(Group(others, group.witnesses))

    def _members(self, played: Sequence[_Played[S]]) -> Iterator[_Due[S]]:
        mixed = next((done.problem for _, done in played if done.is_mixed), "")
        for group, done in played:
            witnesses = {job.scenario for job in group.witnesses}
            pairs = [(job.scenario, shared) for job, shared in zip_longest(group.jobs, done.results) if job]
            compared = ((shared, self._alone[scenario]) for scenario, shared in pairs if scenario in witnesses)
            members = [(self._jobs[scenario], shared) for scenario, shared in pairs if scenario not in witnesses]
            if problem := mixed or done.problem or self._trust.objection(compared):
                self._say(f"{counted(len(members), 'scenario')} will run alone, because {problem}.")
            yield from (_Due(job, None if problem else shared) for job, shared in members)

    def _confirmed(self, waiting: list[_Due[S]]) -> Iterator[JobResult]:
        while waiting or self._running:
            for due in list(waiting):
                if due.shared is None:
                    self._start(due)
                elif not self._trust.doubts(due.shared):
                    yield due.shared.done
                elif self._is_worth_confirming(due.shared):
                    self._start(due)
                else:
                    continue
                waiting.remove(due)
            yield from self._next_results([])

    def _is_worth_confirming(self, shared: SharedResult) -> bool:
        """Not while scenarios that have been started may confirm the same."""
        running = [self._trust.doubts(due.shared) for due in self._running.values() if due.shared]
        return len(self._running) < self._pool.size and bool(self._trust.doubts(shared).difference(*running))

    def _start(self, *batch: _Due[S]) -> None:
        self._running |= zip(self._pool.submit([due.job for due in batch]), batch, strict=True)

    def _next_results(self, or_else: Sequence[Future[Any]]) -> Iterator[JobResult]:
        finished, _ = wait([*self._running, *or_else], return_when=FIRST_COMPLETED)
        for future in [future for future in self._running if future in finished]:
            due, done = self._running.pop(future), future.result()
            self._alone[due.job.scenario] = done.result
            self._trust.note(done.result, due.shared)
            if due.job.scenario in self._jobs:
                yield done
