"""Rules on what happens after a recovery: the next turn, and what the model is given in it."""

from collections.abc import Iterator
from itertools import pairwise

from acp_recovery.history.agent_view import Story
from acp_recovery.history.episodes import Turn
from acp_recovery.history.events import ModelAsked
from acp_recovery.history.expected import Debt, markers_in
from acp_recovery.rules.agent.case import LOADING, Case, next_turn, rule, unbroken_v1
from acp_recovery.rules.rule import HELD, Broken, Outcome, excerpt, listed
from acp_recovery.scenario.markers import Label, label_of, labels_in

_OWN_PART = {"user": "user", "answer": "answer"}


@rule(
    harm="The conversation can be read, but not carried on.",
    fix="On a load, restore all that session/new sets up: the model, the MCP servers, and an idle state.",
    spec=LOADING,
    spec_when=unbroken_v1,
)
def session_continues(case: Case) -> Iterator[Outcome]:
    """After recovery a prompt reaches the model, its answer comes back, and the tools that worked before still work."""
    for debt in case.debts:
        turn = next_turn(debt.recovery)
        # A refused request is `context-paired`'s or `context-accepted`'s.
        if turn is None or turn.faults or any(r.unpaired or r.refused for _, r in turn.asked):
            continue
        control = case.story.controls.get(turn.number)
        subject = f"After {debt.recovery.method}, turn {turn.number}"
        if not turn.answered:
            if control is None or control.answered:
                yield Broken(f"{subject} {_what_went_wrong(turn)}", turn.answered_at or turn.at)
        elif _lost_its_tools(debt, turn) and (control is None or control.tools_ran):
            offered = any(request.offers_test_tool for _, request in turn.main_requests)
            what = (
                "called the test tool, but it never ran" if offered else "no longer offers the test tool to the model"
            )
            yield Broken(f"{subject} {what}.", turn.main_requests[0][0])
        else:
            yield HELD


def _what_went_wrong(turn: Turn) -> str:
    if not turn.end.over:
        return "did not end in time." if turn.timed_out else "never ended: the connection did."
    if not turn.end.normal:
        return excerpt(turn.end.describe())
    stage = "never showed the model's answer" if turn.main_requests or not turn.scripted else "never reached the model"
    said = excerpt(turn.live.text["agent"], 120)
    return f'{stage}. The agent said "{said}".' if said else f"{stage}."


def _lost_its_tools(debt: Debt, turn: Turn) -> bool:
    def ran(turn: Turn) -> bool:
        return any(debt.story.runs.get(call) for call in turn.calls)

    before = [earlier for earlier in debt.recovery.earlier if earlier.planned_calls and earlier.finished]
    if not (turn.planned_calls and turn.finished and before and ran(before[-1])):
        return False
    # The runner gives a second turn to an agent whose MCP servers were still connecting.
    return not any(ran(later) for later in debt.recovery.turns)


@rule(
    harm="The user sees the conversation, but the agent has forgotten it.",
    fix="Rebuild the model's context from the same entries as the replay.",
)
def context_whole(case: Case) -> Iterator[Outcome]:
    """The next request to the model holds each owed message, in order. What the agent summarised, or drops with no
    fault as well, is excused."""
    for debt, at, request in case.contexts:
        if not debt.neighbour_damaged:
            yield from context_outcome(debt, at, request)


def context_outcome(debt: Debt, at: int, request: ModelAsked) -> Iterator[Outcome]:
    story = debt.story
    got = set(markers_in(request))
    owed = debt.context
    if (control := story.controls.get(request.turn or 0)) is not None:
        kept_anyway = set(control.context)
        owed = [marker for marker in owed if marker in kept_anyway]
    summarised = _summarised_turns(story, request)
    owed = [marker for marker in owed if label_of(marker).turn not in summarised]
    owed_labels = list(dict.fromkeys(map(label_of, owed)))
    missing = list(dict.fromkeys(label_of(marker) for marker in owed if marker not in got))
    if missing:
        names = listed([f"the {label.describe()}" for label in missing])
        yield Broken(f"The next request to the model lacks {len(missing)} of {len(owed_labels)} messages: {names}.", at)
        return
    spoken = [label for kind, text in request.parts for label in labels_in(text) if _OWN_PART.get(label.kind) == kind]
    places = {label: place for place, label in enumerate(dict.fromkeys(spoken))}
    for before, after in pairwise(label for label in owed_labels if label in places):
        if places[after] < places[before]:
            yield Broken(f"The model gets the {after.describe()} before the {before.describe()}.", at)
            return
    yield from [HELD] * len(owed_labels)


def _summarised_turns(story: Story, request: ModelAsked) -> set[int]:
    """A summary is an aside that stands in the place of the conversation, and not as one more answer in it."""
    if not story.asides:
        return set()
    asides: list[Label] = []
    answered = False
    for kind, text in request.parts:
        labels = labels_in(text)
        if kind != "answer" or not answered:
            asides += [label for label in labels if label.kind == "aside"]
        answered |= kind == "answer" and any(label.kind == "answer" for label in labels)
    times = [story.asides[aside.part] for aside in asides if aside.part in story.asides]
    return {turn.number for turn in story.turns if times and turn.at < max(times)}


def _refusals(case: Case, kind: str) -> Iterator[Outcome]:
    for debt in case.debts:
        turn = next_turn(debt.recovery)
        if turn is None:
            continue
        control = case.story.controls.get(turn.number)
        for at, request in turn.asked:
            reasons: list[str] = getattr(request, kind)
            if reasons and (control is None or control.answered):
                yield Broken(
                    f"A provider would refuse the request after {debt.recovery.method}: {excerpt(reasons[0])}", at
                )
            elif request.reply is not None and (kind == "refused" or any(k == "call" for k, _ in request.parts)):
                yield HELD


@rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="When you rebuild the context, give each call one result and drop each result that has no call.",
)
def context_paired(case: Case) -> Iterator[Outcome]:
    """In the next request to the model each tool call has exactly one result, where the provider wants it, and each
    result has a call."""
    return _refusals(case, "unpaired")


@rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="Cut text on character boundaries, and send thinking back whole and signed or not at all.",
)
def context_accepted(case: Case) -> Iterator[Outcome]:
    """That request breaks no other documented rule of its provider, such as those on lone surrogates and on altered
    or unsigned thinking."""
    return _refusals(case, "refused")
