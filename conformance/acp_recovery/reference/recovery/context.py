"""The model's context, from the same repaired events as the replay."""

from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace

from acp_recovery.reference.recovery.entries import Entry, ToolCall
from acp_recovery.reference.recovery.events import Event

NO_RESULT = "No result of this call is on record. The tool may or may not have run."


def rebuild_context(batches: Iterable[list[Event]]) -> list[Entry]:
    """The entries from the last summary on, and those that it keeps, without thoughts and the calls of subagents.

    Each call is followed at once by exactly one result.
    """
    builder = ContextBuilder()
    builder.add(batches)
    return builder.entries()


class ContextBuilder:
    """`rebuild_context` for events that come in several parts."""

    def __init__(self) -> None:
        # Each step is a message, and then the results of its calls.
        self._steps: list[list[Entry]] = []
        self._places: dict[str, tuple[list[Entry], int]] = {}

    def add(self, batches: Iterable[list[Event]]) -> None:
        steps, places = self._steps, self._places
        for entry in chain.from_iterable(batches):
            if not isinstance(entry, Entry) or entry.role == "thought" or entry.parent_call_id:
                continue
            if entry.role == "tool":
                if entry.tool_call_id in places:
                    step, place = places.pop(entry.tool_call_id)
                    step[place] = entry
            elif entry.role == "summary":
                kept = [step for step in steps if step[0].id in entry.keeps]
                steps = [[entry], *kept] if entry.body else kept
                places = {call.id: places[call.id] for s in kept for call in s[0].tool_calls if call.id in places}
            else:
                steps.append([model_form(entry), *map(_no_result, entry.tool_calls)])
                places.update((call.id, (steps[-1], place)) for place, call in enumerate(entry.tool_calls, 1))
        self._steps, self._places = steps, places

    def entries(self) -> list[Entry]:
        return [entry for step in self._steps for entry in step]


def model_form(entry: Entry) -> Entry:
    """The entry with `{}` for arguments that are no JSON object, since providers refuse a request that has those."""
    if not entry.tool_calls:
        return entry
    calls = (c if c.arguments and isinstance(c.input, dict) else replace(c, arguments="{}") for c in entry.tool_calls)
    return replace(entry, tool_calls=tuple(calls))


def _no_result(call: ToolCall) -> Entry:
    return Entry(call.id, "tool", NO_RESULT, tool_call_id=call.id, tool_name=call.name, is_error=True)
