"""One conversation, with a crash at each of its events in turn, and its store cut at and inside each record."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count

from msgspec.structs import replace

from acp_recovery.explore.shrinker import Execute
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import OBSERVABLE
from acp_recovery.history.file import parse_history
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import MAX_TURNS, SECOND_TRY, Cut, Scenario, Stop, Turn, Verify
from acp_recovery.scenario.traits import scenario_of

CONVERSATION = (Turn(thought="The user wants a plan."), Turn(tools=(("ok", "fail"),)))

_VERIFY = Scenario(step=(Turn(), Verify())).actions()[1:]


class Sweep:
    """The scenarios of a sweep. Run them through its `execute`, because a skipped cut tells it where the store ends."""

    def __init__(self, scope: Scope, execute: Execute) -> None:
        self._scope, self._execute = scope, execute
        self._store_ended = not scope.has("tear")
        self._plain = scenario_of([*CONVERSATION, Stop(), *_VERIFY])
        self._plain_run = execute(self._plain)

    @property
    def problem(self) -> str:
        if not self._scope.has("event"):
            return "A sweep needs the scripted model."
        if sum(turn.finished for turn in self._view.turns) < len(CONVERSATION):
            return f"The conversation to sweep did not run to its end. {self._plain_run.result.reason}"
        return ""

    def scenarios(self) -> Iterator[Scenario]:
        yield self._plain
        yield from self._crashes()
        for keep in count():
            if self._store_ended:
                return
            for inside in (False, True):
                # The stop lets the conversation be built once and copied.
                yield scenario_of([*CONVERSATION, Stop(by="kill"), Cut(keep=keep, inside=inside), *_VERIFY])

    def execute(self, scenario: Scenario) -> JobResult:
        done = self._plain_run if scenario is self._plain else self._execute(scenario)
        if any(isinstance(step, Cut) for step in scenario.step):
            events = parse_history(done.history).events if done.history else []
            self._store_ended |= not any(isinstance(event, ev.Fault) and event.changes for event in events)
        return done

    @cached_property
    def _view(self) -> AgentView:
        history = self._plain_run.history
        return AgentView(parse_history(history) if history else ev.History(ev.Header(scenario=""), []))

    def _crashes(self) -> Iterator[Scenario]:
        view, fault = self._view, "kill" if self._scope.has("kill") else "drop"
        # Where a turn was played again because the test tool came late, the second is the one that had it.
        played = {turn.number % SECOND_TRY: turn for turn in view.turns}
        for place, step in enumerate(CONVERSATION):
            turn = played[place + 1]
            events = [event for event in view.events[turn.at : turn.ended_at + 1] if isinstance(event, OBSERVABLE)]
            for nth in range(1, min(len(events), MAX_TURNS) + 1):
                crash = replace(step, at="event", nth=nth, by=fault)
                yield scenario_of([*CONVERSATION[:place], crash, *_VERIFY], racy=_tool_may_start(events[:nth]))


def _tool_may_start(so_far: Sequence[ev.Event]) -> bool:
    """Whether the model has asked for a tool that has not yet been entered."""
    asked = sum(len(event.calls) for event in so_far if isinstance(event, ev.ModelAnswered))
    return asked > sum(isinstance(event, ev.ToolEntered) for event in so_far[:-1])
