"""Reads a control: a run of a scenario's conversation without its faults."""

from msgspec.structs import replace

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.context import Context
from acp_recovery.history.events import Abandoned, Control, History
from acp_recovery.history.session_requests import PlayedTurn
from acp_recovery.scenario.steps import SECOND_TRY


def second_tries(view: AgentView) -> frozenset[int]:
    """The turns that were played twice."""
    return frozenset(turn.number - SECOND_TRY for turn in view.turns if turn.number > SECOND_TRY)


def controls_for(scenario: AgentView, history: History) -> list[Control]:
    """How the scenario's turns went in the control, from its first fault or recovery on, and its later turns."""
    view = AgentView(history)
    first = min([scenario.first_fault, *(recovery.at for recovery in scenario.recoveries)])
    wanted = dict.fromkeys(turn.number for turn in scenario.turns if turn.number and turn.at > first)
    last = max((turn.number % SECOND_TRY for turn in scenario.turns), default=0)
    problem = _ending(view) or "It never came to that turn."
    other_turns = second_tries(view) - second_tries(scenario)
    unbroken = min((recovery.at for recovery in view.recoveries), default=len(view.events))
    controls = []
    for turn in (turn for turn in view.turns if turn.at < unbroken):
        if turn.number in other_turns and turn.number <= last:
            problem = f"It played other turns, because the test tool was not yet there in turn {turn.number}."
            break
        if turn.number in wanted or turn.number % SECOND_TRY > last:
            controls.append(_control(view, turn))
    reached = {control.turn for control in controls}
    unreached = (number for number in wanted if number not in reached)
    return controls + [Control(turn=number, answered=False, tools_ran=False, problem=problem) for number in unreached]


def _ending(view: AgentView) -> str:
    return next((event.reason for event in view.events if isinstance(event, Abandoned)), "")


def _control(view: AgentView, turn: PlayedTurn) -> Control:
    first = turn.main_requests[0][1].parts if turn.main_requests else []
    return Control(
        turn=turn.number,
        answered=turn.answered,
        tools_ran=view.tool_ran(turn),
        problem="" if turn.answered else _ending(view) or f"That turn {turn.end.describe()}.",
        session=turn.session,
        asked_permission=turn.asked_permission,
        summarised=(turn.answered and not turn.finished) or bool(view.summaries_in(Context(first), turn)),
        requests=[replace(request, parts=[]) if request.reply is None else request for _, request in turn.asked],
    )
