"""Whether the session came back after the preflight's restart, and if not, what was seen."""

from acp_recovery.agents.complaints import advice_on, describe_exit, last_exit, said_in
from acp_recovery.agents.diagnosis import SLOW, with_refused_write
from acp_recovery.agents.preflight import comes_back
from acp_recovery.agents.store_facts import LAST_TURN
from acp_recovery.agents.tool_advice import refusals_in
from acp_recovery.config.target import Target
from acp_recovery.doctor.check import Check
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.expected import remembered_in
from acp_recovery.history.session_requests import Recovery
from acp_recovery.text import excerpt

RETURN = "Brings a session back"
_JUDGE = "To have this judged, run the agent with `--scenario restart-clean`."


def return_check(view: AgentView, target: Target) -> Check:
    recovery, came_back = view.recoveries[0], comes_back(view)
    turn = recovery.next_turn
    turn_failed = turn is not None and not turn.end.normal
    if came_back and not turn_failed:
        places = " and the ".join(sorted(remembered_in(recovery, LAST_TURN), reverse=True))
        return Check(RETURN, "yes", f"by {recovery.method}, in the {places}")
    if came_back is None and not turn_failed:
        return Check(RETURN, "-", "with no replay and its own model, the suite cannot see what it remembers")
    # What follows the next fault is the suite's test of the store.
    later = (at for at, event in enumerate(view.events) if at > recovery.at and isinstance(event, ev.Fault))
    events = view.events[: next(later, None)]
    said, answered = said_in(events), recovery.response is not None and not turn_failed
    detail = f"{recovery.method} {_outcome(recovery, events)}"
    if refused := refusals_in(view.events[recovery.at : recovery.last_at]):
        advice = f"Meanwhile, {refused[-1]}"
    elif not (advice := advice_on(said.complaint, target)) and answered:
        advice = "If the agent saves sessions only when told to, tell it under [env] or [files]."
    # After either refusal, `run` ends with its preflight.
    judge = "" if refused or ev.refusal_in(view.events) else _JUDGE
    advice = " ".join(filter(None, [advice, SLOW if ev.first_timeout(events) else "", judge]))
    return Check(RETURN, "no", detail, "\n".join([with_refused_write(advice, view), *said.beyond("")]))


def _outcome(recovery: Recovery, events: list[ev.Event]) -> str:
    status, why = last_exit(events), ""
    if timeout := ev.first_timeout(events):
        why = f": the suite waited {timeout.seconds:g} s"
    elif any(isinstance(event, ev.Disconnected) and event.unexpected for event in events[recovery.at :]):
        why = ": the connection ended" if status is None else f": the agent {describe_exit(status)}"
    if recovery.error is not None:
        return f"failed: {excerpt(recovery.error.message)}"
    if not recovery.succeeded:
        return f"was not answered{why}"
    if (turn := recovery.next_turn) is not None and not turn.end.normal:
        return f"succeeded, and the next turn {excerpt(turn.end.describe())}{why}"
    return "succeeded, with no trace of the last turn"
