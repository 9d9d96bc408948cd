"""What an agent tells a client, in v1 and v2. Each value is the `update` field of a `session/update` notification."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import text_block
from acp_recovery.protocol.updates import Role

# JSON spends at most six bytes on a character, so a line stays under 64 KiB, the lowest limit among common clients.
CHUNK_CHARACTERS = 8192
_LONGEST_WORD = 128
_KINDS: dict[Role, str] = {"user": "user_message", "agent": "agent_message", "thought": "agent_thought"}


def pieces(text: str) -> list[str]:
    """`text` in at least one piece of bounded size, cut after a space where one is near."""
    found, start = [], 0
    while len(text) - start > CHUNK_CHARACTERS:
        limit = start + CHUNK_CHARACTERS
        end = text.rfind(" ", limit - _LONGEST_WORD, limit) + 1 or limit
        found.append(text[start:end])
        start = end
    found.append(text[start:])
    return found


class Updates(Struct, frozen=True):
    """Builds the updates of one protocol version. What a version has no word for is an empty list."""

    version: int

    def chunks(self, role: Role, message_id: str, text: str) -> list[Json]:
        """More text for a message that is being streamed."""
        return [self._chunk(role, message_id, text_block(piece)) for piece in pieces(text)]

    def message(self, role: Role, message_id: str, text: str, attachments: Sequence[Json] = ()) -> list[Json]:
        """A whole message. In v2 it starts with an upsert, so a client that holds it already does not double it."""
        blocks = [*map(text_block, pieces(text)), *attachments] if text or not attachments else attachments
        updates = [self._chunk(role, message_id, block) for block in blocks]
        if self.version > 1:
            updates[0] = {"sessionUpdate": _KINDS[role], "messageId": message_id, "content": [blocks[0]]}
        return updates

    def call(self, call_id: str, title: str, arguments: Any) -> Json:
        kind = "tool_call" if self.version == 1 else "tool_call_update"
        return {"sessionUpdate": kind, "status": "pending", **_describe(call_id, title, arguments)}

    def status(self, call_id: str, status: str) -> Json:
        return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status}

    def result(self, call_id: str, text: str, *, failed: bool) -> list[Json]:
        """The end of a call. v1 cannot append to a call's content, so there a long result shows its two ends."""
        ending = self.status(call_id, "failed" if failed else "completed")
        if self.version == 1 or len(text) <= CHUNK_CHARACTERS:
            return [ending | {"content": [_tool_content(_abridged(text))]}]
        first, *rest = map(_tool_content, pieces(text))
        start = {"sessionUpdate": "tool_call_update", "toolCallId": call_id, "content": [first]}
        more = [{"sessionUpdate": "tool_call_content_chunk", "toolCallId": call_id, "content": item} for item in rest]
        return [start, *more, ending]

    def plan(self, items: Sequence[Json]) -> Json:
        """The session's one plan, whole. Each item has `content` and `status`."""
        entries = [{"priority": "medium", **item} for item in items]
        if self.version == 1:
            return {"sessionUpdate": "plan", "entries": entries}
        return {"sessionUpdate": "plan_update", "plan": {"type": "items", "planId": "plan", "entries": entries}}

    def state(self, state: str, **details: Any) -> list[Json]:
        return [] if self.version == 1 else [{"sessionUpdate": "state_update", "state": state, **details}]

    def replay_complete(self) -> list[Json]:
        return [] if self.version == 1 else [{"sessionUpdate": "replay_complete"}]

    def permission(self, session_id: str, call_id: str, title: str, arguments: Any) -> Json:
        """The parameters of `session/request_permission`. The option that allows has the id "allow"."""
        call = _describe(call_id, title, arguments)
        options = [{"optionId": verb, "name": verb.title(), "kind": f"{verb}_once"} for verb in ("allow", "reject")]
        params = {"sessionId": session_id, "options": options}
        if self.version == 1:
            return params | {"toolCall": call}
        return params | {"title": f"Run {title}?", "subject": {"type": "tool_call", "toolCall": call}}

    def _chunk(self, role: Role, message_id: str, block: Json) -> Json:
        return {"sessionUpdate": f"{_KINDS[role]}_chunk", "messageId": message_id, "content": block}


def _describe(call_id: str, title: str, arguments: Any) -> Json:
    return {"toolCallId": call_id, "title": title, "kind": "other", "rawInput": arguments}


def _tool_content(text: str) -> Json:
    return {"type": "content", "content": text_block(text)}


def _abridged(text: str) -> str:
    if len(text) <= CHUNK_CHARACTERS:
        return text
    half = CHUNK_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters not shown]\n{text[-half:]}"
