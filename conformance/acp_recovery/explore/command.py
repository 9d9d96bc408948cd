"""An exploration, from its options to its report."""

import math
from concurrent.futures import FIRST_EXCEPTION, wait
from time import monotonic

from hypothesis.configuration import set_hypothesis_home_dir
from msgspec.structs import replace

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.config.options import Config
from acp_recovery.config.target import Target
from acp_recovery.explore.causes import Causes
from acp_recovery.explore.explorer import Explorer
from acp_recovery.explore.features import SHOWN_BY_RUNNING, applicable_features
from acp_recovery.explore.found import FoundWriter
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.explore.stats import STATUSES, inconclusive_name
from acp_recovery.explore.sweep import Sweep
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import say
from acp_recovery.results import Result
from acp_recovery.run.plan import make_plan
from acp_recovery.run.pool import WorkerPool, open_pool
from acp_recovery.run.recording import RunRecorder
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.steps import Scenario

DEFAULT_BUDGET = 120.0
_PROGRESS_SECONDS = 10.0


def explore(config: Config) -> Report:
    recorder = RunRecorder(config)
    subject = AgentSubject(config, say)
    recorder.begin()
    with open_pool(subject) as pool:
        set_hypothesis_home_dir(pool.shared / "hypothesis")
        exploration = _Exploration(pool, recorder)
        try:
            problem = exploration.plan.preflight.problem or exploration.run(subject.target)
        except KeyboardInterrupt:
            problem = "The exploration was interrupted."
    return exploration.report(problem)


class _Exploration:
    """One exploration. Once the pool is closed, `report` has all that was found, however `run` ended."""

    def __init__(self, pool: WorkerPool[Scenario], recorder: RunRecorder) -> None:
        self.plan = make_plan(pool)
        self._pool, self._config, self._recorder = pool, pool.subject.config, recorder
        self._explorer = Explorer(iter(()), self._execute)
        self._limits = [*self.plan.run.limits]

    def run(self, target: Target) -> str:
        """Explore until the budget is spent. Returns why the exploration fell short, if it did."""
        config, baseline = self._config, self._recorder.baseline
        self._recorder.note_progress(self.plan.program, self.plan.run, [])
        to_try = ("tear",) if config.sweep else SHOWN_BY_RUNNING
        scope, obstacles = applicable_features(self._pool, self.plan, target, to_try)
        for reason in obstacles:
            self._recorder.add(Result(scenario=inconclusive_name(reason), status="inconclusive", reason=reason))
        sweep = Sweep(scope, self._execute) if config.sweep else None
        if sweep and sweep.problem:
            return sweep.problem
        if sweep and not scope.has("tear"):
            self._limits.append("No store was seen to grow by appending, so the sweep cut none.")
        self._explorer = explorer = Explorer(
            sweep.scenarios() if sweep else generate_scenarios(scope, config.seed),
            sweep.execute if sweep else self._execute,
            budget=config.budget or (math.inf if sweep else DEFAULT_BUDGET),
            timeout=self._pool.subject.timeout,
            causes=Causes({entry.scenario for entry in baseline.known}, baseline.from_catalogue),
            on_cause=lambda cause: self._say(f"found {cause.name} ({cause.failure.finding.severity})"),
        )
        running = {self._pool.threads.submit(explorer.work) for _ in range(self._pool.size)}
        while running and (left := explorer.end - monotonic()) > 0:
            ended, running = wait(running, min(_PROGRESS_SECONDS, left), FIRST_EXCEPTION)
            for future in ended:
                future.result()
            if running:
                self._say(explorer.progress())
        # Closing interrupts the scenarios that still run, and the explorer then counts them as unfinished.
        self._pool.close()
        cut_short = sweep and (not explorer.exhausted or explorer.stats.statuses["unfinished"])
        return "The budget ran out before the sweep was complete." if cut_short else ""

    def report(self, problem: str) -> Report:
        causes, stats = self._explorer.causes, self._explorer.stats
        causes.add_the_rest()
        FoundWriter(self._config, self._recorder).write(causes.found.values(), stats)
        if not (problem or stats.statuses["passed"] or stats.statuses["failed"]):
            problem = "No scenario was carried out to its end, so nothing is known. A larger --budget may help."
        shrinking = f" Shrinking took {stats.shrinking_runs} more." if stats.shrinking_runs else ""
        run = replace(
            self.plan.run,
            planned=[*self._recorder.results],
            tried={status: stats.statuses[status] for status in STATUSES} | {"shrinking": stats.shrinking_runs},
            limits=[*self._limits, f"Tried {stats.describe()} with --seed {self._config.seed}.{shrinking}"],
        )
        return self._recorder.close(self.plan.program, run, problem=problem, other_starts=self._pool.agent_starts)

    def _execute(self, scenario: Scenario) -> JobResult:
        return self._pool.run(self.plan.job(scenario))

    def _say(self, text: str) -> None:
        say(f"[{monotonic() - self._explorer.began:4.0f} s] {text}")
