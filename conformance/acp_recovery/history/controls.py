"""Reads a control: a run of a scenario's conversation without its faults."""

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Control, History
from acp_recovery.history.expected import markers_in


def controls_in(history: History, turns: int) -> list[Control]:
    """How each of the planned `turns` went. One that was never reached, or only after a recovery, is unanswered."""
    view = AgentView(history)
    unbroken = min((recovery.at for recovery in view.recoveries), default=len(view.events))
    controls = {n: Control(turn=n, answered=False, tools_ran=False, context=[]) for n in range(1, turns + 1)}
    for turn in (turn for turn in view.turns if turn.number and turn.at < unbroken):
        context = markers_in(turn.main_requests[0][1]) if turn.main_requests else []
        ran = any(runs[0].entered_at < turn.until for runs in view.runs.values() if runs)
        ran &= not turn.calls or any(view.runs.get(call) for call in turn.calls)
        controls[turn.number] = Control(turn=turn.number, answered=turn.answered, tools_ran=ran, context=context)
    return list(controls.values())
