"""Summaries that take the place of the model's context. The transcript, and so the replay, keeps everything."""

from collections.abc import Sequence

from msgspec.structs import replace

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from acp_recovery.reference.agent.model import ContextTooLong, Model
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.recovery import Entry

_REQUEST = "Summarise the conversation so far, so that it can go on from the summary alone."


async def summarise(model: Model, system: str, context: Sequence[Entry]) -> Entry:
    """A summary of `context`. What is too long for one request is summarised in halves."""
    # An image that the provider refuses must not stand in the way of a summary.
    asked = [*(replace(entry, images=()) for entry in context), Entry(new_id("message"), "user", _REQUEST)]
    try:
        text, ending = await model.answer(system, asked)
    except ContextTooLong:
        cuts = [place for place, entry in enumerate(context) if place > 1 and entry.role != "tool"]
        if not cuts:
            raise
        middle = cuts[len(cuts) // 2]
        return await summarise(model, system, [await summarise(model, system, context[:middle]), *context[middle:]])
    if ending.stop_reason != "end_turn" or not text:
        raise RpcError(INTERNAL_ERROR, "The model gave no whole summary, so the context is unchanged.")
    return Entry(new_id("summary"), "summary", text)


async def make_room(model: Model, system: str, context: Sequence[Entry], prompt: Entry) -> Entry | None:
    """A summary that keeps the turn of `prompt`, or failing that the prompt and the newest calls.

    None if there is nothing else to summarise.
    """
    start = next((place for place, entry in enumerate(context) if entry.id == prompt.id), len(context))
    newest = max((place for place, entry in enumerate(context) if place > start and entry.tool_calls), default=0)
    for end in (start + 1, max(start + 1, newest)):
        replaced = [entry for entry in context[:end] if entry.id != prompt.id]
        if any(entry.role != "summary" for entry in replaced):
            kept = (entry.id for entry in context[end:] if entry.role != "tool")
            return replace(await summarise(model, system, replaced), keeps=(prompt.id, *kept))
    return None
