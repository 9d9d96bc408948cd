"""Shares the time between trying new scenarios and shrinking what failed."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from threading import Lock
from time import monotonic

from acp_recovery.explore.causes import Causes, FoundCause
from acp_recovery.explore.shrinker import Execute, Failure, Shrinker
from acp_recovery.explore.stats import Stats
from acp_recovery.results import Result
from acp_recovery.run.pool import PoolClosed
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.steps import Scenario

_SHRINKING_SECONDS = (30.0, 300.0)
_OVERTIME_SECONDS = (5.0, 60.0)
_MOST_REMEMBERED_BYTES = 256 * 1024 * 1024


class Explorer:
    """Tries and shrinks scenarios in the threads that call `work`: new ones within the budget, all until `end`."""

    def __init__(
        self,
        scenarios: Iterator[Scenario],
        execute: Execute,
        *,
        budget: float = math.inf,
        timeout: float = math.inf,
        causes: Causes | None = None,
        on_cause: Callable[[FoundCause], None] = lambda _: None,
    ) -> None:
        self.causes, self.stats = causes or Causes(), Stats()
        self.began = monotonic()
        self.end = self.began + budget + _within(budget / 5, *_OVERTIME_SECONDS)
        self.exhausted = False
        self._scenarios, self._execute, self._on_cause = scenarios, execute, on_cause
        self._budget, self._timeout = budget, timeout
        self._seconds: Counter[str] = Counter()
        self._remembered: dict[Scenario, JobResult] = {}
        self._lock = Lock()

    def work(self) -> None:
        try:
            while (task := self._next_task()) is not None:
                began = monotonic()
                self._shrink(task) if isinstance(task, Failure) else self._try(task)
                with self._lock:
                    self._seconds[type(task).__name__] += math.ceil((monotonic() - began) * 1000)
        except PoolClosed:
            pass

    def progress(self) -> str:
        with self._lock:
            return f"{self.stats.describe()}; causes found: {len(self.causes.found)}"

    def _next_task(self) -> Failure | Scenario | None:
        with self._lock:
            may_try = monotonic() < self.began + self._budget
            # An agent with many faults would otherwise have all its time spent on the first few scenarios.
            behind = may_try and self._seconds[Failure.__name__] > self._seconds[Scenario.__name__]
            if failure := self.causes.take(only_new=behind):
                return failure
            if may_try:
                if scenario := next(self._scenarios, None):
                    return scenario
                self.exhausted = True
            return self.causes.take()

    def _try(self, scenario: Scenario) -> None:
        began = monotonic()
        try:
            done = self._execute(scenario)
        except PoolClosed:
            self._unfinished(scenario, monotonic() - began)
            raise
        with self._lock:
            self.stats.add(scenario, done)
            for finding in done.result.findings:
                self.causes.note(Failure(scenario, done, finding))

    def _unfinished(self, scenario: Scenario, seconds: float) -> None:
        """Count a scenario that was cut off. Past the timeout it is inconclusive, so that a hang cannot pass."""
        with self._lock:
            if seconds < self._timeout:
                self.stats.statuses["unfinished"] += 1
                return
            reason = f"It was still running after {seconds:.0f} s, when the exploration ended. The agent may hang."
            self.stats.add(scenario, JobResult(Result(scenario="", status="inconclusive", reason=reason)))

    def _shrink(self, failure: Failure) -> None:
        shrinker = Shrinker(failure, self._execute_once)
        try:
            shrinker.shrink(_within(self._budget / 2, *_SHRINKING_SECONDS))
        finally:
            with self._lock:
                cause = self.causes.add(shrinker.best, shrunk=shrinker.finished)
            if cause is not None:
                self._on_cause(cause)

    def _execute_once(self, scenario: Scenario) -> JobResult:
        """Run a scenario, or recall its result: shrinking the several rules that one fault breaks repeats steps."""
        if (done := self._remembered.get(scenario)) is None:
            done = self._execute(scenario)
            with self._lock:
                self.stats.shrinking_runs += 1
                if sum(len(each.history) for each in self._remembered.values()) > _MOST_REMEMBERED_BYTES:
                    self._remembered.clear()
                self._remembered[scenario] = done if done.result.findings else JobResult(done.result)
        return done


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
