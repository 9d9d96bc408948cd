"""A streaming client for OpenAI's chat completions, set up by OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec import Struct

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, Json, RpcError, dig
from acp_recovery.protocol.updates import Role
from acp_recovery.reference.agent.http import HttpError, post_lines
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.recovery import Entry, ToolCall

OnText = Callable[[Role, str], Awaitable[None]]
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class ContextTooLong(RpcError):
    """The provider refused the request for its length."""


class ImageRefused(RpcError):
    """The provider refused the request for one of its images."""


_REFUSALS = {"context_length_exceeded": ContextTooLong, "image_parse_error": ImageRefused}


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Ending(Struct, frozen=True):
    calls: tuple[ToolCall, ...]
    stop_reason: str


class _Function(Struct, frozen=True):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(Struct, frozen=True):
    index: int = 0
    id: str | None = None
    function: _Function = _Function()


class _Delta(Struct, frozen=True):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, frozen=True):
    delta: _Delta = _Delta()
    finish_reason: str | None = None


class _Frame(Struct, frozen=True):
    choices: tuple[_Choice, ...] = ()
    error: Any = None


class Model:
    _last_asked: tuple[Sequence[Entry], Sequence[Json]] = (), ()  # a context, and its messages

    async def complete(self, system: str, context: Sequence[Entry], tools: Sequence[Tool], on_text: OnText) -> Ending:
        """Stream one reply. Any failure raises RpcError at once, and nothing is tried again here."""
        base = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
        if not base.startswith(("http://", "https://")):
            raise RpcError(INTERNAL_ERROR, "Set OPENAI_BASE_URL to the model's http(s) address, which ends in /v1.")
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        body = msgspec.json.encode(self.request(system, context, tools))
        parts: dict[int, list[_CallDelta]] = {}
        finish = None
        try:
            async with aclosing(post_lines(f"{base}/chat/completions", headers, body)) as lines:
                async for line in lines:
                    for choice in _choices(line):
                        if choice.delta.reasoning_content:
                            await on_text("thought", choice.delta.reasoning_content)
                        if choice.delta.content:
                            await on_text("agent", choice.delta.content)
                        for part in choice.delta.tool_calls or ():
                            parts.setdefault(part.index, []).append(part)
                        finish = choice.finish_reason or finish
            if finish is None:
                raise ConnectionError("the stream ended before the reply did")
        except (ConnectionError, ValueError) as error:
            raise self.failure(error)(INTERNAL_ERROR, f"The model request failed: {error}") from None
        if finish in _STOP_REASONS:  # The reply is cut off, so its calls may not be what the model meant.
            return Ending((), _STOP_REASONS[finish])
        taken = {call.id for entry in context for call in entry.tool_calls}
        return Ending(tuple(_call(found, taken) for found in parts.values()), "end_turn")

    async def answer(self, system: str, context: Sequence[Entry], tools: Sequence[Tool] = ()) -> tuple[str, Ending]:
        """One reply that the user is not shown."""
        said: list[str] = []

        async def on_text(role: Role, text: str) -> None:
            if role == "agent":
                said.append(text)

        ending = await self.complete(system, context, tools, on_text)
        return "".join(said), ending

    def failure(self, error: Exception) -> type[RpcError]:
        """The kind of error to raise for a request that failed."""
        if isinstance(error, HttpError):
            with suppress(ValueError):
                return _REFUSALS.get(str(dig(msgspec.json.decode(error.body), "error", "code")), RpcError)
        return RpcError

    def request(self, system: str, context: Sequence[Entry], tools: Sequence[Tool]) -> Json:
        messages = [{"role": "system", "content": system}, *self._messages(context)]
        offered = {"tools": [{"type": "function", "function": tool} for tool in tools]} if tools else {}
        return {"model": os.environ.get("OPENAI_MODEL", "default"), "stream": True, "messages": messages, **offered}

    def _messages(self, context: Sequence[Entry]) -> list[Json]:
        """Most contexts begin with the one before, whose messages need not be made again."""
        entries, (old_entries, old) = list(context), self._last_asked
        kept = old if entries[: len(old)] == old_entries else ()
        messages = [*kept, *map(self.message, entries[len(kept) :])]
        self._last_asked = entries, messages
        return messages

    def message(self, entry: Entry) -> Json:
        if entry.role == "tool":
            return {"role": "tool", "tool_call_id": entry.tool_call_id, "content": entry.body}
        if entry.role == "summary":
            return {"role": "user", "content": f"A summary of the conversation so far:\n{entry.body}"}
        if entry.tool_calls:
            calls = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in entry.tool_calls
            ]
            return {"role": "assistant", "content": entry.body or None, "tool_calls": calls}
        text = "\n".join([entry.body, *(f"[{link['name']}]({link['uri']})" for link in entry.links)])
        images = [
            {"type": "image_url", "image_url": {"url": f"data:{image['mimeType']};base64,{image['data']}"}}
            for image in entry.images
        ]
        return {"role": entry.role, "content": [{"type": "text", "text": text}, *images] if images else text}


def _choices(line: bytes) -> Sequence[_Choice]:
    field, _, data = line.partition(b":")
    if field != b"data" or data.strip() in (b"", b"[DONE]"):
        return ()
    frame = msgspec.json.decode(data, type=_Frame)
    if frame.error is not None:
        raise ValueError(frame.error)
    return frame.choices


def _call(parts: list[_CallDelta], taken: set[str]) -> ToolCall:
    """A tool call with a unique id, which ACP needs. Some models give none, or the same one in every reply."""
    call_id = parts[0].id if parts[0].id and parts[0].id not in taken else new_id("call")
    taken.add(call_id)
    name = "".join(part.function.name or "" for part in parts)
    return ToolCall(call_id, name, "".join(part.function.arguments or "" for part in parts) or "{}")
