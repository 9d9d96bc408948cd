"""OpenAI Responses. Nothing is stored, so only what a request itself holds is read."""

import time
from collections.abc import Iterator
from itertools import zip_longest

from acp_recovery.history.events import Part
from acp_recovery.model.dialects import writing
from acp_recovery.model.dialects.reading import images_in, mapping, objects, route, string, text_of
from acp_recovery.model.dialects.signatures import sign, was_issued
from acp_recovery.model.dialects.writing import event_frame, new_id
from acp_recovery.model.exchange import Content, Frame, ModelRequest, OfferedTool, Refusal, Reply
from acp_recovery.protocol.jsonrpc import Json

NAME = "responses"
SEPARABLE_FIELD: str | None = None
REFUSES_LONE_SURROGATES = False
MAX_BODY_BYTES: int | None = None

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
# How the id of a reasoning item begins if its reply has nothing else.
_LAST_REASONING = "rs_last"
_CARRIES: dict[str, Content] = {
    "response.reasoning_summary_text.delta": "thought",
    "response.output_text.delta": "text",
    "response.function_call_arguments.delta": "arguments",
}
_USAGE = {
    "input_tokens": writing.INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": writing.OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": writing.TOTAL_TOKENS,
}

error, known_error = writing.openai_error, writing.openai_known_error


def handles(path: str) -> bool:
    return route(path).endswith("/responses")


def read(path: str, body: Json) -> ModelRequest:
    items = _input(body)
    parts = [Part("system", instructions)] if (instructions := text_of(body.get("instructions"))) else []
    for item in items:
        parts += filter(None, [_part(item), *images_in(item.get("content"))])
    # Input items, such as the output of a tool search, can offer tools too.
    tools = [tool for holder in (body, *items) if "tools" in holder for tool in _tools(holder)]
    form = mapping(mapping(body.get("text")).get("format"))
    choice = body.get("tool_choice")
    return ModelRequest(
        model=string(body.get("model")),
        parts=parts,
        tools=tools,
        stream=bool(body.get("stream")),
        json_schema=mapping(form.get("schema")) if form.get("type") in ("json_schema", "json_object") else None,
        forced_tool=tools[0].name if choice == "required" and tools else string(mapping(choice).get("name")) or None,
    )


def _input(body: Json) -> list[Json]:
    if isinstance(body.get("input"), str):
        return [{"role": "user", "content": body["input"]}]
    return objects(body, "input", required=not (_continues_stored(body) or body.get("prompt")))


def _continues_stored(body: Json) -> bool:
    return bool(body.get("previous_response_id") or body.get("conversation"))


def _tools(holder: Json, namespace: str | None = None) -> Iterator[OfferedTool]:
    for tool in objects(holder, "tools"):
        if tool.get("type") == "namespace":
            yield from _tools(tool, string(tool.get("name")))
        elif tool.get("type") == "function":
            yield OfferedTool(string(tool.get("name")), mapping(tool.get("parameters")), namespace)


def _part(item: Json) -> Part | None:
    kind, role = item.get("type"), item.get("role")
    if kind in _CALLS:
        arguments = string(item.get("arguments") or item.get("input"))
        return Part("call", arguments, string(item.get("call_id")), string(item.get("name")))
    if kind in _OUTPUTS:
        return Part("result", text_of(item.get("output")), string(item.get("call_id")))
    text = text_of([item.get("summary"), item.get("content"), item.get("output")])
    if not text:
        return None
    if kind == "reasoning":
        return Part("thought", text)
    return Part("answer" if role == "assistant" else "system" if role in ("system", "developer") else "user", text)


def refusals(body: Json, request: ModelRequest) -> list[Refusal]:
    items = _input(body)
    found = [
        Refusal(f"input[{index}]: the encrypted content could not be verified.")
        for index, item in enumerate(items)
        if item.get("type") == "reasoning"
        and (sealed := string(item.get("encrypted_content")))
        and not was_issued(sealed)
    ]
    found += _incomplete(items, stores=body.get("store") is not False)
    # The other half of a pair may be in what the real provider has stored.
    if not _continues_stored(body) and not any(item.get("type") == "item_reference" for item in items):
        found += _pairing(request.parts)
    return found


