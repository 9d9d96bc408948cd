"""Session updates of v1 and v2, read into one vocabulary. Reading never fails: a wrong shape gives `Other`."""

from typing import Any, Literal

from msgspec import Struct

from acp_recovery.protocol.jsonrpc import Json, dig, objects

Role = Literal["user", "agent", "thought"]
BUSY_STATES = frozenset({"running", "requires_action"})
PLAN_UPDATES = ("plan", "plan_update", "plan_removed")
FINAL_STATUSES = frozenset({"completed", "failed", "cancelled"})


class Text(Struct, frozen=True):
    """Message content. A chunk appends; a v2 upsert `replaces` what the message held."""

    role: Role
    text: str
    message_id: str | None = None
    replaces: bool = False


class ToolUpdate(Struct, frozen=True):
    """An update of a tool call. `creates` is true of v1's `tool_call`, and of an upsert that says what the call is."""

    call_id: str
    creates: bool
    title: str | None
    status: str | None
    fields: Json


class State(Struct, frozen=True):
    state: str
    stop_reason: str | None = None


class ReplayComplete(Struct, frozen=True):
    pass


class Other(Struct, frozen=True):
    kind: str
    fields: Json


Update = Text | ToolUpdate | State | ReplayComplete | Other

_WHOLE: dict[str, Role] = {"user_message": "user", "agent_message": "agent", "agent_thought": "thought"}
_CHUNKS = {f"{kind}_chunk": role for kind, role in _WHOLE.items()}


def read_update(update: Any, version: int) -> Update:
    """Read the `update` field of a `session/update` notification."""
    if not isinstance(update, dict):
        return Other("", {})
    kind = str(update.get("sessionUpdate"))
    if kind in _CHUNKS:
        return Text(_CHUNKS[kind], _string(dig(update, "content", "text")) or "", _string(update.get("messageId")))
    if kind in _WHOLE:
        return Text(_WHOLE[kind], text_of(update.get("content")), _string(update.get("messageId")), "content" in update)
    if kind in ("tool_call", "tool_call_update", "tool_call_content_chunk") and "toolCallId" in update:
        title = _string(update.get("title")) or _string(update.get("name"))
        creates = kind == "tool_call" if version == 1 else title is not None
        status = "pending" if version > 1 and update.get("status", "") is None else _string(update.get("status"))
        return ToolUpdate(str(update["toolCallId"]), creates, title, status, update)
    if kind == "state_update":
        return State(str(update.get("state")), _string(update.get("stopReason")))
    if kind == "replay_complete":
        return ReplayComplete()
    return Other(kind, update)


def permission_call(params: Any) -> Json:
    """What a `session/request_permission` says of its tool call, in the form of an update's fields."""
    call = dig(params, "toolCall") or dig(params, "subject", "toolCall") or dig(params, "subject")
    return call if isinstance(call, dict) else {}


def blocks_of(update: Any) -> list[Json]:
    """The content blocks of a chunk, or of a whole message."""
    content = dig(update, "content")
    return objects(content if isinstance(content, list) else [content])


def text_of(blocks: Any) -> str:
    """The text in a list of content blocks."""
    return "".join(text for block in objects(blocks) if isinstance(text := block.get("text"), str))


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
