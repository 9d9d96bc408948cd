"""What the replies of all dialects are made of."""

import secrets
from typing import Any

import msgspec

from acp_recovery.model.exchange import Content, Frame, KnownError
from acp_recovery.protocol.jsonrpc import Json

# Too few to move an agent to compact its history, and enough that a summary, when it is asked for, saves some.
INPUT_TOKENS = 4000
OUTPUT_TOKENS = 5
TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
MODEL = "scripted"

_OPENAI_ERRORS: dict[KnownError, tuple[str, str]] = {
    "context-too-long": (
        "This model's maximum context length is 200000 tokens. However, your messages resulted in 201000 tokens. "
        "Please reduce the length of the messages.",
        "context_length_exceeded",
    ),
    "image-refused": ("The image data you provided does not represent a valid image.", "image_parse_error"),
}
# Some SDKs split an event stream at these, as str.splitlines does.
_LINE_BREAKS = {character: f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}


def new_id(prefix: str) -> str:
    """An id that never repeats, even across runs, because agents merge stored messages that share an id."""
    return prefix + secrets.token_hex(12)


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def data_frame(data: Json, *, carries: Content | None = None, prefix: str = "") -> Frame:
    line = as_json(data)
    for character, escape in _LINE_BREAKS.items():
        line = line.replace(character, escape)
    return Frame(f"{prefix}data: {line}\n\n".encode(), carries)


def event_frame(event: Json, *, carries: Content | None = None) -> Frame:
    return data_frame(event, carries=carries, prefix=f"event: {event['type']}\n")


def model_list() -> Json:
    """The list of models. All three providers serve it at the same path, so it has the fields of each."""
    openai = {"id": MODEL, "object": "model", "created": 0, "owned_by": "acp-recovery"}
    anthropic = {"type": "model", "display_name": MODEL, "lifecycle": "active", "created_at": "1970-01-01T00:00:00Z"}
    gemini = {"name": f"models/{MODEL}", "supportedGenerationMethods": ["generateContent", "countTokens"]}
    page = {"object": "list", "has_more": False, "first_id": MODEL, "last_id": MODEL}
    return page | {"data": [openai | anthropic], "models": [gemini]}


def openai_error(status: int, message: str, code: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def openai_known_error(known: KnownError) -> Json:
    return openai_error(400, *_OPENAI_ERRORS[known])
