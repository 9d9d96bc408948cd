"""Hypothesis strategies for whole scenarios, in the same steps as the catalogue.

A scenario is a conversation, one to three rounds that each end in a fault, and a last recovery. Starting the agent is
most of what it costs, so each one mixes many things, and shrinking sorts out which of them mattered.
"""

from functools import cache
from typing import Any, TypeVar, get_args

from hypothesis import strategies as st
from msgspec.structs import replace

from acp_recovery.faults import END_OF_INPUT, DamageKind, Interruption, TearKind
from acp_recovery.scenario import steps
from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import Action, Recover, Scenario, Stop, Turn
from acp_recovery.scenario.traits import scenario_of
from acp_recovery.scenario.words import sentences, texts

__all__ = ["Scope", "conversations", "interrupted_turns", "scenarios", "sizes", "texts", "turns"]

T = TypeVar("T")

_USUAL = Scope()
_KIB = 1024
# Buffers, pipes, line readers and pages. The large ones cost time, so they come less often.
_LIMITS = {8 * _KIB: 1, 16 * _KIB: 1, 32 * _KIB: 1, 64 * _KIB: 4, 256 * _KIB: 5, 1024 * _KIB: 1, 2048 * _KIB: 2}
_MORE_THAN_A_PIPE = 300_000
_MORE_THAN_A_BLOCK = 20_000
_POINTS = {"model-asked": 3, "mid-stream": 3, "tool-running": 6, "permission": 2, "tool-start": 1, "event": 1}


def sizes() -> st.SearchStrategy[int]:
    """Bytes of text around the usual limits: just under, so that a record's own fields tip it over, and just over."""
    return st.builds(int.__add__, _weighted(_LIMITS), st.sampled_from((0, 1, 1000, -100)))


@st.composite
def turns(draw: st.DrawFn, scope: Scope = _USUAL, session: str = "main") -> Turn:
    """A turn that runs to its end."""
    turn = Turn(session=session)
    if draw(_percent(10)):
        turn = replace(turn, attach=draw(st.sampled_from((("link",), ("image",), ("image", "link")))))
    if not scope.has("script"):
        return replace(turn, prompt=draw(st.just("") | texts()))
    if scope.has("tools") and draw(_percent(60)):
        replies = draw(_weighted({1: 4, 2: 1}))
        widths = [draw(_weighted({1: 4, 2: 2, 3: 1})) for _ in range(replies)]
        outcomes = _weighted({"ok": 2, "fail": 1})
        turn = replace(turn, tools=tuple(tuple(draw(outcomes) for _ in range(width)) for width in widths))
    if draw(_percent(25)):
        turn = replace(turn, thought=draw(sentences()))
    spoken = ["prompt", "answer", "result"] if turn.tools else ["prompt", "answer"]
    if draw(_percent(30)):
        turn = replace(turn, **{field: draw(texts()) for field in spoken})
    if draw(_percent(20)):
        field = draw(st.sampled_from([*spoken, "result", "remark"] if turn.tools else spoken))
        turn = replace(turn, wide=draw(_percent(25)), **{f"{field}_size": draw(sizes())})
    return replace(turn, silent=True) if turn.tools and not turn.remark_size and draw(_percent(15)) else turn


@st.composite
def interrupted_turns(draw: st.DrawFn, scope: Scope = _USUAL, session: str = "main") -> Turn:
    """A turn in which the process, the transport or the model fails, or which the user cancels."""
    turn = draw(turns(scope, session))
    at = draw(_weighted(_points(scope)))
    if at == "mid-request":
        return replace(turn, at=at, by=END_OF_INPUT[scope.transport])
    if at in steps.TOOL_POINTS and not turn.tools:
        turn = replace(turn, tools=(("ok",),))
    times = turn.calls if at in steps.TOOL_POINTS else len(turn.tools) + 1
    if at == "event":
        # The fewest that any agent gives: a request, a reply and an update, and each tool's entry and exit.
        times = 3 * times + 2 * turn.calls
    others = {
        "cancel": 0 if at == "event" and _interruptions(scope) else 3,
        "model-error": 4 if at == "model-asked" else 0,
    }
    return replace(turn, at=at, nth=draw(st.integers(1, times)), by=draw(_weighted(_interruptions(scope) | others)))


