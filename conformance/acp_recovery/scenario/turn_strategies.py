"""Strategies for one turn, with or without a fault."""

from typing import Any, get_args

from hypothesis import strategies as st
from msgspec.structs import replace

from acp_recovery.faults import END_OF_INPUT, BadReply, Interruption
from acp_recovery.scenario import steps
from acp_recovery.scenario.chance import percent, weighted
from acp_recovery.scenario.scope import ONE_TOOL, USUAL, Scope
from acp_recovery.scenario.steps import Turn
from acp_recovery.scenario.words import sentences, texts

_KIB = 1024
# Buffers, pipes, line readers and pages. The large ones cost time, so they come less often.
_LIMITS = {8 * _KIB: 1, 16 * _KIB: 1, 32 * _KIB: 1, 64 * _KIB: 4, 256 * _KIB: 5, 1024 * _KIB: 1, 2048 * _KIB: 2}
# Longer than the title, the preview and the tool output that agents cut a text down to.
_EMOJI_SIZES = {"prompt_size": 2000, "answer_size": 8000, "result_size": 240_000}
_POINTS = {"model-asked": 3, "mid-stream": 3, "tool-running": 6, "permission": 2, "tool-start": 1, "event": 1}


def sizes() -> st.SearchStrategy[int]:
    """Bytes of text around the usual limits: just under, so that a record's own fields tip it over, and just over."""
    return st.builds(int.__add__, weighted(_LIMITS), st.sampled_from((0, 1, 1000, -100)))


@st.composite
def turns(draw: st.DrawFn, scope: Scope = USUAL, session: str = "main") -> Turn:
    """A turn that runs to its end."""
    turn = draw(_contents(scope, session))
    if scope.has("plan") and draw(percent(5)):
        return replace(turn, plan=True)
    return _delegated(turn) if scope.has("subagent") and turn.tools and draw(percent(8)) else turn


@st.composite
def short_turns(draw: st.DrawFn, scope: Scope, session: str = "main", *, tool: bool = False) -> Turn:
    """A turn that only shows that a session works. It may have a thought, since a restart may come next."""
    thought = draw(sentences()) if scope.has("script") and draw(percent(20)) else ""
    return Turn(session=session, thought=thought, tools=ONE_TOOL if tool and scope.has("tools") else ())


@st.composite
def interrupted_turns(draw: st.DrawFn, scope: Scope = USUAL, session: str = "main") -> Turn:
    """A turn in which the process, the transport or the model fails, or which the user cancels, closes or denies."""
    turn = draw(_contents(scope, session))
    at, by = draw(_points_and_faults(scope))
    if at == "mid-request":
        return replace(turn, at=at, by=by)
    if at in steps.TOOL_POINTS and not turn.tools:
        turn = replace(turn, tools=ONE_TOOL)
    if at in ("tool-start", "tool-running") and scope.has("subagent") and draw(percent(15)):
        turn = _delegated(turn)
    times = turn.calls if at in steps.TOOL_POINTS else len(turn.tools) + 1
    if at == "event":
        # The fewest that any agent gives: a request, a reply and an update, and each tool's entry and exit.
        times = 3 * times + 2 * turn.calls
    return replace(turn, at=at, nth=draw(st.integers(1, times)), by=by)


def points(scope: Scope) -> dict[Any, int]:
    """The points at which a turn can be interrupted, with their weights."""
    weights = {point: weight for point, weight in _POINTS.items() if scope.has(point)}
    return weights | ({"mid-request": 1} if scope.has(END_OF_INPUT[scope.transport]) else {})


def interruptions(scope: Scope) -> dict[Any, int]:
    """The faults that end the agent or its connection, with their weights."""
    return {fault: 5 if fault == "kill" else 1 for fault in get_args(Interruption) if scope.has(fault)}


@st.composite
def _contents(draw: st.DrawFn, scope: Scope, session: str) -> Turn:
    turn = Turn(session=session)
    if draw(percent(10)):
        turn = replace(turn, attach=draw(st.sampled_from((("link",), ("image",), ("image", "link")))))
    if not scope.has("script"):
        return replace(turn, prompt=draw(st.just("") | texts()))
    if scope.has("tools") and draw(percent(60)):
        replies = draw(weighted({1: 4, 2: 1}))
        widths = [draw(weighted({1: 4, 2: 2, 3: 1})) for _ in range(replies)]
        outcomes = weighted({"ok": 2, "fail": 1})
        turn = replace(turn, tools=tuple(tuple(draw(outcomes) for _ in range(width)) for width in widths))
    if draw(percent(25)):
        turn = replace(turn, thought=draw(sentences()))
    spoken = ["prompt", "answer", "result"] if turn.tools else ["prompt", "answer"]
    if draw(percent(30)):
        turn = replace(turn, **{field: draw(texts()) for field in spoken})
    if draw(percent(20)):
        field = draw(st.sampled_from([*spoken, "result", "remark"] if turn.tools else spoken))
        turn = replace(turn, wide=draw(percent(25)), **{f"{field}_size": draw(sizes())})
    elif draw(percent(8)):
        filled = {f"{field}_size": _EMOJI_SIZES[f"{field}_size"] for field in spoken}
        turn = replace(turn, emoji=draw(st.sampled_from(("even", "odd"))), **filled)
    return replace(turn, silent=True) if turn.tools and not turn.remark_size and draw(percent(15)) else turn


@st.composite
def _points_and_faults(draw: st.DrawFn, scope: Scope) -> tuple[Any, Any]:
    # Each of these has one point, so it would be rare if the point were drawn first.
    pairs: dict[tuple[str, str] | None, int] = {
        None: 28,
        **{("model-asked", fault): scope.has("bad-reply") for fault in get_args(BadReply)},
        ("model-asked", "context-too-long"): 2 * scope.has("context-too-long"),
        ("permission", "deny"): 2 * scope.has("deny"),
        ("model-asked", "http-lose-202"): 3 * scope.has("http-lose-202"),
    }
    if chosen := draw(weighted(pairs)):
        return chosen
    at = draw(weighted(points(scope)))
    if at == "mid-request":
        return at, END_OF_INPUT[scope.transport]
    others = {
        "cancel": 0 if at == "event" and interruptions(scope) else 3,
        "close-session": at != "event" and scope.has("close"),
        "model-error": 4 if at == "model-asked" else 0,
    }
    return at, draw(weighted(interruptions(scope) | others))


def _delegated(turn: Turn) -> Turn:
    """The turn with its calls made by a subagent, which makes no remarks."""
    wide = turn.wide and not turn.remark_size
    return replace(turn, subagent=True, silent=False, remark_size=0, wide=wide)
