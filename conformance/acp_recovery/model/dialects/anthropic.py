"""Anthropic Messages."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from acp_recovery.history.events import Part
from acp_recovery.model.dialects import writing
from acp_recovery.model.dialects.pairing import unpaired
from acp_recovery.model.dialects.reading import images_in, mapping, objects, route, string, text_of
from acp_recovery.model.dialects.signatures import sign, was_issued
from acp_recovery.model.dialects.writing import as_json, event_frame, new_id
from acp_recovery.model.exchange import Content, Frame, KnownError, ModelRequest, OfferedTool, Refusal, Reply, ToolCall
from acp_recovery.protocol.jsonrpc import Json

NAME = "anthropic"
SEPARABLE_FIELD: str | None = None
REFUSES_LONE_SURROGATES = True
MAX_BODY_BYTES: int | None = 32 * 2**20

_CARRIES: dict[str, Content] = {"thinking": "thought", "text": "text", "tool_use": "arguments"}
_KNOWN_ERRORS: dict[KnownError, str] = {
    "context-too-long": "prompt is too long: 201000 tokens > 200000 maximum",
    "image-refused": "At least one of the image dimensions exceed max allowed size: 8000 pixels",
}
_USAGE = {
    "input_tokens": writing.INPUT_TOKENS,
    "output_tokens": writing.OUTPUT_TOKENS,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Turn(NamedTuple):
    """Consecutive messages of one role, which the provider merges."""

    where: str
    role: str
    blocks: list[Json]


def handles(path: str) -> bool:
    return route(path).endswith("/messages")


def read(path: str, body: Json) -> ModelRequest:
    parts = [Part("system", system)] if (system := text_of(body.get("system"))) else []
    for message in objects(body, "messages", required=True):
        parts += filter(None, (_part(message.get("role"), block) for block in _blocks(message)))
        parts += images_in(message.get("content"))
    tools = [
        OfferedTool(string(tool.get("name")), mapping(tool.get("input_schema"))) for tool in objects(body, "tools")
    ]
    form = mapping(mapping(body.get("output_config")).get("format") or body.get("output_format"))
    choice = mapping(body.get("tool_choice"))
    return ModelRequest(
        model=string(body.get("model")),
        parts=parts,
        tools=tools,
        stream=bool(body.get("stream")),
        json_schema=mapping(form.get("schema")) if form else None,
        forced_tool=tools[0].name if choice.get("type") == "any" and tools else string(choice.get("name")) or None,
    )


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(message, "content")


def _part(role: object, block: Json) -> Part | None:
    kind = block.get("type")
    if kind == "tool_use":
        return Part("call", as_json(block.get("input")), string(block.get("id")), string(block.get("name")))
    text = text_of(block)
    if kind == "tool_result":
        return Part("result", text, string(block.get("tool_use_id")))
    if not text:
        return None
    if role == "assistant":
        return Part("thought" if kind == "thinking" else "answer", text)
    return Part("system" if role == "system" else "user", text)


def refusals(body: Json, request: ModelRequest) -> list[Refusal]:
    turns = _turns(body["messages"])
    return [*_pairing(turns), *_thinking(turns, mapping(body.get("thinking"))), *_bad_blocks(turns)]


def _turns(messages: list[Json]) -> list[_Turn]:
    turns: list[_Turn] = []
    for index, message in enumerate(messages):
        role = string(message.get("role"))
        if role == "system":
            continue
        if not turns or turns[-1].role != role:
            turns.append(_Turn(f"messages.{index}", role, []))
        turns[-1].blocks.extend(_blocks(message))
    return turns


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _pairing(turns: list[_Turn]) -> Iterator[Refusal]:
    calls: list[str] = []
    used: Counter[str] = Counter()
    for where, _, blocks in turns:
        results = [string(block.get("tool_use_id")) for block in blocks if _is_result(block)]
        yield from unpaired(where, calls, results)
        if calls and len(list(takewhile(_is_result, blocks))) < len(results):
            yield Refusal(f"{where}: `tool_result` blocks must come before any other content.", pairing=True)
        calls = [string(block.get("id")) for block in blocks if block.get("type") == "tool_use"]
        used.update(calls)
        if any(used[call] > 1 for call in calls):
            yield Refusal(f"{where}: `tool_use` ids must be unique.", pairing=True)
    if calls:
        yield from unpaired(turns[-1].where, calls, [])


def _thinking(turns: list[_Turn], settings: Json) -> Iterator[Refusal]:
    answers = [turn for turn in turns if turn.role == "assistant"]
    for turn in answers:
        # Only the latest message is compared with its signature, and only if the provider would have shown its text.
        compared = turn is answers[-1] and settings.get("display") != "omitted"
        for block in turn.blocks:
            if block.get("type") != "thinking":
                continue
            signature = string(block.get("signature"))
            if not was_issued(signature):
                yield Refusal(f"{turn.where}: Invalid `signature` in `thinking` block.")
            elif compared and signature != sign(string(block.get("thinking"))):
                yield Refusal(f"{turn.where}: `thinking` blocks in the latest assistant message cannot be modified.")


def _bad_blocks(turns: list[_Turn]) -> Iterator[Refusal]:
    for turn in turns:
        # A last message from the assistant is the start of its answer, and may be empty.
        may_be_empty = turn is turns[-1] and turn.role == "assistant"
        if not (turn.blocks or may_be_empty):
            yield Refusal(f"{turn.where}: all messages must have non-empty content.")
        for block in turn.blocks:
            content = block.get("content")
            inner = map(mapping, content) if _is_result(block) and isinstance(content, list) else ()
            for each in (block, *inner):
                if each.get("type") == "text" and not isinstance(each.get("text"), str):
                    yield Refusal(f"{turn.where}: a `text` block needs a string in `text`.")
            if block.get("type") == "tool_use" and not isinstance(block.get("input"), dict):
                yield Refusal(f"{turn.where}: the `input` of a `tool_use` block must be an object.")
            if block.get("type") == "text" and block.get("text") == "" and not may_be_empty:
                yield Refusal(f"{turn.where}: text content blocks must be non-empty.")


def _message(request: ModelRequest, content: list[Json], stop_reason: str | None) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": _USAGE,
    }


def _tool_use(call: ToolCall, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.call_id, "name": call.tool.name, "input": arguments}


def _stop_reason(reply: Reply) -> str:
    return "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"


def whole(request: ModelRequest, reply: Reply) -> Json:
    content: list[Json] = []
    if reply.thought:
        content.append({"type": "thinking", "thinking": reply.thought, "signature": sign(reply.thought)})
    if reply.chunks:
        content.append({"type": "text", "text": "".join(reply.chunks)})
    content += (_tool_use(call, call.arguments) for call in reply.calls)
    return _message(request, content, _stop_reason(reply))


def _streamed_blocks(reply: Reply) -> Iterator[tuple[Json, list[Json]]]:
    """Each block as it starts, with its deltas."""
    if reply.thought:
        thinking = {"type": "thinking_delta", "thinking": reply.thought}
        signature = {"type": "signature_delta", "signature": sign(reply.thought)}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [thinking, signature]
    if reply.chunks:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in reply.chunks]
    for call in reply.calls:
        yield _tool_use(call, {}), [{"type": "input_json_delta", "partial_json": call.text}]


def frames(request: ModelRequest, reply: Reply) -> Iterator[Frame]:
    yield event_frame({"type": "message_start", "message": _message(request, [], None)})
    for index, (block, deltas) in enumerate(_streamed_blocks(reply)):
        yield event_frame({"type": "content_block_start", "index": index, "content_block": block})
        for delta in deltas:
            event = {"type": "content_block_delta", "index": index, "delta": delta}
            yield event_frame(event, carries=_CARRIES[block["type"]])
        yield event_frame({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": _stop_reason(reply), "stop_sequence": None}
    yield event_frame({"type": "message_delta", "delta": ending, "usage": _USAGE})
    yield event_frame({"type": "message_stop"})


def error(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": new_id("req_")}


def known_error(known: KnownError) -> Json:
    return error(400, _KNOWN_ERRORS[known])


def housekeeping(method: str, path: str, body: Json) -> Json | None:
    if method == "POST" and route(path).endswith("/messages/count_tokens"):
        return {"input_tokens": writing.INPUT_TOKENS}
    return None  # the chat dialect lists models for all
