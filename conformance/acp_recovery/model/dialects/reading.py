"""Reading request bodies. Absent, null and unknown fields pass: agents send other vendors' extensions."""

from typing import Any

from acp_recovery.history.events import Part
from acp_recovery.protocol.jsonrpc import Json

_TEXT_FIELDS = ("text", "refusal", "thinking", "content", "source")
_IMAGE_TYPES = ("image", "image_url", "input_image")


def route(path: str) -> str:
    """The path without its query and its API version."""
    return path.partition("?")[0].rstrip("/").removeprefix("/v1beta").removeprefix("/v1")


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(holder: Json, field: str, *, required: bool = False) -> list[Json]:
    value = holder.get(field)
    if required and not value:
        raise ValueError(f"'{field}' is required and must not be empty.")
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"'{field}' must be an array of objects.")
    return value


def text_of(content: Any) -> str:
    """The text of a string, a content block or a list of them. Images and other binary data have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    block = mapping(content)
    if block.get("type") == "text" and "data" in block:  # the source of a plain-text document
        return string(block["data"])
    return "\n".join(filter(None, (text_of(block[field]) for field in _TEXT_FIELDS if field in block)))


def images_in(content: Any) -> list[Part]:
    """A part for each image in a list of content blocks."""
    blocks = content if isinstance(content, list) else []
    return [Part("image", "") for block in blocks if mapping(block).get("type") in _IMAGE_TYPES]
