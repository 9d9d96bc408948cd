"""Shrinks a scenario that fails, step by step and greedily: every try costs a start or two of the agent."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

from acp_recovery.explore import shrink_steps
from acp_recovery.history.events import TurnBegan
from acp_recovery.history.file import parse_history
from acp_recovery.results import Finding
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.steps import SECOND_TRY, Scenario
from acp_recovery.scenario.traits import is_racy, scenario_of

Execute = Callable[[Scenario], JobResult]

_WORTH_CHUNKS = 7
_CHUNK = 3


@dataclass(frozen=True, eq=False)
class Failure:
    """One finding, and the run that it came from."""

    scenario: Scenario
    done: JobResult
    finding: Finding

    @property
    def actions(self) -> shrink_steps.Actions:
        return tuple(self.scenario.actions())

    @property
    def is_error(self) -> bool:
        return self.finding.severity == "error"


class _OutOfTime(Exception):
    pass


class Shrinker:
    """Shrinks one failure. `best` is the smallest so far that breaks the same rule, no less severely."""

    def __init__(self, failure: Failure, execute: Execute, clock: Callable[[], float] = monotonic) -> None:
        self.best = failure
        self.finished = False
        self._execute, self._clock = execute, clock
        self._deadline = 0.0
        self._tried = {failure.actions}
        # A sweep knows that some of its crashes are nowhere near the start of a tool.
        self._steady = () if failure.scenario.racy else failure.actions

    def shrink(self, seconds: float) -> None:
        self._deadline = self._clock() + seconds
        try:
            ended = shrink_steps.up_to_turn(self.best.actions, _last_turn_that_matters(self.best))
            if not self._take_first([*shrink_steps.plainer(ended)][:1]):
                self._take_first([ended])
                self._take_first(shrink_steps.plainer(self.best.actions))
            if len(self.best.actions) >= _WORTH_CHUNKS:
                self._drop_steps(_CHUNK)
            before = None
            while before is not self.best:
                before = self.best
                self._drop_steps(1)
                self._simplify_steps()
        except _OutOfTime:
            return
        self.finished = True

    def _drop_steps(self, width: int) -> None:
        # A chunk never holds the last step, which is where the rule broke.
        end = len(self.best.actions) - (width > 1)
        while end >= width:
            self._take_first(shrink_steps.without(self.best.actions, range(end - width, end)))
            end -= width

    def _simplify_steps(self) -> None:
        place = 0
        while place < len(self.best.actions):
            place += not self._take_first(shrink_steps.with_simpler_step(self.best.actions, place))

    def _take_first(self, candidates: Iterable[shrink_steps.Actions]) -> bool:
        for actions in candidates:
            if actions in self._tried:
                continue
            self._tried.add(actions)
            try:
                scenario = scenario_of(actions, racy=any(is_racy(a) and a not in self._steady for a in actions))
            except ValueError:
                continue
            if self._clock() >= self._deadline:
                raise _OutOfTime
            done = self._execute(scenario)
            for finding in done.result.findings:
                if finding.rule == self.best.finding.rule and (finding.severity == "error" or not self.best.is_error):
                    self.best = Failure(scenario, done, finding)
                    return True
        return False


def _last_turn_that_matters(failure: Failure) -> int:
    """The number of the turn after the breach. It is needed because late updates show only in that turn."""
    events = parse_history(failure.done.history).events[: failure.finding.event + 1]
    return 1 + max((event.turn % SECOND_TRY for event in events if isinstance(event, TurnBegan)), default=0)
