"""Rules that compare the conversation which the model gets after a recovery with the one that it got before."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import takewhile

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.context import Difference, DifferenceKind
from acp_recovery.history.expected import Expected, Request
from acp_recovery.rules.agent.habits import TO_FIT, control_contexts, unless_habit
from acp_recovery.rules.loss import Loss
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, agent_rule
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import LARGE_BYTES
from acp_recovery.text import listed

_DROPPED = Excused("The agent also drops or summarises these messages with no fault.")
_NO_PROMPT = Excused("The conversation would have opened with a turn whose prompt is damaged.")
_WARNINGS = ("quoted", "invisible", "image", "link")


@agent_rule(
    harm="The user sees the conversation, but the agent has forgotten it.",
    fix="Rebuild the model's context from the same entries as the replay, and store a summary with them.",
    by_fault=True,
)
def context_whole(view: AgentView) -> Iterator[Outcome]:
    """The requests to the model after a recovery hold each owed message, in order, and the summary of a compaction.
    What the agent also drops with no fault is excused, and so is what a note of its own pushes out of a window."""
    for expected in view.expectations:
        if not expected.neighbour_damaged:
            yield from context_outcomes(expected)


def context_outcomes(expected: Expected) -> Iterator[Outcome]:
    return _until_broken(expected, _whole)


def _until_broken(expected: Expected, check: Callable[[Request], Iterable[Outcome]]) -> Iterator[Outcome]:
    """The outcomes for each request in turn. The requests after a wrong one would only repeat it."""
    for request in expected.requests:
        yield from (outcomes := list(check(request)))
        if any(isinstance(outcome, Broken) and not outcome.only_a_warning for outcome in outcomes):
            return


def _whole(request: Request) -> Iterator[Outcome]:
    owed, view = request.expected.owed_to_model, request.expected.view
    missing = request.missing
    yield from [HELD] * (len(owed) - len(missing))
    yield from difference_outcomes(request, ["order"])
    if _summarised_to_fit(request):
        yield from [TO_FIT] * len(missing)
        return
    yield from _summary_kept(request)
    opening = _opening_without_prompt(request)
    yield from (_NO_PROMPT for label in missing if label.turn in opening)
    missing = [label for label in missing if label.turn not in opening]
    # Format 1 has no control where a side reply was taken for a summary.
    has_side_reply = any(label.kind == "aside" for label in request.context.copies)
    if not missing or (has_side_reply and not view.has_whole_texts and not view.controls):
        return
    control = view.controls.get(request.turn.number)
    habits = _habits(request) if control is not None and control.answered else set()
    lost = [label for label in missing if (label, "missing") not in habits]
    yield from [_DROPPED] * (len(missing) - len(lost))
    if lost:
        names = listed([f"the {label.describe()}" for label in lost])
        message = f"In turn {request.turn.number}, the model lacks {len(lost)} of {len(owed)} messages: {names}."
        excused = set(request.missing).difference(lost)
        loss = Loss(request.expected, lost, [label for label in owed if label not in excused])
        breach = Broken(message, request.at, kind="missing", turns={label.turn for label in lost}, loss=loss)
        yield from unless_habit(view, request.turn.number, breach, lambda _: False)


def _opening_without_prompt(request: Request) -> set[int]:
    """The turns that would open the request with no prompt, as theirs is damaged. Providers and windows want one."""
    expected = request.expected
    kept = {label.turn for label in request.context.messages}
    ahead = takewhile(lambda turn: turn.number not in kept, expected.turns)
    without_prompt = {turn.number for turn in expected.turns if Label("user", turn.number) in expected.damaged}
    # With every prompt damaged, this would excuse forgetting all that is left.
    if len(without_prompt) == len(expected.turns):
        return set()
    return without_prompt.intersection(turn.number for turn in ahead)


def _summarised_to_fit(request: Request) -> bool:
    """Whether a large conversation was summarised since the last request. A control may count its size otherwise."""
    expected, view = request.expected, request.expected.view
    if expected.last_request is None or expected.context.size < LARGE_BYTES:
        return False
    missing = request.missing
    return any(
        view.side_requests[summary][0] > expected.last_request.at
        and 2 * len(view.went_into(summary, missing)) >= len(missing)
        for summary in view.summaries_in(request.context, request.turn)
    )


def _summary_kept(request: Request) -> Iterator[Outcome]:
    expected, view = request.expected, request.expected.view
    damaged = any(label.kind == "aside" for label in expected.damaged)
    if not view.has_whole_texts or expected.last_request is None or damaged:
        return
    before = view.summaries_in(expected.last_request.context, expected.last_request.turn)
    control = view.controls.get(request.turn.number)
    if not (before or (control is not None and control.summarised)):
        return
    dropped = {each.label.turn for each in expected.messages if each.label not in request.context.copies}
    # The old summary is no longer known as one once a window has moved on, or a later record is damaged.
    if not dropped or request.context.copies.keys() & before or view.summaries_in(request.context, request.turn):
        yield HELD
    else:
        message = f"In turn {request.turn.number}, the model lacks the summary of the earlier turns."
        breach = Broken(message, request.at, kind="summary", turns=dropped)
        # A summary that the provider's refusal brought about has no counterpart in the control. It is owed for as long
        # as the control has the turns that it stands for, which a window would have dropped along with it.
        forced = any(at < expected.recovery.at for at in view.refused_as_too_long) and any(
            label.turn in dropped for context in control_contexts(request)[-1:] for label in context.messages
        )
        yield from unless_habit(view, request.turn.number, breach, lambda control: not (control.summarised or forced))


@agent_rule(
    harm="The model works from a conversation that never took place.",
    fix="Store each message as the model got it, and restore it with no change, once, under its own role.",
    by_fault=True,
)
def context_same(view: AgentView) -> Iterator[Outcome]:
    """Each owed message reaches the model as it did before: as often, under the same role and with the same text. A
    call has the same tool and arguments, and its own result. What a command had cleared stays out. It is a warning if
    the conversation is quoted in one message, or if only control characters and line endings differ."""
    for expected in view.expectations if view.has_whole_texts else ():
        yield from _until_broken(expected, _same)


def _same(request: Request) -> Iterator[Outcome]:
    yield from _stays_cleared(request)
    differing = {each.label for each in request.differences}
    yield from (HELD for label in request.expected.owed_to_model if label not in differing)
    yield from difference_outcomes(
        request, ("doubled", "role", "changed", "arguments", "result", "quoted", "invisible")
    )


def _stays_cleared(request: Request) -> Iterator[Outcome]:
    expected = request.expected
    commands = [turn.at for turn in expected.recovery.earlier if not turn.number and turn.end.normal]
    if not commands or expected.last_request is None or expected.damaged:
        return
    asked_at, before = expected.last_request.at, expected.last_request.context
    cleared = {turn.number for turn in expected.recovery.earlier if turn.finished and turn.at < commands[-1]}
    back = [label for label in request.context.messages if label.turn in cleared and label.kind != "thought"]
    # With no request since the command, only the control can say what it cleared.
    back = [label for label in back if label not in before.copies or asked_at < commands[-1]]
    contexts = control_contexts(request)
    new = [label for label in back if not contexts or label not in contexts[0].copies]
    if back:
        names = listed([f"the {label.describe()}" for label in new or back])
        fix = "Store that the command ran, and start the restored context behind that record."
        breach = Broken(
            f"The model again gets what a command had cleared: {names}.", request.at, kind="cleared", fix=fix
        )
        yield from unless_habit(expected.view, request.turn.number, breach, lambda _: not new)


def difference_outcomes(request: Request, kinds: Collection[DifferenceKind]) -> Iterator[Outcome]:
    """An outcome for each difference of these kinds."""
    habits = cache(lambda: _habits(request))
    view = request.expected.view

    def outcomes(each: Difference) -> Iterator[Outcome]:
        breach = Broken(
            each.message, request.at, kind=each.kind, turns=[each.label.turn], only_a_warning=each.kind in _WARNINGS
        )
        # An agent that ages a message shortens it first and drops it later.
        ways = {(each.label, each.kind), (each.label, "missing")}
        return unless_habit(view, request.turn.number, breach, lambda _: bool(ways & habits()))

    # `prompt-idempotent` reports a retried prompt that was inserted twice.
    retried = {(label, "doubled") for label in view.retried_prompts}
    differences = [each for each in request.differences if each.kind in kinds and each[:2] not in retried]
    if differences and _summarised_to_fit(request):
        yield from [TO_FIT] * len(differences)
    else:
        yield from (outcome for each in differences for outcome in outcomes(each))


def _habits(request: Request) -> set[tuple[Label, str]]:
    """The differences from the expected request that the control has too."""
    before, owed = request.expected.context, request.expected.owed_to_model
    return {(each.label, each.kind) for later in control_contexts(request) for each in before.differences(later, owed)}
