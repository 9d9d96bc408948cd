"""OpenAI chat completions, with the `reasoning_content` that compatible servers add."""

import time
from collections.abc import Iterator

from acp_recovery.history.events import Part
from acp_recovery.model.dialects import writing
from acp_recovery.model.dialects.pairing import unpaired
from acp_recovery.model.dialects.reading import images_in, mapping, objects, route, string, text_of
from acp_recovery.model.dialects.writing import as_json, data_frame, new_id
from acp_recovery.model.exchange import Content, Frame, ModelRequest, OfferedTool, Refusal, Reply, ToolCall
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.text import excerpt

NAME = "chat"
SEPARABLE_FIELD: str | None = "messages"
REFUSES_LONE_SURROGATES = False
MAX_BODY_BYTES: int | None = None

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_USAGE = {
    "prompt_tokens": writing.INPUT_TOKENS,
    "completion_tokens": writing.OUTPUT_TOKENS,
    "total_tokens": writing.TOTAL_TOKENS,
}

error, known_error = writing.openai_error, writing.openai_known_error


def handles(path: str) -> bool:
    return route(path).endswith("/chat/completions")


def read(path: str, body: Json) -> ModelRequest:
    functions = [mapping(tool["function"]) for tool in objects(body, "tools") if "function" in tool]
    tools = [OfferedTool(string(function.get("name")), mapping(function.get("parameters"))) for function in functions]
    form = mapping(body.get("response_format"))
    wants_json = form.get("type") in ("json_schema", "json_object")
    choice = body.get("tool_choice")
    forced = tools[0].name if choice == "required" and tools else mapping(mapping(choice).get("function")).get("name")
    return ModelRequest(
        model=string(body.get("model")),
        parts=[part for message in objects(body, "messages", required=True) for part in _parts(message)],
        tools=tools,
        stream=bool(body.get("stream")),
        json_schema=mapping(mapping(form.get("json_schema")).get("schema")) if wants_json else None,
        forced_tool=string(forced) or None,
        usage_chunk=bool(mapping(body.get("stream_options")).get("include_usage")),
    )


def _parts(message: Json) -> Iterator[Part]:
    role, text = message.get("role"), text_of(message.get("content"))
    if role in ("tool", "function"):
        yield Part("result", text, string(message.get("tool_call_id")))
    elif role == "assistant":
        if thought := text_of(message.get("reasoning_content") or message.get("reasoning")):
            yield Part("thought", thought)
        yield from _answer_parts(message.get("content"))
        for call in objects(message, "tool_calls"):
            tool = mapping(call.get("function") or call.get("custom"))
            arguments, name = tool.get("arguments", tool.get("input")), string(tool.get("name"))
            yield Part("call", string(arguments) or as_json(arguments or {}), string(call.get("id")), name)
    elif text:
        yield Part("system" if role in ("system", "developer") else "user", text)
    yield from images_in(message.get("content"))


def _answer_parts(content: object) -> Iterator[Part]:
    for block in content if isinstance(content, list) else [content]:
        if text := text_of(block):
            yield Part("thought" if mapping(block).get("type") in ("thinking", "reasoning") else "answer", text)


def refusals(body: Json, request: ModelRequest) -> list[Refusal]:
    found = list(_malformed(body["messages"]))
    start = 0
    calls: list[str] = []
    results: list[str] = []
    messages: list[Json] = [*body["messages"], {}]  # the empty one closes the last step
    for index, message in enumerate(messages):
        if message.get("role") == "tool":
            results.append(string(message.get("tool_call_id")))
            continue
        found += unpaired(f"messages[{start}]", calls, results)
        start, calls, results = index, [string(call.get("id")) for call in objects(message, "tool_calls")], []
    return found


def _malformed(messages: list[Json]) -> Iterator[Refusal]:
    for index, message in enumerate(messages):
        role = message.get("role")
        if role not in _ROLES:
            yield Refusal(f"messages[{index}]: {excerpt(repr(role), 40)} is not a role.")
        says_otherwise = role == "assistant" and any(map(message.get, _IN_PLACE_OF_CONTENT))
        if role in ("assistant", "tool") and message.get("content") is None and not says_otherwise:
            yield Refusal(f"messages[{index}]: the `content` of this {role} message must not be null.")


def _envelope(request: ModelRequest, kind: str) -> Json:
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": request.model}


def _call(call: ToolCall, arguments: str) -> Json:
    return {"id": call.call_id, "type": "function", "function": {"name": call.tool.name, "arguments": arguments}}


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"


def whole(request: ModelRequest, reply: Reply) -> Json:
    text = "".join(reply.chunks)
    message: Json = {"role": "assistant", "content": None if reply.calls and not text else text, "refusal": None}
    if reply.thought:
        message["reasoning_content"] = reply.thought
    if reply.calls:
        message["tool_calls"] = [_call(call, call.text) for call in reply.calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(reply)}
    return _envelope(request, "chat.completion") | {"choices": [choice], "usage": _USAGE}


def frames(request: ModelRequest, reply: Reply) -> Iterator[Frame]:
    envelope = _envelope(request, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None, *, carries: Content | None = None) -> Frame:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        # Without `include_usage` a chunk with no choices is unexpected, so usage rides on the last choice.
        usage = {"usage": _USAGE} if finish_reason and not request.usage_chunk else {}
        return data_frame(envelope | {"choices": [choice]} | usage, carries=carries)

    yield chunk({"role": "assistant", "content": ""})
    if reply.thought:
        yield chunk({"reasoning_content": reply.thought}, carries="thought")
    for text in reply.chunks:
        yield chunk({"content": text}, carries="text")
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index} | _call(call, "")]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": call.text}}]}, carries="arguments")
    yield chunk({}, _finish_reason(reply))
    if request.usage_chunk:
        yield data_frame(envelope | {"choices": [], "usage": _USAGE})
    yield Frame(b"data: [DONE]\n\n")


def housekeeping(method: str, path: str, body: Json) -> Json | None:
    return writing.model_list() if (method, route(path)) == ("GET", "/models") else None
