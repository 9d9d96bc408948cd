"""Threads that each run scenarios in a lab of their own, and can all be stopped at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Lock
from time import monotonic

from acp_recovery.config.target import Target
from acp_recovery.plugin.plan import Plan
from acp_recovery.report.model import Result
from acp_recovery.run.worker import Lab, LabFailed, Outcome
from acp_recovery.scenario.steps import Scenario
from acp_recovery.subject import job_for

Examine = Callable[[Scenario], Outcome]


class Stopped(Exception):
    """The crew was stopped, so the scenario has no outcome."""


class Crew:
    def __init__(self, plan: Plan, target: Target, size: int) -> None:
        self.agent_starts = 0
        self._plan, self._target, self._size = plan, target, size
        self._idle: list[Lab] = []
        self._busy: set[Lab] = set()
        self._lock = Lock()
        self._stopped = False
        self._threads = ThreadPoolExecutor(size)

    def examine(self, scenario: Scenario) -> Outcome:
        with self._lock:
            if self._stopped:
                raise Stopped
            lab = self._idle.pop() if self._idle else Lab(self._plan.setup)
            self._busy.add(lab)
        try:
            outcome = lab.run(job_for(scenario, self._target, self._plan.facts))
        except LabFailed as failure:
            lab.close()
            with self._lock:
                self._busy.remove(lab)
            if self._stopped:
                raise Stopped from None
            return Outcome(Result(scenario=scenario.id, status="inconclusive", reason=str(failure), unjudged=True), b"")
        with self._lock:
            self._busy.remove(lab)
            self._idle.append(lab)
            self.agent_starts += outcome.result.agent_starts
        return outcome

    def examine_all(self, scenarios: Sequence[Scenario]) -> list[Outcome]:
        """For the main thread, where Ctrl-C could otherwise strand a lab."""
        return list(self._threads.map(self.examine, scenarios))

    def work(self, task: Callable[[], None], *, until: float, tick: Callable[[], None], every: float) -> None:
        """Run `task` in each thread, until all of them return or the time has come."""
        running = {self._threads.submit(task) for _ in range(self._size)}
        while running and (left := until - monotonic()) > 0:
            ended, running = wait(running, min(every, left), FIRST_EXCEPTION)
            for future in ended:
                future.result()
            if running:
                tick()

    def close(self) -> None:
        with self._lock:
            self._stopped = True
            for lab in self._busy:
                lab.interrupt()
        self._threads.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().close()
