"""Replies that are of no use. They hold no marker, as an agent may keep or drop them as it likes."""

from typing import get_args

from msgspec.structs import replace

from acp_recovery.faults import BadReply
from acp_recovery.model.exchange import OfferedTool, Reply, ToolCall
from acp_recovery.model.server import Answer

BAD_REPLIES: tuple[BadReply, ...] = get_args(BadReply)

_THOUGHT, _REMARK = "First I should weigh", "Let me look into"


def bad_reply(kind: BadReply, call: ToolCall, argument: str) -> Answer:
    """A reply of this kind. `call` runs the test tool with an empty result, and `argument` is its main one."""
    # An agent may mend the arguments and run the tool, so they are harmless even to a shell.
    cut_call = replace(call, arguments={}, broken=f'{{"{argument}": "echo the start of')
    match kind:
        case "arguments-cut-off":
            return Answer(Reply([_REMARK], calls=[cut_call], cut_off=True))
        case "arguments-not-json":
            return Answer(Reply([_REMARK], calls=[replace(cut_call, broken=f"{argument} = echo check")]))
        case "unknown-tool":
            return Answer(
                Reply([], calls=[ToolCall(call.call_id, OfferedTool("never_offered", {}), {"what": "check"})])
            )
        case "empty-result":
            return Answer(Reply([], calls=[call]))
        case "thought-alone":
            return Answer(Reply([], _THOUGHT))
        case "empty-answer":
            return Answer(Reply([]))
        case "stream-cut-in-thought":
            return Answer(Reply([_REMARK], _THOUGHT), cut_in="thought")
        case "stream-cut-in-text":
            return Answer(Reply([_REMARK]), cut_in="text")
        case "stream-cut-in-arguments":
            return Answer(Reply([_REMARK], calls=[cut_call]), cut_in="arguments")
