"""Rules on the other ways to a session: list, close, delete and fork."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.listings import Listing
from acp_recovery.history.session_requests import PlayedTurn, since_last_clear
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.rules.agent.loading import request_failure
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule


@agent_rule(
    harm="An editor finds sessions through the list, so the user cannot get back to one that is intact.",
    fix="Decide each session alone, and rebuild an index that cannot be read from the transcripts before you write it.",
    by_fault=True,
)
def list_whole(view: AgentView) -> Iterator[Outcome]:
    """`session/list` answers with success, and has each session with a finished turn once, and none that was deleted.
    It is a warning if a session is there twice or after its deletion, if the missing one was itself damaged or
    cleared, or if a file that no crash removes is gone."""
    for listing in view.listings:
        last = listing.pages[-1]
        if last.response is None and not last.timed_out and last.faults:
            continue
        is_mild = view.file_removed_before(listing.at)
        if last.succeeded:
            yield from _entries(view, listing, is_mild)
        else:
            yield replace(request_failure(last.method, last), only_a_warning=is_mild and last.error is not None)


def _entries(view: AgentView, listing: Listing, is_mild: bool) -> Iterator[Outcome]:
    at, listed = listing.pages[-1].last_at, listing.sessions
    asked = {each.session: each for each in view.session_calls if each.method == "session/delete" and each.at < at}
    faults = [fault for fault_at, fault in view.file_faults if fault_at < at]
    damaged = view.sessions_damaged_before(at) | {fault.session for fault in faults}
    lost = {fault.session for fault in faults if fault.of == "transcript"}
    by_session: dict[str, list[PlayedTurn]] = defaultdict(list)
    for turn in (turn for turn in view.turns if turn.at < at):
        by_session[turn.session].append(turn)
    for session in dict.fromkeys(turn.session for turn in view.turns if turn.at < at and turn.finished):
        turns = by_session[session]
        name = f"the session of turn {next(turn.number for turn in turns if turn.finished)}"
        kept = since_last_clear(turns)
        if session in asked:
            if asked[session].succeeded:
                back = Broken(
                    f"session/list still has {name}, which was deleted.", at, kind="deleted", only_a_warning=True
                )
                yield back if session in listed else HELD
        elif listed.count(session) > 1:
            yield Broken(f"session/list has {name} twice.", at, kind="twice", only_a_warning=True)
        elif session in listed:
            yield HELD
        elif listing.is_complete and session not in lost and any(turn.finished for turn in kept):
            own = session in damaged or kept != turns
            yield Broken(
                f"session/list lacks {name}.", at, kind="own" if own else "missing", only_a_warning=is_mild or own
            )


@agent_rule(
    harm="The editor offers the user something that does not work.",
    fix="Serve each method that you claim, also for a session that an earlier process made.",
)
def claims_served(view: AgentView) -> Iterator[Outcome]:
    """`session/close`, `session/delete` and `session/fork` are answered with success where they are claimed, and a
    fork has an id of its own. An answer with an error is a warning."""
    for call in view.session_calls:
        if not call.succeeded:
            breach = request_failure(call.method, call)
            kind = f"{call.method.removeprefix('session/')}-{breach.kind}"
            yield replace(breach, kind=kind, only_a_warning=call.error is not None)
        elif call.method == "session/fork" and dig(call.result, "sessionId") in (None, call.session):
            yield Broken("The response to session/fork names no new session.", call.last_at, kind="no-id")
        else:
            yield HELD
