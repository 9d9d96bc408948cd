"""Rules on what happens after a recovery: the next turn, and what the model is given in it."""

from collections.abc import Iterator
from itertools import pairwise

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import ModelAsked
from acp_recovery.history.expected import Expected, markers_in
from acp_recovery.history.session_requests import PlayedTurn
from acp_recovery.rules.agent.basis import LOADING, RESTART_IN_V1
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule
from acp_recovery.scenario.markers import Label, label_of, labels_in
from acp_recovery.text import excerpt, listed

_OWN_PART = {"user": "user", "answer": "answer"}


@agent_rule(
    harm="The conversation can be read, but not carried on.",
    fix="On a load, restore all that session/new sets up: the model, the MCP servers, and an idle state.",
    spec=LOADING,
    spec_when=RESTART_IN_V1,
    needs_control=True,
)
def session_continues(view: AgentView) -> Iterator[Outcome]:
    """After recovery a prompt reaches the model, its answer comes back, and the tools that worked before still work."""
    for expected in view.expectations:
        turn = expected.recovery.next_turn
        # `context-paired` and `context-accepted` report a refused request.
        if turn is None or turn.faults or any(r.unpaired or r.refused for _, r in turn.asked):
            continue
        control = view.controls.get(turn.number)
        subject = f"After {expected.recovery.method}, turn {turn.number}"
        if not turn.answered:
            if control is None or control.answered:
                yield _unanswered(subject, turn)
        elif _lost_its_tools(expected, turn) and (control is None or control.tools_ran):
            at = turn.main_requests[0][0]
            if any(request.offers_test_tool for _, request in turn.main_requests):
                yield Broken(f"{subject} called the test tool, but it never ran.", at, kind="tool-not-run")
            else:
                yield Broken(f"{subject} no longer offers the test tool to the model.", at, kind="tool-not-offered")
        else:
            yield HELD


def _unanswered(subject: str, turn: PlayedTurn) -> Broken:
    at = turn.last_at
    if not turn.end.over and turn.timed_out:
        return Broken(f"{subject} did not end in time.", at, kind="timeout")
    if not turn.end.over:
        return Broken(f"{subject} never ended: the connection did.", at, kind="disconnected")
    if not turn.end.normal:
        error, ending = turn.end.error, excerpt(turn.end.describe())
        kind, quote = (f"error{error.code}", error.message) if error else ("stopped", str(turn.end.stop_reason))
        return Broken(f"{subject} {ending}", at, kind=kind, quote=quote)
    asked, said = turn.main_requests or not turn.scripted, excerpt(turn.live.text["agent"], 120)
    how = "never showed the model's answer." if asked else "never reached the model."
    how += f' The agent said "{said}".' if said else ""
    return Broken(f"{subject} {how}", at, kind="no-answer" if asked else "no-request", quote=said)


def _lost_its_tools(expected: Expected, turn: PlayedTurn) -> bool:
    def ran(turn: PlayedTurn) -> bool:
        return any(expected.view.runs.get(call) for call in turn.calls)

    before = [earlier for earlier in expected.recovery.earlier if earlier.planned_calls and earlier.finished]
    if not (turn.planned_calls and turn.finished and before and ran(before[-1])):
        return False
    # The runner gives a second turn to an agent whose MCP servers were still connecting.
    return not any(ran(later) for later in expected.recovery.turns)


@agent_rule(
    harm="The user sees the conversation, but the agent has forgotten it.",
    fix="Rebuild the model's context from the same entries as the replay.",
    needs_control=True,
)
def context_whole(view: AgentView) -> Iterator[Outcome]:
    """The next request to the model holds each owed message, in order. What the agent summarised, or drops with no
    fault as well, is excused."""
    for expected, at, request in view.contexts:
        if not expected.neighbour_damaged:
            yield from context_outcomes(expected, at, request)


def context_outcomes(expected: Expected, at: int, request: ModelAsked) -> Iterator[Outcome]:
    view = expected.view
    got = set(markers_in(request))
    owed = expected.context
    if (control := view.controls.get(request.turn or 0)) is not None:
        kept_anyway = set(control.context)
        owed = [marker for marker in owed if marker in kept_anyway]
    summarised = _summarised_turns(view, request)
    owed = [marker for marker in owed if label_of(marker).turn not in summarised]
    owed_labels = list(dict.fromkeys(map(label_of, owed)))
    missing = list(dict.fromkeys(label_of(marker) for marker in owed if marker not in got))
    if missing:
        names = listed([f"the {label.describe()}" for label in missing])
        message = f"The next request to the model lacks {len(missing)} of {len(owed_labels)} messages: {names}."
        yield Broken(message, at, kind="missing")
        return
    spoken = [label for kind, text in request.parts for label in labels_in(text) if _OWN_PART.get(label.kind) == kind]
    places = {label: place for place, label in enumerate(dict.fromkeys(spoken))}
    for before, after in pairwise(label for label in owed_labels if label in places):
        if places[after] < places[before]:
            yield Broken(f"The model gets the {after.describe()} before the {before.describe()}.", at, kind="order")
            return
    yield from [HELD] * len(owed_labels)


def _summarised_turns(view: AgentView, request: ModelAsked) -> set[int]:
    """The turns that a summary replaces. A summary is a side reply that comes in place of the answers."""
    if not view.side_replies:
        return set()
    side_replies: list[Label] = []
    answered = False
    for kind, text in request.parts:
        labels = labels_in(text)
        if kind != "answer" or not answered:
            side_replies += [label for label in labels if label.kind == "aside"]
        answered |= kind == "answer" and any(label.kind == "answer" for label in labels)
    times = [view.side_replies[aside.part] for aside in side_replies if aside.part in view.side_replies]
    return {turn.number for turn in view.turns if times and turn.at < max(times)}


def _refusals(view: AgentView, kind: str) -> Iterator[Outcome]:
    for expected in view.expectations:
        turn = expected.recovery.next_turn
        if turn is None:
            continue
        control = view.controls.get(turn.number)
        for at, request in turn.asked:
            reasons: list[str] = getattr(request, kind)
            if reasons and (control is None or control.answered):
                message = f"A provider would refuse the request after {expected.recovery.method}: {excerpt(reasons[0])}"
                yield Broken(message, at, quote=reasons[0])
            elif request.reply is not None and (kind == "refused" or any(k == "call" for k, _ in request.parts)):
                yield HELD


@agent_rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="When you rebuild the context, give each call one result and drop each result that has no call.",
    needs_control=True,
)
def context_paired(view: AgentView) -> Iterator[Outcome]:
    """In the next request to the model each tool call has exactly one result, where the provider wants it, and each
    result has a call."""
    return _refusals(view, "unpaired")


@agent_rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="Cut text on character boundaries, and send thinking back whole and signed or not at all.",
    needs_control=True,
)
def context_accepted(view: AgentView) -> Iterator[Outcome]:
    """That request breaks no other documented rule of its provider, such as those on lone surrogates and on altered
    or unsigned thinking."""
    return _refusals(view, "refused")
