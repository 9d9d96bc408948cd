"""Rules on how a load is answered."""

from collections.abc import Iterator

from acp_recovery.history.agent_view import Story
from acp_recovery.history.episodes import Recovery
from acp_recovery.history.expected import Debt
from acp_recovery.protocol.jsonrpc import NOT_FOUND, dig
from acp_recovery.protocol.updates import ReplayComplete, State, Text, ToolUpdate
from acp_recovery.rules.agent.case import LOADING, RESUMING, Case, in_v2, rule
from acp_recovery.rules.rule import HELD, Broken, Outcome, excerpt


@rule(
    harm="The user cannot open the conversation at all, however little of it is at fault.",
    fix="Decide each stored entry alone: replay what can be read, report the rest, and answer with success.",
)
def load_succeeds(case: Case) -> Iterator[Outcome]:
    """Loading or resuming a session that has a finished turn answers with success, in time. It never fails as a
    whole. A second load, or a second live owner, may be refused."""
    for debt in case.debts:
        if not (debt.neighbour_damaged or _died_of_a_miss(case.story, debt.recovery)):
            yield from load_outcome(debt)


def _died_of_a_miss(story: Story, recovery: Recovery) -> bool:
    """A connection that answers nothing after an unknown id is `miss-is-error`'s."""
    misses = {other.answered_at for other in story.recoveries if not other.known and other.error is not None}
    return recovery.response is None and not misses.isdisjoint(story.answers[recovery.connection][-1:])


def load_outcome(debt: Debt) -> Iterator[Outcome]:
    recovery = debt.recovery
    if recovery.succeeded or (recovery.contested and recovery.error is not None):
        yield from [HELD] if debt.turns else []
    elif debt.turns and not (recovery.error is not None and debt.erased):
        yield Broken(f"{recovery.method} {_failure(recovery)}", recovery.answered_at or recovery.at)


def _failure(recovery: Recovery) -> str:
    if (error := recovery.error) is not None:
        details = "" if error.data is None else f" {error.data}"
        return f"failed with error {error.code}: {excerpt(error.message + details)}"
    return "was not answered in time." if recovery.timed_out else "was never answered: the connection ended."


@rule(
    harm="A client takes the response for the end of the history, and shows what follows as new output.",
    fix="Wait until every update of the replay is written, then respond.",
    spec=f'{LOADING}; v2 Session Setup, "Replay Complete" and "Current-State Synchronization"',
)
def replay_before_response(case: Case) -> Iterator[Outcome]:
    """No history follows the response. In v2 the order is: history, one `replay_complete`, the state, the response."""
    for recovery in (debt.recovery for debt in case.replays):
        if recovery.late:
            at, label = recovery.late[0]
            yield Broken(f"The {label.describe()} came after the response to {recovery.method}.", at)
        elif recovery.version > 1:
            yield _closing_order(recovery)
        elif recovery.replay.pieces:
            yield HELD


def _closing_order(recovery: Recovery) -> Outcome:
    heard, answered_at = recovery.replay.heard, recovery.answered_at or recovery.at
    ends = [at for at, update, _ in heard if isinstance(update, ReplayComplete)]
    if len(ends) != 1:
        return Broken(f"replay_complete came {len(ends)} times before the response, not once.", answered_at)
    after = recovery.between(ends[0], answered_at)
    history = [min(seen.begins + seen.ends).at for label, seen in after.markers.items() if label.turn in recovery.past]
    if history:
        return Broken("History came after replay_complete.", min(history))
    if not any(isinstance(update, State) for _, update, _ in after.heard):
        return Broken("No state_update came between replay_complete and the response.", answered_at)
    return HELD


@rule(
    harm="The client still has the conversation, and now shows it twice.",
    fix="Restore the context, and send history only when it is asked for.",
    spec=f'v1 Session Setup, "Resuming a Session"; {RESUMING}',
)
def resume_silent(case: Case) -> Iterator[Outcome]:
    """A resume without replay sends no history."""
    for debt in case.debts:
        recovery = debt.recovery
        if recovery.replays or not recovery.succeeded or not debt.turns:
            continue
        shown = recovery.shown
        old = [label for label in shown.markers if label.turn in recovery.past and label.kind != "aside"]
        finished = {turn.number for turn in debt.turns}
        old += [call.marked for call in shown.calls.values() if call.marked and call.marked.turn in finished]
        if old:
            at = next(at for at, update, _ in shown.heard if isinstance(update, Text | ToolUpdate))
            yield Broken(f"session/resume sent history, such as the {min(old, key=lambda x: x.turn).describe()}.", at)
        else:
            yield HELD


@rule(
    harm="The client cannot tell that the conversation is gone, so the user goes on with an agent that forgot it.",
    fix="Answer a session id that you do not know with an error, and keep serving.",
)
def miss_is_error(case: Case) -> Iterator[Outcome]:
    """An unknown session id gets an error in time, and the connection stays usable. A session with no finished turn
    may load empty, or be a miss."""
    story = case.story
    empty = [debt.recovery for debt in case.debts if not debt.turns]
    for recovery in [recovery for recovery in story.recoveries if not recovery.known] + empty:
        subject = f"{recovery.method} of {'a session with no finished turn' if recovery.known else 'an unknown id'}"
        if recovery.answered_at is None:
            yield Broken(f"{subject} {_failure(recovery)}", recovery.at)
        elif recovery.succeeded:
            yield HELD if recovery.known else Broken(f"{subject} answered with success.", recovery.answered_at)
        elif story.answers[recovery.connection][-1] > recovery.answered_at:
            yield HELD
        elif recovery.connection in story.failed_connections:
            yield Broken(f"After the error for {subject}, the connection answered nothing more.", recovery.answered_at)


@rule(
    harm="A client cannot tell a lost session, which it should seed again, from an error that will pass.",
    fix='Answer with code -32002 and data {"sessionId": ...}.',
    spec='v2 Error, "Unknown Sessions"',
    spec_when=in_v2,
)
def miss_code(case: Case) -> Iterator[Outcome]:
    """The error for an unknown session id is -32002, with `data.sessionId`. In v1 a breach is a warning."""
    for recovery in case.story.recoveries:
        if recovery.known or (error := recovery.error) is None:
            continue
        at, in_v1 = recovery.answered_at or recovery.at, recovery.version == 1
        if error.code != NOT_FOUND:
            yield Broken(f"An unknown session id got error {error.code}, not {NOT_FOUND}.", at, in_v1)
        elif dig(error.data, "sessionId") != recovery.session:
            yield Broken("The error for an unknown session id does not name it in data.sessionId.", at, in_v1)
        else:
            yield HELD
