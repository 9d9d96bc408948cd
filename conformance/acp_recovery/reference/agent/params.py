"""The parameters of the requests that the agent serves. Reading them is their validation."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from acp_recovery.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from acp_recovery.reference.recovery import Entry

AbsolutePath = Annotated[str, Meta(pattern="^/")]


def read[T](params: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert({} if params is None else params, shape)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None


class Params(Struct, frozen=True, rename="camel"):
    pass


class Initialize(Params, frozen=True):
    protocol_version: Annotated[int, Meta(ge=1)]


class Variable(Params, frozen=True):
    name: str
    value: str


class Server(Params, frozen=True):
    name: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()


class Place(Params, frozen=True, kw_only=True):
    cwd: AbsolutePath
    mcp_servers: tuple[Server, ...] = ()


class Cursor(Params, frozen=True):
    type: Literal["start"]


class Restore(Place, frozen=True):
    session_id: str
    replay_from: Cursor | None = None


class Fork(Place, frozen=True):
    session_id: str


class Listing(Params, frozen=True):
    cwd: str | None = None


class InSession(Params, frozen=True):
    session_id: str


class SetMode(InSession, frozen=True):
    mode_id: str


class SetOption(InSession, frozen=True):
    config_id: str
    value: str


class Prompt(InSession, frozen=True):
    prompt: Annotated[list[Json], Meta(min_length=1)]
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=255)] | None = None


class Text(Params, frozen=True, tag="text"):
    text: str


class Image(Params, frozen=True, tag="image"):
    data: str
    mime_type: str


class Link(Params, frozen=True, tag="resource_link"):
    uri: str
    name: str


def user_entry(message_id: str, blocks: list[Json]) -> Entry:
    """A prompt as it is stored: its text, then its images, then its links."""
    content = read(blocks, list[Text | Image | Link])
    return Entry(
        message_id,
        "user",
        "\n".join(block.text for block in content if isinstance(block, Text)),
        images=tuple(msgspec.to_builtins(block) for block in content if isinstance(block, Image)),
        links=tuple(msgspec.to_builtins(block) for block in content if isinstance(block, Link)),
    )
