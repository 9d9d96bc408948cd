"""Replies that are of no use. They hold no marker, as an agent may keep or drop them as it likes."""

from typing import get_args

from acp_recovery.faults import BadReply
from acp_recovery.model.exchange import OfferedTool, Reply, ToolCall
from acp_recovery.model.server import Answer

BAD_REPLIES: tuple[BadReply, ...] = get_args(BadReply)

_REMARK = "Let me look into"


def bad_reply(kind: BadReply, call_id: str, tool: OfferedTool, argument: str) -> Answer:
    """A reply of this kind. Where it calls a known tool, that is `tool`, which has this `argument`."""
    # An agent may mend the arguments and run the tool, so they are harmless even to a shell.
    cut_call = ToolCall(call_id, tool, {}, f'{{"{argument}": "echo the start of')
    match kind:
        case "arguments-cut-off":
            return Answer(Reply([_REMARK], calls=[cut_call], cut_off=True))
        case "arguments-not-json":
            return Answer(Reply([_REMARK], calls=[ToolCall(call_id, tool, {}, f"{argument} = echo check")]))
        case "unknown-tool":
            return Answer(Reply([], calls=[ToolCall(call_id, OfferedTool("never_offered", {}), {"what": "check"})]))
        case "empty-answer":
            return Answer(Reply([]))
        case "stream-cut-in-thought":
            return Answer(Reply([_REMARK], "First I should weigh"), cut_in="thought")
        case "stream-cut-in-text":
            return Answer(Reply([_REMARK]), cut_in="text")
        case "stream-cut-in-arguments":
            return Answer(Reply([_REMARK], calls=[cut_call]), cut_in="arguments")