@st.composite
def conversations(draw: st.DrawFn, scope: Scope = _USUAL) -> list[Action]:
    """Steps with no fault: turns, and now and then a long stretch, settings, a compaction or a second session."""
    actions: list[Action] = [draw(turns(scope)) for _ in range(draw(_weighted({1: 1, 2: 4, 3: 2})))]

    def insert(*new: Action) -> None:
        place = draw(st.integers(1, len(actions)))
        actions[place:place] = new

    if scope.has("script") and draw(_percent(8)):
        insert(Turn(repeat=draw(_weighted({12: 1, 60: 1, 130: 1, 300: 2}))))
    if scope.has("configure") and draw(_percent(12)):
        # A setting shows only in how a turn with a tool goes, before and after.
        insert(_turn_with_tool(scope), steps.Configure(), _turn_with_tool(scope))
    if scope.has("compact") and draw(_percent(10)):
        insert(steps.Compact())
    if draw(_percent(22)):
        insert(draw(turns(scope, "other")))
    if draw(_percent(8)):
        insert(steps.Open(session="empty"))
    return actions


@st.composite
def scenarios(draw: st.DrawFn, scope: Scope = _USUAL) -> Scenario:
    builder = _ScenarioBuilder(draw, scope, draw(conversations(scope)))
    for left in reversed(range(draw(_weighted({1: 4, 2: 4, 3: 1})))):
        builder.add_fault()
        builder.add_recovery(last=not left)
    return scenario_of(builder.actions)


