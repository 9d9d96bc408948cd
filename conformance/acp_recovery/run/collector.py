"""Collects the results of a plan's jobs, and accounts for the jobs that gave none."""

from typing import Any

from msgspec.structs import replace

from acp_recovery.report.model import Report
from acp_recovery.results import Result
from acp_recovery.run.failed import Rerun
from acp_recovery.run.plan import Plan
from acp_recovery.run.recording import RunRecorder
from acp_recovery.run.worker import JobResult
from acp_recovery.text import counted


class ResultCollector:
    """The results of one plan. `selected` has the jobs that are due: fewer than the plan's if pytest deselects some."""

    def __init__(self, plan: Plan[Any], recorder: RunRecorder, rerun: Rerun) -> None:
        self.plan, self.selected, self._recorder, self._rerun = plan, plan.jobs, recorder, rerun
        # A remote worker's machine may isolate less than this one.
        self._isolations = {plan.run.isolation: None}

    def add(self, done: JobResult) -> Result:
        self._isolations[str(done.isolation or "")] = None
        result = self._recorder.add(self._rerun.checked(done.result, self.plan.run), done.history, done.kept)
        self.note_progress()
        return result

    def note_progress(self) -> None:
        run = self._rerun.noted_in(self.plan.run, self._recorder.results)
        self._recorder.note_progress(self.plan.program, run, self._waiting())

    def close(self, agent_starts: int = 0, *, interrupted: bool = False) -> Report:
        """Write the reports. A selected job with no result is inconclusive.

        `agent_starts` counts all starts, with those for results that were not used, where they are known.
        """
        plan = self.plan
        run = replace(plan.run, isolation=" / ".join(filter(None, self._isolations)))
        if len(self.selected) < len(plan.jobs):
            names = {job.header.scenario for job in self.selected}
            run = replace(run, partial=True, planned=[name for name in run.planned if name in names])
        problem = plan.preflight.problem
        if left := [self._recorder.add(result) for result in self._waiting()]:
            how = "was interrupted" if interrupted else "stopped"
            problem = problem or f"The run {how} with {counted(len(left), 'scenario')} left."
        run = self._rerun.noted_in(run, self._recorder.results)
        in_results = sum(result.agent_starts for result in self._recorder.results.values())
        others = max(agent_starts - in_results, plan.preflight.agent_starts)
        return self._recorder.close(plan.program, run, problem=problem, other_starts=others)

    def _waiting(self) -> list[Result]:
        return [job.not_run("Not run.") for job in self.selected if job.header.scenario not in self._recorder.results]
