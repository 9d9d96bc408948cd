"""From the bytes of a request to what it asks, and why its provider would refuse it."""

import json
import re

import msgspec
from msgspec.structs import replace

from acp_recovery.model.exchange import Dialect, ModelRequest, Refusal
from acp_recovery.model.images import holds_huge_image
from acp_recovery.protocol.jsonrpc import Json

_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(raw: bytes) -> tuple[Json, bool]:
    """The body with its lone surrogates replaced, and whether it had any. Raises ValueError unless it is an object."""
    try:
        try:
            return msgspec.json.decode(raw, type=dict), False
        except msgspec.DecodeError:
            # The standard parser is slower, but it lets lone surrogates through.
            text, count = _SURROGATE.subn("\ufffd", json.dumps(json.loads(raw), ensure_ascii=False))
            return msgspec.json.decode(text, type=dict), count > 0
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(f"The request body is not a valid JSON object: {error}") from None


def understand(
    dialect: Dialect, path: str, raw: bytes, *, any_size: bool = False
) -> tuple[ModelRequest, list[Refusal]]:
    """The request in a body, and why its provider would refuse it. A malformed body gives an empty request."""
    try:
        body, had_surrogates = decode(raw)
        request = dialect.read(path, body)
        refusals = dialect.refusals(body, request)
    except (ValueError, RecursionError) as error:
        return ModelRequest(model="", parts=[], tools=[], stream=False), [Refusal(str(error))]
    if had_surrogates and dialect.REFUSES_LONE_SURROGATES:
        refusals.append(Refusal("The request body is not valid JSON: a string holds a lone surrogate."))
    if dialect.MAX_BODY_BYTES is not None and len(raw) > dialect.MAX_BODY_BYTES and not any_size:
        refusals.insert(0, Refusal(f"The request is larger than {dialect.MAX_BODY_BYTES >> 20} MB.", status=413))
    return replace(request, huge_image=holds_huge_image(raw), lone_surrogate=had_surrogates), refusals
