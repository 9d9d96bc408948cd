"""Rules that compare the tool calls, attachments and plans in a replay with those that were shown live."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.comparing import (
    LIKENESSES,
    LOOKS_THE_SAME,
    Likeness,
    both,
    difference,
    likeness,
    original_length,
    words,
)
from acp_recovery.history.expected import Expected
from acp_recovery.history.transcript import ShownCall, Transcript
from acp_recovery.protocol.jsonrpc import dig, objects, strings_in
from acp_recovery.protocol.updates import PLAN_UPDATES, Other, Text, blocks_of
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule
from acp_recovery.scenario.markers import Label, find_spans
from acp_recovery.text import quoted

# The fields of a call that any client may show.
_SHOWN_FIELDS = ("title", "rawInput", "rawOutput", "content")
_START_OF_OUTPUT = 40
_BLOCKS = "Store the blocks of a prompt as they came, and replay each of them."
_JSON_TYPES: dict[type, str] = {dict: "an object", list: "an array", str: "a string"}


@agent_rule(
    harm="The user is shown that the agent ran something which it never ran, or got a result which it never got.",
    fix="Store each call's arguments and result under its id, and replay them from there.",
)
def tools_same(view: AgentView) -> Iterator[Outcome]:
    """A replayed call has no other arguments than it had live, and no result but its own."""
    for expected, label, live, replayed in _call_pairs(view):
        wrong = next(_wrong_content(expected, label, live, replayed), None)
        yield wrong and Broken(
            f"The {label.describe()} is replayed {wrong[1]}", replayed.last_at, kind=wrong[0], turns=[label.turn]
        )


def _call_pairs(view: AgentView) -> Iterator[tuple[Expected, Label, ShownCall, ShownCall]]:
    for expected in view.replays:
        for label, live in expected.calls.items():
            replayed = expected.recovery.shown_calls.get(label)
            if replayed is not None and not (live.by_place_alone or replayed.by_place_alone):
                yield expected, label, live, replayed


def _wrong_content(expected: Expected, label: Label, live: ShownCall, replayed: ShownCall) -> Iterator[tuple[str, str]]:
    was, now = _texts(live.all_shown), _texts(replayed.all_shown)
    for other in now.keys() - was.keys():
        if other.kind in ("call", "result") and other._replace(kind="call") != label:
            what = "result" if other.kind == "result" else "arguments"
            yield "swapped", f"with the {what} of the {other._replace(kind='call').describe()}."
    old_input, new_input = live.fields.get("rawInput"), replayed.fields.get("rawInput")
    if label in _texts(old_input):
        new = _texts(new_input)
        added = set(strings_in(new_input)).difference(strings_in(live.updates))
        changed = _likeness(new[label], was[label]) == "other" if label in new else any(map(words, added))
        if changed:
            yield "arguments", f"with other arguments. {both(old_input, new_input)}"
    result = label._replace(kind="result")
    original = expected.originals.get(result)
    if result in now and original is not None and _likeness(now[result], [original, *was.get(result, ())]) == "other":
        came = max(now[result], key=len)
        # A result that was only shortened is `details-kept`'s to report.
        if len(came) >= original_length(original):
            yield "result", f"with another result. {difference(original, came)}"


def _texts(value: Any) -> dict[Label, list[str]]:
    """Each copy of each message in the strings of a value."""
    found: dict[Label, list[str]] = {}
    for span in (span for text in strings_in(value) for span in find_spans(text)):
        found.setdefault(span.label, []).extend([span.text] if span.whole else [])
    return found


def _final_content(call: ShownCall) -> list[Any]:
    return [call.terminals, *(call.fields.get(name) for name in _SHOWN_FIELDS)]


def _likeness(copies: list[str], originals: list[str]) -> Likeness | None:
    """How the best of the copies compares, or None if either side has no whole one."""
    return min((likeness(copy, *originals) for copy in copies if originals), key=LIKENESSES.index, default=None)


@agent_rule(
    harm="The user sees an empty terminal, or an error, where the output of a command was.",
    fix="Store a terminal's output before you release it, and replay that as text. In v2, or as a terminal_update.",
)
def terminal_output_kept(view: AgentView) -> Iterator[Outcome]:
    """A replayed call that embeds a terminal still shows the result that it showed live. A terminal dies with its
    connection, so on another one the replay must bring the output."""
    for expected, label, live, replayed in _call_pairs(view):
        result = label._replace(kind="result")
        if not (live.terminals or replayed.terminals) or result not in _texts(_final_content(live)):
            continue
        if _shows_output(replayed, result, live) or result in expected.recovery.shown.markers:
            yield HELD
        # `tools-same` reports a call that is wrong, and `nothing-pending` one that never got its result.
        elif replayed.terminals and replayed.settled and not any(_wrong_content(expected, label, live, replayed)):
            terminal = quoted(next(iter(replayed.terminals)))
            message = f"The {label.describe()} is replayed with the terminal {terminal}, and without its output."
            yield Broken(message, replayed.last_at, turns=[label.turn])


def _shows_output(replayed: ShownCall, result: Label, live: ShownCall) -> bool:
    """Whether it has the result, or a part. Some clients take a terminal's output from `_meta`."""
    shown = [*_final_content(replayed), *(update.get("_meta") for update in replayed.updates)]
    # A terminal with a limit drops the first marker, and an agent that stores only the start of that drops the last.
    starts = [start for output in live.terminals.values() if (start := output.strip()[:_START_OF_OUTPUT])]
    return result in _texts(shown) or any(start in text for text in strings_in(shown) for start in starts)


