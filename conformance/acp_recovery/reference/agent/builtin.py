"""The tools that the agent has of its own. They act only on the session, so they need no permission."""

from typing import Literal

import msgspec
from msgspec import Struct

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.agent.model import Tool
from acp_recovery.reference.recovery import ToolCall


class TaskArguments(Struct, frozen=True):
    prompt: str


class PlanItem(Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class PlanArguments(Struct, frozen=True):
    items: list[PlanItem]


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


_TEXT = {"type": "string"}
_ITEM = _object(content=_TEXT, status={"type": "string", "enum": ["pending", "in_progress", "completed"]})

TASK = Tool("task", "Hand work to a subagent, which knows only the prompt. Returns its answer.", _object(prompt=_TEXT))
PLAN = Tool("plan", "Show the user the whole of your plan.", _object(items={"type": "array", "items": _ITEM}))
BUILT_IN = {tool.name: tool for tool in (TASK, PLAN)}


def read_arguments(call: ToolCall) -> TaskArguments | PlanArguments:
    """The arguments of a call of a built-in tool. Raises ValueError if they do not fit."""
    try:
        if call.name == TASK.name:
            return msgspec.convert(call.input, TaskArguments)
        return msgspec.convert(call.input, PlanArguments)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
