"""Gemini generateContent and streamGenerateContent (as server-sent events, which is what the SDKs ask for)."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from acp_recovery.history.events import Part
from acp_recovery.model.dialects import writing
from acp_recovery.model.dialects.reading import mapping, objects, route, string, text_of
from acp_recovery.model.dialects.signatures import sign
from acp_recovery.model.dialects.writing import as_json, data_frame, new_id
from acp_recovery.model.exchange import Frame, KnownError, ModelRequest, OfferedTool, Refusal, Reply
from acp_recovery.protocol.jsonrpc import Json, strings_in

NAME = "gemini"
SEPARABLE_FIELD: str | None = None
REFUSES_LONE_SURROGATES = False
MAX_BODY_BYTES: int | None = None

_STREAM = ":streamGenerateContent"
_DEMANDS_SIGNATURES = re.compile(r"gemini-[3-9](?!.*image)")
_USAGE = {
    "promptTokenCount": writing.INPUT_TOKENS,
    "candidatesTokenCount": writing.OUTPUT_TOKENS,
    "totalTokenCount": writing.TOTAL_TOKENS,
}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_KNOWN_ERRORS: dict[KnownError, str] = {
    "context-too-long": "The input token count (1049000) exceeds the maximum number of tokens allowed (1048576).",
    "image-refused": "Provided image is not valid.",
}


class _Turn(NamedTuple):
    by_model: bool
    parts: list[Json]


def handles(path: str) -> bool:
    return route(path).endswith((":generateContent", _STREAM))


def _camel(value: Any) -> Json:
    """The value with its keys in camelCase. The API also takes snake_case, and SDKs mix them."""
    return {
        re.sub("_(.)", lambda match: match[1].upper(), key) if "_" in key else key: field
        for key, field in mapping(value).items()
        if field is not None
    }


def _repeated(holder: Json, field: str, *, required: bool = False) -> list[Json]:
    """The objects in a repeated field. The API takes a lone object in place of an array of one."""
    value = holder.get(field)
    return [
        _camel(item) for item in ([value] if isinstance(value, dict) else objects(holder, field, required=required))
    ]


def read(path: str, body: Json) -> ModelRequest:
    body = _camel(body)
    system = text_of(mapping(body.get("systemInstruction")).get("parts") or body.get("systemInstruction"))
    tools = [
        OfferedTool(
            string(function.get("name")), mapping(function.get("parametersJsonSchema") or function.get("parameters"))
        )
        for tool in _repeated(body, "tools")
        for function in _repeated(tool, "functionDeclarations")
    ]
    config = _camel(body.get("generationConfig"))
    schema = mapping(config.get("responseJsonSchema") or config.get("responseSchema"))
    calling = _camel(_camel(body.get("toolConfig")).get("functionCallingConfig"))
    allowed = strings_in([calling.get("allowedFunctionNames"), [tool.name for tool in tools]])
    return ModelRequest(
        model=route(path).rpartition(":")[0].rpartition("/")[2],
        parts=[*([Part("system", system)] if system else []), *_parts(_turns(body))],
        tools=tools,
        stream=route(path).endswith(_STREAM),
        json_schema=schema if schema or config.get("responseMimeType") == "application/json" else None,
        forced_tool=next(allowed, None) if string(calling.get("mode")).upper() == "ANY" else None,
    )


def _turns(body: Json) -> list[_Turn]:
    """The contents as turns. The SDKs store a streamed reply as several contents, so those of one role are merged."""
    contents = _repeated(body, "contents", required=True)
    return [
        _Turn(by_model, [part for content in group for part in _repeated(content, "parts")])
        for by_model, group in groupby(contents, lambda content: content.get("role") == "model")
    ]


def _parts(turns: list[_Turn]) -> Iterator[Part]:
    for index, (by_model, parts) in enumerate(turns):
        step, seen = index if by_model else index - 1, Counter[str]()
        for part in parts:
            if call := mapping(part.get("functionCall")):
                arguments = as_json(call.get("args") or {})
                yield Part("call", arguments, _call_id(call, step, seen), string(call.get("name")))
            elif result := mapping(part.get("functionResponse")):
                yield Part("result", "\n".join(strings_in(result.get("response"))), _call_id(result, step, seen))
            elif text := string(part.get("text")):
                yield Part("thought" if part.get("thought") else "answer" if by_model else "user", text)
            elif string(_camel(part.get("inlineData") or part.get("fileData")).get("mimeType")).startswith("image/"):
                yield Part("image", "")


def _call_id(function: Json, step: int, seen: Counter[str]) -> str:
    """The id of a call or a result. Ids are optional, so the fallback is its name and order within the step."""
    name = string(function.get("name"))
    seen[name] += 1
    return string(function.get("id")) or f"{name}-{step}-{seen[name]}"


def refusals(body: Json, request: ModelRequest) -> list[Refusal]:
    turns = _turns(body)
    found = list(_pairing(turns))
    if turns[0].by_model and _names(turns[0].parts, "functionCall"):
        found.append(Refusal("A function call turn must follow a user turn or a function response turn."))
    if _DEMANDS_SIGNATURES.match(request.model):
        found += _unsigned(turns)
    return found


def _names(parts: list[Json], field: str) -> list[str]:
    return [string(mapping(part[field]).get("name")) for part in parts if field in part]


def _pairing(turns: list[_Turn]) -> Iterator[Refusal]:
    calls: list[str] = []
    for _, parts in turns:
        results = _names(parts, "functionResponse")
        if results and not calls:
            yield Refusal(
                f"The function response turn for {results} does not follow a function call turn.", pairing=True
            )
        elif len(results) != len(calls):
            yield Refusal(f"The function call turn for {calls} is followed by {len(results)} responses.", pairing=True)
        calls = _names(parts, "functionCall")


def _unsigned(turns: list[_Turn]) -> Iterator[Refusal]:
    """Refusals for missing signatures. Only each step's first call is checked, back to the user's last message."""
    for by_model, parts in reversed(turns):
        if not by_model and any("functionResponse" not in part for part in parts):
            return
        first = next((part for part in parts if "functionCall" in part), None)
        if first and not first.get("thoughtSignature"):
            yield Refusal(f"Function call {_names([first], 'functionCall')[0]} is missing a thought_signature.")


def _calls(reply: Reply) -> list[Json]:
    parts: list[Json] = [
        {"functionCall": {"id": call.call_id, "name": call.tool.name, "args": call.arguments}}
        for call in reply.calls
        if not call.broken
    ]
    if parts:
        parts[0]["thoughtSignature"] = sign(reply.thought)
    return parts


def _last_text(request: ModelRequest, reply: Reply, text: str) -> Json:
    signed = reply.thought and not reply.calls and _DEMANDS_SIGNATURES.match(request.model)
    return {"text": text, "thoughtSignature": sign(reply.thought)} if signed else {"text": text}


def _finish_reason(reply: Reply) -> str:
    """The provider parses arguments itself, so a broken call shows only here."""
    broken = any(call.broken for call in reply.calls)
    return "MAX_TOKENS" if reply.cut_off else "MALFORMED_FUNCTION_CALL" if broken else "STOP"


def _response(request: ModelRequest, response_id: str, parts: list[Json], ends: Reply | None = None) -> Json:
    ending = {"finishReason": _finish_reason(ends)} if ends else {}
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | ending
    return {
        "candidates": [candidate],
        "usageMetadata": _USAGE,
        "modelVersion": request.model,
        "responseId": response_id,
    }


def whole(request: ModelRequest, reply: Reply) -> Json:
    parts: list[Json] = [{"text": reply.thought, "thought": True}] if reply.thought else []
    if reply.chunks or not reply.calls:
        parts.append(_last_text(request, reply, "".join(reply.chunks)))
    return _response(request, new_id(""), parts + _calls(reply), reply)


def frames(request: ModelRequest, reply: Reply) -> Iterator[Frame]:
    response_id = new_id("")
    if reply.thought:
        yield data_frame(_response(request, response_id, [{"text": reply.thought, "thought": True}]), carries="thought")
    for text in reply.chunks:
        yield data_frame(_response(request, response_id, [{"text": text}]), carries="text")
    yield data_frame(_response(request, response_id, _calls(reply) or [_last_text(request, reply, "")], reply))


def error(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def known_error(known: KnownError) -> Json:
    return error(400, _KNOWN_ERRORS[known])


def housekeeping(method: str, path: str, body: Json) -> Json | None:
    if method == "POST" and route(path).endswith(":countTokens"):
        return {"totalTokens": writing.INPUT_TOKENS}
    return None  # the chat dialect lists models for all
