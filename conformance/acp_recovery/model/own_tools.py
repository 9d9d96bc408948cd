"""The model's calls of the agent's own tools, which set a plan or start a subagent, and the subagent's requests."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from acp_recovery.config.profile import Profile
from acp_recovery.model.calling import ToolRoute, find_own
from acp_recovery.model.exchange import ModelRequest, Reply, ToolCall
from acp_recovery.model.open_turn import OpenTurn
from acp_recovery.model.server import Answer
from acp_recovery.scenario.markers import labels_in
from acp_recovery.scenario.texts import TASK

_SUBAGENT_SECONDS = 15.0


def own_call(turn: OpenTurn, request: ModelRequest, profile: Profile, route: ToolRoute) -> Answer | None:
    """The call that starts the subagent or sets the plan. It comes ahead of the turn's replies."""
    step = turn.texts.step
    own = profile.subagent if step.subagent else profile.plan if step.plan else None
    if own is None or turn.own_calls or turn.without_tools or not (offered := find_own(own, request.tools)):
        return None
    turn.own_calls += 1
    arguments = route.own_arguments(own, offered, turn.texts.task())
    return Answer(Reply([], calls=[ToolCall(f"call_own{turn.texts.number}", offered, arguments)]))


def delegating_turn(request: ModelRequest, turns: Mapping[int, OpenTurn]) -> OpenTurn | None:
    """The turn whose subagent asks this. It may have been given its parent's conversation ahead of its task."""
    if not request.tools or request.json_schema is not None or request.forced_tool:
        return None
    for part in (part for part in reversed(request.parts) if part.kind == "user"):
        if any(label.kind == "user" for label in labels_in(part.text)):
            return None
        if (task := TASK.search(part.text)) and (turn := turns.get(int(task[1]))):
            # A note to the parent may quote the task, and then its call comes before it.
            is_parent = any(each.kind == "call" and task[0] in each.text for each in request.parts)
            return turn if turn.texts.step.subagent and not is_parent else None
    return None


def subagent_answer(turn: OpenTurn, request: ModelRequest, route: ToolRoute) -> Answer:
    """The turn's calls, and then a report. Its words have no marker, since an agent need not show or keep them."""
    calls = turn.serve_calls(turn.next_reply(request), request, route)
    turn.calls += len(calls)
    if calls:
        return Answer(Reply([], calls=calls))
    return Answer(Reply(["The subtask is done."]), done=turn.subagent_ended.set)


async def until_subagent_ends(turn: OpenTurn) -> None:
    """Keep the turn open while a subagent works in the background."""
    with suppress(TimeoutError):
        await asyncio.wait_for(turn.subagent_ended.wait(), _SUBAGENT_SECONDS)
