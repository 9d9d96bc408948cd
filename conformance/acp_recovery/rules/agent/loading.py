"""Rules on how a load is answered."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import END_OF_STDERR, Abandoned
from acp_recovery.history.expected import Expected
from acp_recovery.history.notices import load_notices
from acp_recovery.history.session_requests import Recovery, SessionRequest
from acp_recovery.protocol.jsonrpc import NOT_FOUND, dig
from acp_recovery.protocol.updates import ReplayComplete, State, Text, ToolUpdate
from acp_recovery.rules.agent.basis import IN_V2, LOADING, RESUMING
from acp_recovery.rules.hangs import unrepeated_hangs
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, Unexercised, agent_rule
from acp_recovery.text import excerpt, quoted

_TWO_STREAMS = Unexercised(
    "Not exercised: the replay and the response came on two streams of HTTP, which have no order between them."
)


@agent_rule(
    harm="The user cannot open the conversation at all, however little of it is at fault.",
    fix="Decide each stored entry alone: replay what can be read, report the rest, and answer with success.",
    by_fault=True,
)
def load_succeeds(view: AgentView) -> Iterator[Outcome]:
    """Loading or resuming a session that has a finished turn answers with success, in time. It never fails as a
    whole. A second load, a second live owner, or a load for another working directory may be refused.
    An agent that no longer starts has failed too.
    An error is only a warning if a file or a header was removed, if the project was moved or its path is spelled
    otherwise, for a fork with no turn of its own, and for a load that is measured."""
    for at, event in enumerate(view.events):
        if isinstance(event, Abandoned) and event.culprit == "agent" and at > view.first_fault:
            # The stderr stands beside the finding.
            how = excerpt(event.reason.partition(END_OF_STDERR)[0], 400)
            yield Broken(f"The agent could not be used again after the fault. {how}", at, kind="start", is_failure=True)
    for expected in view.expectations:
        if not (expected.neighbour_damaged or _silent_after_a_miss(view, expected.recovery)):
            yield from load_outcomes(expected)


def _silent_after_a_miss(view: AgentView, recovery: Recovery) -> bool:
    """Whether the connection answered nothing after an unknown id. `miss-is-error` reports that."""
    if recovery.response is not None:
        return False
    misses = {other.answered_at for other in view.recoveries if not other.known and other.error is not None}
    return not misses.isdisjoint(view.responses[recovery.connection][-1:])


def load_outcomes(expected: Expected) -> Iterator[Outcome]:
    recovery = expected.recovery
    if not expected.turns:
        return
    if recovery.succeeded:
        yield HELD
    elif recovery.error is not None and recovery.contested:
        yield Excused("The agent refused a session that a live connection already had.")
    elif recovery.error is not None and recovery.cwd_differs == "another":
        yield Excused("The agent refused the session for another working directory than its own.")
    elif recovery.error is not None and expected.erased:
        yield Excused("The fault left no finished turn in the store, so the session was a miss.")
    else:
        is_mild = recovery.error is not None and _may_refuse(expected)
        yield replace(request_failure(recovery.method + _circumstance(expected), recovery), only_a_warning=is_mild)


def _circumstance(expected: Expected) -> str:
    if expected.recovery.cwd_differs == "trailing-slash":
        return " with a trailing slash in cwd"
    return " of a project that was moved and linked back" if expected.view.moved_at < expected.recovery.at else ""


def _may_refuse(expected: Expected) -> bool:
    """Whether a clear error is only a warning, because more was asked than the recovery from a crash or a bad entry."""
    view, recovery = expected.view, expected.recovery
    other_place = recovery.cwd_differs is not None or view.moved_at < recovery.at
    unused_fork = all(turn.session != recovery.session for turn in expected.turns)
    return other_place or unused_fork or recovery.measured or view.file_removed_before(recovery.at)


def request_failure(subject: str, request: SessionRequest) -> Broken:
    failure = partial(Broken, is_failure=True)
    if (error := request.error) is not None:
        said = excerpt(error.message) + ("" if error.data is None else f" {quoted(error.data)}")
        message = f"{subject} failed with error {error.code}: {said}"
        return failure(message, request.last_at, kind=f"error{error.code}")
    if request.timed_out:
        return failure(f"{subject} was not answered in time.", request.at, kind="timeout")
    return failure(f"{subject} was never answered: the connection ended.", request.at, kind="disconnected")


@agent_rule(
    harm="The client takes the session for whole, so it seeds no new one, and the agent has forgotten everything.",
    fix="Answer a session whose transcript is empty or gone with -32002, or say that its history was lost.",
)
def no_empty_success(view: AgentView) -> Iterator[Outcome]:
    """A session whose whole transcript is lost is a miss, or its loss is reported. It never loads empty in silence."""
    for at, fault in (pair for pair in view.file_faults if pair[1].of == "transcript"):
        later = (each for each in view.expectations if each.recovery.session == fault.session and each.recovery.at > at)
        if (expected := next(later, None)) is None or not expected.turns or expected.recovery.response is None:
            continue
        recovery, last = expected.recovery, expected.delivered[-1].label
        remembered = last in recovery.shown.markers or any(last in each.context.copies for each in expected.requests)
        if not recovery.succeeded or remembered or load_notices(recovery) - view.header.facts.usual_notices:
            yield HELD
        elif recovery.replays or expected.requests:
            lost = "empty" if fault.kind == "emptied" else "gone"
            message = f"The transcript is {lost}, and {recovery.method} answered with success and no word of the loss."
            yield Broken(message, recovery.last_at)


@agent_rule(
    severity="warning",
    harm="Now and then the user waits for ever. A machine that was very busy can cause this too.",
    fix="Look in the history's first attempt for what the agent was waiting on, such as a lock or a race at its start.",
)
def no_hang(view: AgentView) -> Iterator[Outcome]:
    """Nothing times out, not even once. A timeout that happens again is an error of the rule that it breaks."""
    yield from unrepeated_hangs(view.events)
    yield from (HELD for recovery in view.recoveries if recovery.response is not None)


@agent_rule(
    harm="A client takes the response for the end of the history, and shows what follows as new output.",
    fix="Wait until every update of the replay is written, then respond.",
    spec=f'{LOADING}; v2 Session Setup, "Replay Complete" and "Current-State Synchronization"',
)
def replay_before_response(view: AgentView) -> Iterator[Outcome]:
    """No history follows the response. In v2 the order is: history, one `replay_complete`, the state, the response.
    Where HTTP carries the two on different streams, it is not exercised unless the history is provably late."""
    for recovery in (expected.recovery for expected in view.replays):
        in_order = _TWO_STREAMS if recovery.apart else HELD
        if recovery.late and not recovery.ended:
            yield in_order
        elif recovery.late:
            at, label = recovery.late[0]
            yield Broken(f"The {label.describe()} came after the response to {recovery.method}.", at, kind="late")
        elif recovery.version > 1:
            yield _closing_order(recovery) or in_order
        elif recovery.replay.pieces:
            yield in_order


def _closing_order(recovery: Recovery) -> Outcome:
    at = recovery.last_at
    ends = [each.at for each in recovery.replay.updates if isinstance(each.update, ReplayComplete)]
    if len(ends) != 1:
        return Broken(f"replay_complete came {len(ends)} times before the response, not once.", at, kind="not-once")
    after = recovery.between(ends[0], recovery.replay_end)
    history = [seen.first.at for label, seen in after.markers.items() if label.turn in recovery.past]
    if history:
        return Broken("History came after replay_complete.", min(history), kind="after-complete")
    if not any(isinstance(update, State) for _, update, _ in after.updates):
        return Broken("No state_update came between replay_complete and the response.", at, kind="no-state")
    return HELD


@agent_rule(
    harm="The client still has the conversation, and now shows it twice.",
    fix="Restore the context, and send history only when it is asked for.",
    spec=f'v1 Session Setup, "Resuming a Session"; {RESUMING}',
)
def resume_silent(view: AgentView) -> Iterator[Outcome]:
    """A resume without replay sends no history."""
    for expected in view.expectations:
        recovery = expected.recovery
        if recovery.replays or recovery.is_fork or not recovery.succeeded or not expected.turns:
            continue
        shown = recovery.shown
        old = [label for label in shown.markers if label.turn in recovery.past and label.kind != "aside"]
        finished = {turn.number for turn in expected.turns}
        old += [call.marked for call in shown.calls.values() if call.marked and call.marked.turn in finished]
        if old:
            at = next(at for at, update, _ in shown.updates if isinstance(update, Text | ToolUpdate))
            yield Broken(f"session/resume sent history, such as the {min(old, key=lambda x: x.turn).describe()}.", at)
        else:
            yield HELD


@agent_rule(
    harm="The client cannot tell that the conversation is gone, so the user goes on with an agent that forgot it.",
    fix="Answer a session id that you do not know with an error, and keep serving.",
)
def miss_is_error(view: AgentView) -> Iterator[Outcome]:
    """An unknown session id gets an error in time, and the connection stays usable. A session with no finished turn
    may load empty, or be a miss."""
    empty = [expected.recovery for expected in view.expectations if not expected.turns]
    for recovery in [recovery for recovery in view.recoveries if not recovery.known] + empty:
        subject = f"{recovery.method} of {'a session with no finished turn' if recovery.known else 'an unknown id'}"
        if (at := recovery.answered_at) is None:
            yield request_failure(subject, recovery)
        elif recovery.succeeded:
            yield HELD if recovery.known else Broken(f"{subject} answered with success.", at, kind="success")
        elif view.responses[recovery.connection][-1] > at:
            yield HELD
        elif recovery.connection in view.failed_connections:
            yield Broken(f"After the error for {subject}, the connection answered nothing more.", at, kind="silent")


@agent_rule(
    harm="A client cannot tell a lost session, which it should seed again, from an error that will pass.",
    fix='Answer with code -32002 and data {"sessionId": ...}.',
    spec='v2 Error, "Unknown Sessions"',
    spec_when=IN_V2,
)
def miss_code(view: AgentView) -> Iterator[Outcome]:
    """The error for an unknown session id is -32002, with `data.sessionId`. In v1 a breach is a warning."""
    for recovery in view.recoveries:
        if recovery.known or (error := recovery.error) is None:
            continue
        at, in_v1 = recovery.last_at, recovery.version == 1
        if error.code != NOT_FOUND:
            message = f"An unknown session id got error {error.code}, not {NOT_FOUND}."
            yield Broken(message, at, kind=f"error{error.code}", only_a_warning=in_v1)
        elif dig(error.data, "sessionId") != recovery.session:
            message = "The error for an unknown session id does not name it in data.sessionId."
            yield Broken(message, at, kind="no-id", only_a_warning=in_v1)
        else:
            yield HELD
