"""Rules on what ACP v2 adds to a resume: the session's state, and ids that last."""

from collections.abc import Iterator

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.comparing import both
from acp_recovery.history.session_requests import Recovery
from acp_recovery.protocol.updates import BUSY_STATES, ReplayComplete, State
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule
from acp_recovery.scenario.markers import Label


@agent_rule(
    harm="The client shows work that is not there, and waits for its end before it lets the user type.",
    fix="After any replay, and before the response, send the state that the session is in now. Store no state.",
    spec="the v2 schema: ResumeSessionResponse, ReplayComplete and StateUpdate",
)
def state_current(view: AgentView) -> Iterator[Outcome]:
    """In v2, a resume without replay sends a state and no `replay_complete`, a replay holds no busy state, and a new
    process reports work only if it then comes to an end."""
    for recovery in (each.recovery for each in view.expectations if each.recovery.succeeded):
        if recovery.version > 1 and not recovery.is_fork:
            yield next(_wrong_states(recovery), HELD)


def _wrong_states(recovery: Recovery) -> Iterator[Broken]:
    ends = [at for at, update, _ in recovery.replay.updates if isinstance(update, ReplayComplete)]
    updates = recovery.between(recovery.at, recovery.next_prompt_at).updates
    states = [(at, update.state) for at, update, _ in updates if isinstance(update, State)]
    if not recovery.replays and ends:
        yield Broken("replay_complete came, although no replay was asked for.", ends[0], kind="unasked")
    if not recovery.replays and not any(at < recovery.replay_end for at, _ in states):
        yield Broken("No state_update came before the response to session/resume.", recovery.last_at, kind="no-state")
    # A connection that had the session may still get a live update that was sent before the request came.
    had_it = any(turn.connection == recovery.connection for turn in recovery.earlier)
    for at, state in states if ends and not had_it else ():
        if at < ends[0] and state in BUSY_STATES:
            yield Broken(f'The state "{state}" came inside the replay.', at, kind="in-replay")
    is_new_process = all(turn.process != recovery.process for turn in recovery.earlier) and not recovery.contested
    if states and states[-1][1] in BUSY_STATES and is_new_process and recovery.turns:
        at, state = states[-1]
        yield Broken(f'A new process reported the state "{state}", and no work came to an end.', at, kind="stale")


@agent_rule(
    harm="A client that still holds the conversation cannot match the prompt, and shows it twice.",
    fix="Store the messageId that session/prompt answered with, and replay the message under it.",
    spec="the v2 schema: PromptResponse.messageId",
)
def message_ids_kept(view: AgentView) -> Iterator[Outcome]:
    """In v2, a prompt is replayed under the id that its response gave it. A fork may give its copy another."""
    for expected in view.replays if view.header.protocol > 1 else ():
        shown = expected.recovery.shown
        for turn in (turn for turn in expected.recovery.earlier if turn.session == expected.recovery.session):
            label, given = Label("user", turn.number), turn.end.message_id
            if given is not None and not turn.repeats and (ids := shown.prompt_ids(turn.number)):
                message = f"The {label.describe()} is replayed under another id. {both(given, ids[0])}"
                yield HELD if given in ids else Broken(message, shown.markers[label].first.at, turns=[turn.number])
