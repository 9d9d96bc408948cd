"""Rules on whether a session can be carried on: its turns are answered, and the provider accepts its requests."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Literal

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.context import Context
from acp_recovery.history.events import Control, ModelAsked
from acp_recovery.history.expected import Expected
from acp_recovery.history.session_requests import PlayedTurn
from acp_recovery.rules.agent.habits import TO_FIT, unless_habit
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, agent_rule
from acp_recovery.scenario.steps import LARGE_BYTES, SECOND_TRY
from acp_recovery.text import excerpt

_TOO_LARGE = Excused("The agent did not take a large message, with no fault to cause that.")
_SOME_TEXT = 'Send no null or empty text. Leave such a message out, or give it a word such as "(no output)".'
_STAY_USABLE = "However a turn goes, end it, and leave the session idle and its history fit for the next request."
_WITHOUT_IMAGE = "When the provider refuses an image, leave it out of every later request, also after a load."
_WHOLE_CHARACTERS = "Cut text between characters, not between the two UTF-16 units of one."
_TOOLS_CAME_LATE = Excused("The test tool was not yet there in the first turn, and ran in the next.")


@agent_rule(
    harm="The conversation can be read, but not carried on.",
    fix="On a load, restore all that session/new sets up: the model, the MCP servers, and an idle state.",
    by_fault=True,
)
def session_continues(view: AgentView) -> Iterator[Outcome]:
    """A prompt reaches the model and its answer comes back, and after a recovery the tools that worked before still
    work. A turn that fails with no fault before it is a warning if the session works again after a restart. A
    turn that is cancelled, or in which the model fails, may end in any way, but it ends."""
    recovered = {each.recovery.next_turn: each for each in view.expectations}
    for turn in _judged_turns(view):
        if turn.went_badly and not turn.end.over and turn.connection in view.failed_connections:
            breach = _unanswered(view, f'Turn {turn.number}, which met the fault "{turn.faults[0]}",', turn)
            yield replace(breach, kind=f"left-open-{breach.kind}")
        # `context-paired` and `context-accepted` report a refused request.
        if turn.faults or any(request.unpaired or request.refused for _, request in turn.asked):
            continue
        subject = f"After {recovered[turn].recovery.method}, turn" if turn in recovered else "Turn"
        subject = f"{subject} {turn.number}"
        if not turn.answered:
            yield from _blamed(view, turn, _unanswered(view, subject, turn), lambda _: False)
        elif not turn.finished:
            yield from _prompt_summarised(view, subject, turn)
        elif turn in recovered:
            yield from _tools_work(recovered[turn], subject, turn)


def _prompt_summarised(view: AgentView, subject: str, turn: PlayedTurn) -> Iterator[Outcome]:
    """The model answered a side reply that stood for the prompt. That may be a summary, or only a title."""
    size = max(Context(request.parts).size for _, request in turn.asked)
    if size >= LARGE_BYTES or not view.has_whole_texts:
        yield TO_FIT
    elif turn.at > view.first_fault:
        yield from unless_habit(view, turn.number, _unanswered(view, subject, turn), lambda control: control.summarised)


def _judged_turns(view: AgentView) -> Iterator[PlayedTurn]:
    """The turns that must work. Once one has failed, the next failures of its session tell nothing new."""
    next_turns = {expected.recovery.next_turn for expected in view.expectations}
    dead: set[str] = set()
    for turn in view.turns:
        # Format 1 does not say which turns an agent was free to refuse.
        if turn.number and turn.loaded and not turn.repeats and (view.has_whole_texts or turn in next_turns):
            if turn.answered or turn.session not in dead:
                yield turn
            failed = not (turn.answered or turn.faults or turn.large)
            dead = dead | {turn.session} if failed else dead - {turn.session}


def _blamed(
    view: AgentView, turn: PlayedTurn, breach: Broken, is_habit: Callable[[Control], bool]
) -> Iterator[Outcome]:
    """What to make of a turn that went wrong. That depends on whether a fault came before it."""
    control = view.controls.get(turn.number)
    if turn.large and (turn.at < view.first_fault or (control is not None and not control.answered)):
        yield _TOO_LARGE
    elif turn.at > view.first_fault:
        for outcome in unless_habit(view, turn.number, breach, is_habit):
            yield (
                replace(outcome, message=outcome.message + _afterwards(view, turn))
                if isinstance(outcome, Broken)
                else outcome
            )
    elif not (turn.answered or turn.faults):
        alive = any(later.answered for later in _later_turns(view, turn))
        yield replace(breach, message=breach.message + _afterwards(view, turn), only_a_warning=alive)


def _later_turns(view: AgentView, turn: PlayedTurn) -> list[PlayedTurn]:
    later = (each for each in view.turns if each.at > turn.at and each.number)
    return [each for each in later if each.session == turn.session or each.number == turn.number + SECOND_TRY]


def _afterwards(view: AgentView, turn: PlayedTurn) -> str:
    restarted = [later for later in _later_turns(view, turn) if later.connection != turn.connection]
    if turn.answered or turn.went_badly or not restarted:
        return ""
    return f" After a restart the session {'works again' if restarted[0].answered else 'is still dead'}."


def _unanswered(view: AgentView, subject: str, turn: PlayedTurn) -> Broken:
    def broken(how: str, kind: str) -> Broken:
        if any(request.huge_image for _, request in turn.main_requests[-1:]) and not turn.faults:
            how, kind = "was refused, as it still sent the image that the provider had refused.", "image"
        is_recovered = any(turn in recovery.turns for recovery in view.recoveries)
        fix = _WITHOUT_IMAGE if kind == "image" else "" if is_recovered else _STAY_USABLE
        return Broken(f"{subject} {how}", turn.last_at, kind=kind, fix=fix, turns=[turn.number])

    if not turn.end.over and turn.timed_out:
        return broken("did not end in time.", "timeout")
    if not turn.end.over:
        status = view.exit_statuses.get(turn.process)
        ended = "the connection did" if status is None else f"the agent exited with status {status}"
        return broken(f"never ended: {ended}.", "disconnected")
    if not turn.end.normal:
        error, ending = turn.end.error, f"{excerpt(turn.end.describe()).rstrip('.')}."
        return broken(ending, f"error{error.code}" if error else "stopped")
    said = excerpt(turn.live.text["agent"], 120)
    told = f' The agent said "{said}".' if said else ""
    if turn.main_requests or not turn.scripted:
        return broken(f"never showed the model's answer.{told}", "no-answer")
    if turn.asked:
        return broken("asked the model, but without its prompt.", "no-prompt")
    return broken(f"never reached the model.{told}", "no-request")


def _tools_work(expected: Expected, subject: str, turn: PlayedTurn) -> Iterator[Outcome]:
    view = expected.view
    before = [earlier for earlier in expected.recovery.earlier if earlier.planned_calls and earlier.finished]
    if not (turn.planned_calls and before and view.tool_ran(before[-1])) or view.tool_ran(turn):
        yield HELD
    elif any(map(view.tool_ran, expected.recovery.turns)):
        # The runner gives a second turn to an agent whose MCP servers were still connecting.
        yield from (HELD, _TOOLS_CAME_LATE)
    else:
        at = turn.main_requests[0][0]
        breach = Broken(f"{subject} no longer offers the test tool to the model.", at, kind="tool-not-offered")
        if any(request.offers_test_tool for _, request in turn.main_requests):
            breach = Broken(f"{subject} called the test tool, but it never ran.", at, kind="tool-not-run")
        second = turn.number + SECOND_TRY
        number = second if second in view.session_of_turn else turn.number
        yield from unless_habit(view, number, breach, lambda control: not control.tools_ran)


def _pairing_fix(request: ModelAsked) -> str:
    calls, results = (Counter(part.call_id for part in request.parts if part.kind == k) for k in ("call", "result"))
    if calls - results:
        return 'Before each request, live or after a load, give a call that has no result one: "outcome unknown".'
    if results.keys() - calls.keys():
        return "Leave out of the model's context a result whose call is gone."
    return "Give each call one result, even if the store has two." if results - calls else ""


def _refusal_fix(reason: str) -> str:
    """The reason is in the scripted model's words, not the agent's."""
    if re.search("thinking|signature|reasoning|encrypted", reason):
        return "Send thinking back as it came, with its signature and what followed it, or not at all."
    if "surrogate" in reason:
        return _WHOLE_CHARACTERS
    return _SOME_TEXT if re.search("null|empty|needs a string", reason) else ""


def _refusals(view: AgentView, kind: Literal["unpaired", "refused"]) -> Iterator[Outcome]:
    def is_habit(control: Control) -> bool:
        return any(getattr(request, kind) for request in control.requests)

    recovered = {each.recovery.next_turn: each.recovery.method for each in view.expectations}
    for turn in _judged_turns(view):
        which = f"after {recovered[turn]}" if turn in recovered else f"of turn {turn.number}"
        for at, request in turn.asked:
            if reasons := getattr(request, kind):
                message = f"A provider would refuse the request {which}: {excerpt(reasons[0])}"
                fix = _pairing_fix(request) if kind == "unpaired" else _refusal_fix(reasons[0])
                breach = Broken(message, at, detail=reasons[0], fix=fix, lacks_text=fix == _SOME_TEXT)
                # A turn that went badly was free to fail, so this matters only if the next is refused too.
                yield from _blamed(view, turn, replace(breach, only_a_warning=turn.went_badly), is_habit)
            elif kind == "refused" and request.lone_surrogate:
                message = f"The request {which} holds half of a surrogate pair, which some providers refuse."
                yield Broken(message, at, kind="surrogate", fix=_WHOLE_CHARACTERS, only_a_warning=True)
            elif turn in recovered and request.reply is not None:
                yield from [HELD] * (kind == "refused" or any(part.kind == "call" for part in request.parts))


@agent_rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="When you rebuild the context, give each call one result and drop each result that has no call.",
)
def context_paired(view: AgentView) -> Iterator[Outcome]:
    """In a request to the model each tool call has exactly one result, where the provider wants it, and each
    result has a call."""
    return _refusals(view, "unpaired")


@agent_rule(
    harm="The provider answers 400 to this and every later prompt, so the session is dead.",
    fix="Send no null or empty text, cut text on character boundaries, and send thinking back signed or not at all.",
)
def context_accepted(view: AgentView) -> Iterator[Outcome]:
    """A request breaks no other documented rule of its provider, such as those on null or empty content, on lone
    surrogates, and on altered or unsigned thinking. A lone surrogate is a warning where the provider documents none."""
    return _refusals(view, "refused")


@agent_rule(
    severity="warning",
    harm="Every prompt fails until the user compacts or clears the context, or chooses a larger model.",
    fix="When the provider says that the context is too long, summarise or drop some of it, and ask again. "
    "Keep the transcript whole: the cut need not be stored.",
)
def context_shortened(view: AgentView) -> Iterator[Outcome]:
    """Once the provider has refused a context as too long, that turn or the next sends a shorter one."""
    for turn, following in pairwise(turn for turn in view.turns if turn.number):
        if "context-too-long" in turn.faults:
            if turn.answered or following.answered:
                yield HELD
            elif "context-too-long" in following.faults:
                message = (
                    f"The provider refused the context as too long, and turn {following.number} sent no shorter one."
                )
                yield Broken(message, following.last_at, turns=[following.number])
                return
