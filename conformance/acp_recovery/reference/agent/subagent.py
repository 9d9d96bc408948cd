"""A subagent: a conversation of its own with the model, inside one call of the `task` tool.

Its calls and results are stored and shown like the turn's own. Its words are not, and it is never started again.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.recovery import Entry, ToolCall, model_form

if TYPE_CHECKING:
    from acp_recovery.reference.agent.turn import Turn

_INSTRUCTIONS = "You are a subagent. Do the task, then answer with its result."


async def run_subagent(turn: Turn, task: ToolCall, prompt: str) -> tuple[str, bool]:
    """The subagent's last answer, or why it has none, and whether it failed."""
    session = turn.session
    context = [Entry(new_id("message"), "user", prompt)]
    for _ in range(turn.max_requests):
        try:
            text, ending = await session.model.answer(_INSTRUCTIONS, context, await session.toolbox.tools())
        except RpcError as error:
            return f"The subagent failed: {error}", True
        if not ending.calls:
            return text, ending.stop_reason != "end_turn"
        # The model cannot see which ids the main conversation has used.
        calls = tuple(replace(call, id=new_id("call")) for call in ending.calls)
        session.record(Entry(new_id("message"), "assistant", "", calls, parent_call_id=task.id))
        context.append(model_form(Entry(new_id("message"), "assistant", text, calls)))
        context += await turn.use_tools(calls, turn.run_mcp_tool)
    return "The subagent made too many requests.", True
