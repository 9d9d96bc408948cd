"""Transcript entries, and the decision whether one can be replayed. Each is decided alone."""

from enum import StrEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct

from acp_recovery.protocol.jsonrpc import Json, dig

# The role of an item that takes up a position but is no part of the conversation, such as a change of settings.
NOTE = "note"


class ToolCall(Struct, frozen=True):
    """A stored tool call. `arguments` is the text that the model wrote, which should be JSON and may not be."""

    id: str
    name: str
    arguments: str = "{}"

    @property
    def input(self) -> Any:
        try:
            return msgspec.json.decode(self.arguments or "{}")
        except msgspec.DecodeError, RecursionError:
            return self.arguments


class Entry(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One message or tool result. A `summary` stands for all before it in the model's context, and is never shown.

    `images` and `links` are ACP content blocks. A summary `keeps` the messages with these ids in the context, and an
    empty one only clears. An entry with a `parent_call_id` is the work of that call's subagent: it is shown, and is no
    part of the context.
    """

    id: str
    role: Literal["user", "assistant", "thought", "tool", "summary"]
    body: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    images: tuple[Json, ...] = ()
    links: tuple[Json, ...] = ()
    keeps: tuple[str, ...] = ()
    parent_call_id: str | None = None

    def to_json(self) -> Json:
        item: Json = msgspec.to_builtins(self)
        return item


class Reason(StrEnum):
    BODY = "transcript_body_unavailable"
    TOOL_CALL = "transcript_tool_call_unavailable"
    PAGE = "transcript_page_unavailable"


class Loss(Struct, frozen=True):
    position: int
    reason: Reason


def decide(item: Any, position: int) -> Entry | Loss | None:
    """The entry that `item` holds, the reason why it cannot be replayed, or None for a note."""
    try:
        entry = msgspec.convert(item, Entry)
    except msgspec.ValidationError:
        return None if dig(item, "role") == NOTE else Loss(position, Reason.BODY)
    if entry.tool_calls and (
        entry.role != "assistant" or len({call.id for call in entry.tool_calls}) < len(entry.tool_calls)
    ):
        return Loss(position, Reason.TOOL_CALL)
    return entry