def _incomplete(items: list[Json], *, stores: bool) -> Iterator[Refusal]:
    for index, (item, following) in enumerate(zip_longest(items, items[1:])):
        if item.get("type") in _OUTPUTS and item.get("output") is None:
            yield Refusal(f"input[{index}]: `output` must not be null.")
        # A provider that stores its replies knows by the item's id what it had sent after it, if anything.
        was_followed = stores and (item_id := string(item.get("id"))) and not item_id.startswith(_LAST_REASONING)
        alone = following is None or following.get("role") not in (None, "assistant")
        if item.get("type") == "reasoning" and was_followed and alone:
            yield Refusal(f"input[{index}]: an item of type 'reasoning' came without its required following item.")


def _pairing(parts: list[Part]) -> Iterator[Refusal]:
    calls = dict.fromkeys(part.call_id for part in parts if part.kind == "call")
    outputs = dict.fromkeys(part.call_id for part in parts if part.kind == "result")
    for call_id in calls:
        if call_id not in outputs:
            yield Refusal(f"No tool output found for function call {call_id}.", pairing=True)
    for call_id in outputs:
        if call_id and call_id not in calls:
            yield Refusal(f"No tool call found for function call output with call_id {call_id}.", pairing=True)


def _status(reply: Reply) -> str:
    return "incomplete" if reply.cut_off else "completed"


def _output(reply: Reply) -> list[Json]:
    items: list[Json] = []
    if reply.thought:
        summary = [{"type": "summary_text", "text": reply.thought}]
        item_id = new_id("rs_" if reply.chunks or reply.calls else _LAST_REASONING)
        items.append({"id": item_id, "type": "reasoning", "summary": summary, "encrypted_content": sign(reply.thought)})
    if reply.chunks:
        content = [{"type": "output_text", "text": "".join(reply.chunks), "annotations": [], "logprobs": []}]
        items.append(
            {"id": new_id("msg_"), "type": "message", "status": "completed", "role": "assistant", "content": content}
        )
    for call in reply.calls:
        item = {"id": new_id("fc_"), "type": "function_call", "status": _status(reply), "call_id": call.call_id}
        namespace = {"namespace": call.tool.namespace} if call.tool.namespace else {}
        items.append(item | namespace | {"name": call.tool.name, "arguments": call.text})
    return items


def whole(request: ModelRequest, reply: Reply) -> Json:
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": _status(reply),
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "model": request.model,
        "output": _output(reply),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _USAGE,
    }


def _item_events(item: Json, index: int, chunks: list[str]) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item["id"], "output_index": index}

    def added(**unfinished: object) -> tuple[str, Json]:
        return "response.output_item.added", {"output_index": index, "item": item | unfinished}

    if item["type"] == "reasoning":
        (part,), at = item["summary"], at | {"summary_index": 0}
        yield added(summary=[])
        yield "response.reasoning_summary_part.added", at | {"part": part | {"text": ""}}
        yield "response.reasoning_summary_text.delta", at | {"delta": part["text"]}
        yield "response.reasoning_summary_text.done", at | {"text": part["text"]}
        yield "response.reasoning_summary_part.done", at | {"part": part}
    elif item["type"] == "message":
        (part,), at = item["content"], at | {"content_index": 0}
        yield added(status="in_progress", content=[])
        yield "response.content_part.added", at | {"part": part | {"text": ""}}
        for text in chunks:
            yield "response.output_text.delta", at | {"delta": text, "logprobs": []}
        yield "response.output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "response.content_part.done", at | {"part": part}
    else:
        yield added(status="in_progress", arguments="")
        yield "response.function_call_arguments.delta", at | {"delta": item["arguments"]}
        yield "response.function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
    yield "response.output_item.done", {"output_index": index, "item": item}


def frames(request: ModelRequest, reply: Reply) -> Iterator[Frame]:
    response = whole(request, reply)
    started: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    events = [("response.created", started), ("response.in_progress", started)]
    for index, item in enumerate(response["output"]):
        events += _item_events(item, index, reply.chunks)
    events.append((f"response.{_status(reply)}", {"response": response}))
    for number, (kind, fields) in enumerate(events):
        yield event_frame({"type": kind, "sequence_number": number, **fields}, carries=_CARRIES.get(kind))


def housekeeping(method: str, path: str, body: Json) -> Json | None:
    if method == "POST" and route(path).endswith("/responses/input_tokens"):
        return {"object": "response.input_tokens", "input_tokens": writing.INPUT_TOKENS}
    return None
