"""Lists of steps that are simpler than a given one. Every change leads away from it, so shrinking comes to an end."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from acp_recovery.scenario import steps
from acp_recovery.scenario.scope import ONE_TOOL
from acp_recovery.scenario.steps import Action, Cut, Damage, Recover, Stop, Turn
from acp_recovery.scenario.traits import FEW_TURNS, count_turns

Actions = tuple[Action, ...]

_TEXTS = ("prompt", "thought", "result", "answer")
_SIZES = ("prompt_size", "remark_size", "result_size", "answer_size")
_ROUND_SIZES = (20_000, 66_000, 263_000, 1_050_000)
_NO_FAULT = {"at": None, "by": None, "nth": 1}
_NO_SIZES = {**dict.fromkeys(_SIZES, 0), "wide": False, "emoji": None}
_NO_TOOLS = {"tools": (), "result": "", "result_size": 0, "remark_size": 0, "silent": False, "subagent": False}
_PLAIN_RECOVERY = {
    "replay": True,
    "elsewhere": False,
    "slow_reader": False,
    "by": None,
    "cwd": None,
    "other_server": False,
    "same_minute": False,
    "measure": False,
}


def up_to_turn(actions: Actions, number: int) -> Actions:
    """The steps up to and including that turn."""
    ends = (end for end in range(1, len(actions)) if count_turns(actions[:end]) >= number)
    return actions[: next(ends, len(actions))]


def plainer(actions: Actions) -> Iterator[Actions]:
    """The steps with every turn simplified at once, since most of what a generated turn holds does not matter."""
    turns = {place: action for place, action in enumerate(actions) if isinstance(action, Turn)}
    for changes, most in (
        ((_without_texts, _without_sizes), FEW_TURNS),
        ((_without_texts,), FEW_TURNS),
        ((_without_sizes,), FEW_TURNS),
        ((_without_texts, _without_sizes), steps.MAX_TURNS),
    ):
        plain = {place: replace(turn, repeat=min(turn.repeat, most)) for place, turn in turns.items()}
        for change in changes:
            plain = {place: change(turn) for place, turn in plain.items()}
        yield next(_rewritten(actions, {place: [turn] for place, turn in plain.items()}))


def _without_texts(turn: Turn) -> Turn:
    """A huge image stays, because it is a fault."""
    attach = tuple(kind for kind in turn.attach if kind == "huge-image")
    return replace(turn, attach=attach, **dict.fromkeys(_TEXTS, ""))


def _without_sizes(turn: Turn) -> Turn:
    return replace(turn, **_NO_SIZES)


def without(actions: Actions, places: Collection[int]) -> Iterator[Actions]:
    """The steps without those at `places`. Store faults still aim at the same records."""
    yield from _rewritten(actions, dict.fromkeys(places, ()))


def with_simpler_step(actions: Actions, place: int) -> Iterator[Actions]:
    for new in _simpler_steps(actions[place]):
        yield from _rewritten(actions, {place: new})


def _rewritten(actions: Actions, changes: Mapping[int, Sequence[Action]]) -> Iterator[Actions]:
    kept: list[Action] = []
    numbers: dict[int, int] = {}
    targets = sorted({action.turn for action in actions if isinstance(action, Damage)})
    lost_records = 0
    cuts: dict[int, Cut] = {}
    for place, old in enumerate(actions):
        new = changes.get(place, (old,))
        if isinstance(old, Turn):
            left, first, new_first = count_turns(new), count_turns(actions[:place]) + 1, count_turns(kept) + 1
            # Faults that hit different turns of a repeat still do, for as long as there are enough.
            hit = [number for number in targets if first <= number < first + old.repeat and left]
            for nth, number in enumerate(hit):
                numbers[number] = new_first + (number - first if left == old.repeat else min(nth, left - 1))
            lost_records += _records([old]) - _records(new)
        for action in new:
            if isinstance(action, Damage) and action.of != "every-message":
                action = replace(action, turn=numbers[action.turn]) if action.turn in numbers else Stop(by="kill")
            elif isinstance(action, Cut) and 0 < lost_records < action.keep:
                cuts[len(kept)] = replace(action, keep=action.keep - lost_records)
            kept.append(action)
    yield tuple(kept)
    if cuts:
        # The turn that went may have stood ahead of the cut or behind it.
        yield tuple(cuts.get(place, action) for place, action in enumerate(kept))


def _records(actions: Sequence[Action]) -> int:
    """How many records the steps leave in a usual store: one for each prompt, reply and result."""
    turns = (action for action in actions if isinstance(action, Turn))
    return sum(turn.repeat * (4 if turn.subagent else 2 + len(turn.tools) + turn.calls) for turn in turns)


def _simpler_steps(action: Action) -> Iterator[Sequence[Action]]:
    """What could replace one step, the simplest first."""
    changes: list[dict[str, Any]] = []
    if isinstance(action, Turn):
        if action.interruption is not None:
            yield replace(action, **_NO_FAULT), Stop(by=action.interruption)
        elif action.session != "main":
            yield (Recover(session=action.session),)
        changes = [*_turn_changes(action)]
    elif isinstance(action, Stop):
        changes = [{"by": "close"}, *([{"by": "kill"}] if action.by != "close" else [])]
    elif isinstance(action, Recover):
        changes = [{field: plain} for field, plain in _PLAIN_RECOVERY.items()]
        changes += [{"by": "kill"}] if action.by else []
        if action.second_owner:
            yield Stop(), replace(action, second_owner=False)
        if action.cwd == "moved":
            yield Stop(), replace(action, cwd=None)
    elif isinstance(action, steps.SessionMethod):
        if isinstance(action, steps.Close):
            yield (Stop(),)
        changes = [] if isinstance(action, steps.Fork) else [{"optional": False}]
    elif isinstance(action, steps.StoreFault):
        yield (Stop(by="kill"),)
        if isinstance(action, Cut):
            yield (steps.Tear(),)
            changes = [{"inside": False}]
        elif isinstance(action, Damage) and action.of != "answer":
            changes = [{"of": "answer", "turn": 1} if action.of == "every-message" else {"of": "answer"}]
        elif isinstance(action, steps.DamageFiles):
            changes = [{"kind": "emptied"}]
    if getattr(action, "session", "main") != "main":
        changes.append({"session": "main"})
    for change in changes:
        # A turn refuses a change that takes its fault's point away.
        with suppress(ValueError):
            if (changed := replace(action, **change)) != action:
                yield (changed,)


def _turn_changes(turn: Turn) -> Iterator[dict[str, Any]]:
    yield from (
        _NO_FAULT,
        {"unloaded": False},
        {"first_owner": False},
        {"disk_full": False},
        {"attach": ()},
        {"silent": False},
        {"wide": False},
        {"emoji": None},
        {"subagent": False},
        {"plan": False},
    )
    if turn.emoji:
        yield {"emoji": None, "wide": True}
    yield from (
        {"repeat": fewer} for fewer in (1, 2, turn.repeat // 2, turn.repeat * 3 // 4) if 0 < fewer < turn.repeat
    )
    yield _NO_TOOLS
    if turn.tools:
        yield {"tools": ONE_TOOL, "nth": 1}
        yield from _fewer_tools(turn)
    yield from ({"attach": (kind,)} for kind in turn.attach)
    if "huge-image" in turn.attach:
        yield {"attach": ("image",)}
    for field in _SIZES:
        yield from ({field: size} for size in (0, *_ROUND_SIZES) if size < getattr(turn, field))
    for field in _TEXTS:
        yield from ({field: text} for text in _shorter(getattr(turn, field)))
    if turn.at in ("event", "tool-start"):
        # These points hold the agent still, so what they find is not down to timing.
        yield from ({"at": at, "nth": 1} for at in ("tool-running", "model-asked", "mid-stream"))
    yield {"nth": 1}
    if turn.interruption is not None:
        yield {"by": "kill"}
    elif turn.by in steps.MODEL_FAULTS:
        yield {"by": "model-error"}
    elif turn.by == "close-session":
        yield {"by": "cancel"}


def _fewer_tools(turn: Turn) -> Iterator[dict[str, Any]]:
    for reply, calls in enumerate(turn.tools):
        fewer = [calls[:call] + calls[call + 1 :] for call in range(len(calls))]
        for new in dict.fromkeys([(), *fewer, ("ok",) * len(calls)]):
            tools = tuple(filter(None, (*turn.tools[:reply], new, *turn.tools[reply + 1 :])))
            most = sum(map(len, tools)) if turn.at in steps.TOOL_POINTS else len(tools) + 1
            if tools:
                yield {"tools": tools, "nth": turn.nth if turn.at == "event" else min(turn.nth, most)}


def _shorter(text: str) -> Iterator[str]:
    yield ""
    if len(text) > 24:
        middle = len(text) // 2
        yield from (text[:24], text[:middle], text[middle:])