@agent_rule(
    severity="warning",
    harm="The conversation looks poorer than it did: a call says less of what it did, or a picture is gone.",
    fix="Build the updates of a replay with the code that builds the live ones.",
)
def details_kept(view: AgentView) -> Iterator[Outcome]:
    """What was shown live is not lost from the replay, or turned into another type: a call's title, arguments and
    result, the attachments of a prompt, and the plan. A thought that is replayed has its text."""
    for expected, label, live, replayed in _call_pairs(view):
        # `tools-same` reports a call that is wrong, and `nothing-pending` one that never got its result.
        if replayed.settled and not any(_wrong_content(expected, label, live, replayed)):
            lost = next(_lost_of_call(expected, label, live, replayed), None)
            yield lost and Broken(
                f"The {label.describe()} is replayed {lost[1]}", replayed.last_at, kind=lost[0], turns=[label.turn]
            )
    for expected in view.replays:
        yield from _attachments_replayed(expected)
        yield from _thoughts_replayed(expected)
        yield from _plan_replayed(expected)


def _lost_of_call(expected: Expected, label: Label, live: ShownCall, replayed: ShownCall) -> Iterator[tuple[str, str]]:
    was, now = _texts(_final_content(live)), _texts(replayed.all_shown)
    result = label._replace(kind="result")
    if result in was and result not in now:
        # `terminal-output-kept` judges a call that points at a terminal instead.
        yield from [] if replayed.terminals else [("result", "without its result.")]
    elif was.get(result):
        originals = [*was[result], *filter(None, [expected.originals.get(result)])]
        if _likeness(now[result], originals) not in LOOKS_THE_SAME:
            yield (
                "result-changed",
                f"with its result changed. {difference(was[result][0], max(now[result], key=len, default=''))}",
            )
    if label in was and label not in now:
        yield "arguments", "without its arguments."
    if live.title and set(words(live.title.lower())).isdisjoint(words(replayed.title.lower())):
        yield "title", f"without its title. {difference(live.title, replayed.title)}"
    for name in ("rawInput", "rawOutput"):
        old, new = (_JSON_TYPES.get(type(call.fields.get(name))) for call in (live, replayed))
        if old and new and old != new:
            yield "type", f"with another type of {name}. Expected {old}. Came {new}."
    old_types, new_types = (
        {str(item.get("type")) for item in objects(c.fields.get("content"))} for c in (live, replayed)
    )
    # A terminal ends with its process, so its output may come back as text.
    if gone := sorted(old_types - new_types - {"terminal"}):
        yield "content", f"without its content of the type {quoted(gone[0])}."


def _attachments_replayed(expected: Expected) -> Iterator[Outcome]:
    shown = expected.recovery.shown
    blocks = [block for _, update, raw in shown.updates if isinstance(update, Text) for block in blocks_of(raw)]
    types = Counter(str(block.get("type")) for block in blocks)
    for turn in expected.turns:
        label = Label("user", turn.number)
        for block in turn.attachments if label in shown.markers and label not in expected.damaged else ():
            types[kind := str(block.get("type"))] -= 1
            message = f"The {label.describe()} is replayed without its block of the type {quoted(kind)}."
            yield (
                HELD
                if types[kind] >= 0
                else Broken(message, shown.markers[label].first.at, kind=kind, fix=_BLOCKS, turns=[turn.number])
            )


def _thoughts_replayed(expected: Expected) -> Iterator[Outcome]:
    shown = expected.recovery.shown
    for turn in expected.turns:
        for label, seen in turn.live.markers.items():
            once = len(seen.begins) == len(seen.ends) == 1
            if label.kind == "thought" and once and label in shown.markers and label not in expected.damaged:
                was, now = turn.live.said(label), shown.said(label)
                message = f"The {label.describe()} is replayed changed. {difference(was, now)}"
                same = likeness(now, was) in LOOKS_THE_SAME
                yield (
                    HELD
                    if same
                    else Broken(message, shown.markers[label].first.at, kind="thought", turns=[turn.number])
                )


def _plan_replayed(expected: Expected) -> Iterator[Outcome]:
    recovery = expected.recovery
    plans = [plan for turn in recovery.earlier for plan in _plans(turn.live)]
    if plans and plans[-1] and not expected.damaged and recovery.earlier[-1].finished:
        # It may follow the response, and so the next prompt. A plan that follows the model's reply is a new one.
        asked_at = expected.requests[0].at if expected.requests else recovery.next_prompt_at
        replayed = _plans(recovery.between(recovery.at, asked_at))
        was, now = (_entry_texts(each[-1] if each else None) for each in (plans, replayed))
        if not any(replayed):
            yield Broken("The plan is not replayed.", recovery.last_at, kind="plan")
        else:
            message = f"Another plan is replayed than the last. {both(was, now)}"
            yield HELD if was == now else Broken(message, recovery.last_at, kind="other-plan")


def _entry_texts(entries: Any) -> list[str]:
    return sorted(str(entry.get("content")) for entry in objects(entries))


def _plans(transcript: Transcript) -> list[Any]:
    """What each update of the plan left of it."""
    others = (update for _, update, _ in transcript.updates if isinstance(update, Other))
    return [
        each.fields.get("entries") or dig(each.fields, "plan", "entries")
        for each in others
        if each.kind in PLAN_UPDATES
    ]
