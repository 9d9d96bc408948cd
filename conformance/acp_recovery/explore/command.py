"""An exploration, from its options to its report."""

import math
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from time import monotonic

from hypothesis.configuration import set_hypothesis_home_dir
from msgspec.structs import replace

from acp_recovery.config.resolve import command_line, target_of
from acp_recovery.config.target import Target
from acp_recovery.explore.causes import Cause, Causes
from acp_recovery.explore.explorer import Explorer
from acp_recovery.explore.features import reach
from acp_recovery.explore.found import Results
from acp_recovery.explore.generate import draw_scenarios
from acp_recovery.explore.stats import STATUSES, doubt_name
from acp_recovery.explore.sweep import Sweep
from acp_recovery.plugin.driving import automatic_workers
from acp_recovery.plugin.plan import Plan
from acp_recovery.report.model import Report, Result
from acp_recovery.run.plan import plan_contact, shared_folder
from acp_recovery.run.pool import Crew
from acp_recovery.run.recording import Ledger

DEFAULT_BUDGET = 120.0
_PROGRESS_SECONDS = 10.0


def explore(options: Namespace, say: Callable[[str], None]) -> Report:
    ledger = Ledger(options)
    target = target_of(options, say)
    ledger.begin()
    with shared_folder() as shared:
        set_hypothesis_home_dir(shared / "hypothesis")
        plan, _ = plan_contact(options, target, shared)
        expedition = _Expedition(options, target, plan, ledger, say)
        try:
            problem = plan.problem or expedition.go()
        except KeyboardInterrupt:
            problem = "The exploration was interrupted."
    return expedition.report(problem)


class _Expedition:
    """However `go` ends, no process is left, and `report` has what was found."""

    def __init__(
        self, options: Namespace, target: Target, plan: Plan, ledger: Ledger, say: Callable[[str], None]
    ) -> None:
        self._options, self._target, self._plan, self._ledger, self._say = options, target, plan, ledger, say
        self._crew = Crew(plan, target, automatic_workers() if options.workers is None else max(options.workers, 1))
        self._explorer = Explorer(iter(()), self._crew.examine)
        self._limits = [*plan.run.limits]
        words = [*["--sweep"] * options.sweep, *(["--budget", f"{options.budget:g}"] if options.budget else [])]
        self._run = replace(plan.run, kind="explore", command=command_line(options, *words, name="explore"))

    def go(self) -> str:
        """Why it fell short, if it did."""
        ledger = self._ledger
        ledger.note_progress(self._plan.subject, self._run, [])
        with closing(self._crew) as crew:
            scope, obstacles = reach(crew, self._target, self._plan.facts)
            for reason in obstacles:
                ledger.add(Result(scenario=doubt_name(reason), status="inconclusive", reason=reason))
            sweep = Sweep(scope, crew) if self._options.sweep else None
            if sweep and sweep.problem:
                return sweep.problem
            if sweep and not scope.has("tear"):
                self._limits.append("No store was seen to grow by appending, so the sweep cut none.")
            self._explorer = explorer = Explorer(
                sweep.scenarios() if sweep else draw_scenarios(scope, self._target.seed),
                sweep.examine if sweep else crew.examine,
                budget=self._options.budget or (math.inf if sweep else DEFAULT_BUDGET),
                timeout=self._target.timeout,
                causes=Causes(ledger.known_scenarios, ledger.knows),
                on_cause=self._announce,
            )
            crew.work(explorer.work, until=explorer.end, tick=self._show_progress, every=_PROGRESS_SECONDS)
        cut_short = sweep and (not explorer.exhausted or explorer.tally.statuses["unfinished"])
        return "The budget ran out before the sweep was complete." if cut_short else ""

    def report(self, problem: str) -> Report:
        causes, tally = self._explorer.causes, self._explorer.tally
        causes.settle_the_rest()
        Results(self._options, self._ledger).write(causes.found.values(), tally)
        if not (problem or tally.statuses["passed"] or tally.statuses["failed"]):
            problem = "No scenario was carried out to its end, so nothing is known. A larger --budget may help."
        shrinking = f" Shrinking took {tally.shrinking_runs} more." if tally.shrinking_runs else ""
        run = replace(
            self._run,
            planned=[*self._ledger.results],
            tried={status: tally.statuses[status] for status in STATUSES} | {"shrinking": tally.shrinking_runs},
            limits=[*self._limits, f"Tried {tally.describe()} with --seed {self._target.seed}.{shrinking}"],
        )
        starts = self._plan.agent_starts + self._crew.agent_starts
        return self._ledger.close(self._plan.subject, run, problem=problem, other_starts=starts)

    def _show_progress(self) -> None:
        self._tell(self._explorer.progress())

    def _announce(self, cause: Cause) -> None:
        self._tell(f"found {cause.name} ({cause.failure.finding.severity})")

    def _tell(self, text: str) -> None:
        self._say(f"[{monotonic() - self._explorer.began:4.0f} s] {text}")