class _ScenarioBuilder:
    """Adds faults and recoveries to a conversation. It tracks intact turns, so that each fault has a target."""

    def __init__(self, draw: st.DrawFn, scope: Scope, actions: list[Action]) -> None:
        self.actions = actions
        self._draw, self._scope = draw, scope
        self._damaged: set[int] = set()

    def add_fault(self) -> None:
        has, grown = self._scope.has, len(self._intact("main")) > 1
        families = {
            self._stop: 5,
            self._interrupt: 9 * bool(_points(self._scope)),
            self._damage: 9 * (has("damage") and bool(self._intact())),
            self._tear: 3 * (has("tear") and grown),
            self._cut: has("tear") and grown,
            self._disturb_replay: has("disturbed-replay") and has("script"),
            self._fill_disk: has("disk-full"),
            self._second_owner: has("second-owner"),
            self._prompt_first: 1,
            self._retry: 3 * has("retry"),
        }
        self._draw(_weighted(families))()
        # A disk that damaged one record has often damaged another.
        if isinstance(self.actions[-1], steps.StoreFault) and has("damage") and self._intact():
            for _ in range(self._draw(_weighted({0: 2, 1: 1}))):
                self._damage()

    def add_recovery(self, *, last: bool) -> None:
        draw, scope = self._draw, self._scope
        if not last and draw(_percent(30)):
            return
        if draw(_percent(12)):
            self.actions.append(steps.LoadUnknown())
        if not getattr(self.actions[-1], "second_owner", False):
            self.actions.append(self._recover())
        if draw(_percent(10)):
            self.actions += draw(st.sampled_from(([Recover()], [Stop(), Recover()])))
        if not last:
            self.actions += [draw(turns(scope))] if draw(_percent(80)) else []
            return
        others = sorted({getattr(action, "session", "main") for action in self.actions} - {"main"})
        self.actions += [_turn_with_tool(scope), *(Turn(session=name) for name in others)]
        # What a recovery did to the store shows only in the next one.
        if draw(_percent(65)):
            self.actions += [Stop(), self._recover(), Turn()]

    def _recover(self) -> Recover:
        resumes = self._scope.has("resume") and self._draw(_percent(15))
        return Recover(replay=not resumes, elsewhere=self._scope.has("elsewhere") and self._draw(_percent(8)))

    def _stop(self) -> None:
        ends: dict[Any, int] = {"close": 8, **_interruptions(self._scope)}
        self.actions.append(Stop(by=self._draw(_weighted(ends))))

    def _interrupt(self) -> None:
        turn = self._draw(interrupted_turns(self._scope))
        self.actions.append(turn)
        if turn.by in ("cancel", "model-error"):
            self.actions += [self._draw(turns(self._scope))] if self._draw(_percent(30)) else []
            self._stop()

    def _damage(self) -> None:
        intact = self._intact()
        number = self._draw(st.sampled_from(list(intact)))
        parts: dict[Any, int] = {"answer": 4, "prompt": 4, "every-message": 1}
        if intact[number].tools:
            parts |= {"call": 6, "result": 8} | ({} if intact[number].silent else {"remark": 2})
        kind, of = self._draw(st.sampled_from(get_args(DamageKind))), self._draw(_weighted(parts))
        if of == "every-message":
            self._damaged.update(intact)
            self.actions.append(steps.Damage(kind="body-missing", of=of))
        else:
            self._damaged.add(number)
            self.actions.append(steps.Damage(kind=kind, of=of, turn=number))

    def _tear(self) -> None:
        self._damaged.update(max(self._intact(name), default=0) for name in ("main", "other"))
        self.actions.append(steps.Tear(kind=self._draw(st.sampled_from(get_args(TearKind)))))

    def _cut(self) -> None:
        fewest_records = sum(2 + turn.calls for turn in self._intact("main").values())
        self._damaged.update(self._intact())
        keep = self._draw(st.integers(1, fewest_records - 1))
        self.actions.append(steps.Cut(keep=keep, inside=self._draw(st.booleans())))

    def _disturb_replay(self) -> None:
        by = self._draw(_weighted(_interruptions(self._scope) | {None: 4}))
        self.actions += [Turn(answer_size=_MORE_THAN_A_PIPE), Stop(), Recover(by=by, slow_reader=by is None)]

    def _fill_disk(self) -> None:
        turn = self._draw(turns(self._scope))
        field = self._draw(st.sampled_from(("prompt_size", "answer_size")))
        self.actions.append(replace(turn, disk_full=True, **{field: _MORE_THAN_A_BLOCK}))
        self.actions += [Turn()] if self._draw(_percent(60)) else []
        self._stop()

    def _second_owner(self) -> None:
        self.actions.append(Recover(second_owner=True))

    def _prompt_first(self) -> None:
        self._stop()
        self.actions.append(Turn(unloaded=True))

    def _retry(self) -> None:
        self._draw(_weighted({self._stop: 1, self._interrupt: 2 * bool(_points(self._scope))}))()
        self.actions += [Recover(), steps.Retry(), *self._draw(st.sampled_from(([], [Turn()]))), Stop()]

    def _intact(self, session: str | None = None) -> dict[int, Turn]:
        """The turns that ran to their end and are still whole in the store, by number."""
        played = [action for action in self.actions if isinstance(action, Turn) for _ in range(action.repeat)]
        return {
            number: turn
            for number, turn in enumerate(played, 1)
            if not (turn.by or turn.disk_full or turn.unloaded or number in self._damaged)
            and session in (None, turn.session)
        }


def _turn_with_tool(scope: Scope) -> Turn:
    return Turn(tools=(("ok",),) if scope.has("tools") else ())


def _points(scope: Scope) -> dict[Any, int]:
    points = {point: weight for point, weight in _POINTS.items() if scope.has(point)}
    return points | ({"mid-request": 1} if scope.has(END_OF_INPUT[scope.transport]) else {})


def _interruptions(scope: Scope) -> dict[Any, int]:
    return {fault: 5 if fault == "kill" else 1 for fault in get_args(Interruption) if scope.has(fault)}


def _weighted(weights: dict[T, Any]) -> st.SearchStrategy[T]:
    """A choice by weight, which shrinks towards the first key."""
    return st.sampled_from([choice for choice, weight in weights.items() for _ in range(weight)])


@cache
def _percent(chance: int) -> st.SearchStrategy[bool]:
    return st.integers(0, 99).map(lambda roll: roll >= 100 - chance)
