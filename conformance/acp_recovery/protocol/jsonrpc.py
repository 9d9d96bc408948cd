"""JSON-RPC 2.0 messages. Nothing is repaired on the way in: a judge needs what was really sent."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000
NOT_FOUND = -32002

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 100

_LONE_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


class RpcError(Exception):
    """An error response: raised by a request that got one, or by a handler to send one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    @classmethod
    def from_json(cls, error: Any) -> RpcError:
        code = dig(error, "code")
        message = dig(error, "message") or error
        return cls(code if isinstance(code, int) else INTERNAL_ERROR, str(message), dig(error, "data"))

    def to_json(self) -> Json:
        return {"code": self.code, "message": self.message} | ({} if self.data is None else {"data": self.data})


def dig(value: Any, *keys: str) -> Any:
    """The value under `keys`, or None where the other side sent another shape."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def objects(value: Any) -> list[Json]:
    """The objects in what should be an array of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def strings_in(value: Any) -> Iterator[str]:
    """Every string in a value whose shape is the agent's own choice."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def encode(message: Json) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **message})


def error_for_garbage(data: bytes) -> RpcError:
    """The error that answers data which `decode` refused."""
    try:
        _parse(data)
    except ValueError, RecursionError:
        return RpcError(PARSE_ERROR, "Parse error")
    return RpcError(INVALID_REQUEST, "Invalid Request")


def decode(data: bytes) -> Json:
    """Read one message, or raise ValueError with the reason why it is none."""
    try:
        message = _parse(data)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and _too_deep(message):
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if dig(message, "jsonrpc") != "2.0":
        raise ValueError("not a JSON-RPC 2.0 object")
    is_response = "id" in message and ("result" in message or "error" in message)
    if not isinstance(message.get("method"), str) and ("method" in message or not is_response):
        raise ValueError("neither a request, a notification nor a response")
    if isinstance(message.get("id"), dict | list):
        raise ValueError("an id that is neither a string nor a number")
    result: Json = message
    return result


def without_lone_surrogates(data: bytes) -> bytes:
    """Half an emoji is legal JSON, but no text that can be stored or shown."""
    if b"\\ud" in data or b"\\uD" in data:
        return _LONE_SURROGATE.sub(lambda match: b"\\ufffd" if match[1] else match[0], data)
    return data


def _parse(data: bytes) -> Any:
    data = without_lone_surrogates(data)
    try:
        return msgspec.json.decode(data)
    except UnicodeDecodeError, msgspec.DecodeError:
        raise ValueError("not JSON" if data.decode(errors="ignore").encode() == data else "not UTF-8") from None


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for children in containers for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True
