"""A request to the model and its reply, in words that belong to no provider. Dialects translate."""

from collections.abc import Iterator
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from acp_recovery.history.events import Part
from acp_recovery.protocol.jsonrpc import Json

# What a frame of a stream holds a piece of.
Content = Literal["thought", "text", "arguments"]
# An error that agents tell by their provider's own words.
KnownError = Literal["context-too-long", "image-refused"]


class OfferedTool(Struct, frozen=True):
    name: str
    schema: Json
    namespace: str | None = None


class Refusal(Struct, frozen=True):
    """Why the real provider would refuse. `pairing` tells calls without results, and the reverse, from the rest."""

    reason: str
    pairing: bool = False
    status: int = 400


class ModelRequest(Struct, frozen=True):
    """A request to the model. The answer must fit `json_schema`: None for free text, and `{}` for any JSON."""

    model: str
    parts: list[Part]
    tools: list[OfferedTool]
    stream: bool
    json_schema: Json | None = None
    forced_tool: str | None = None
    usage_chunk: bool = False  # whether a stream is to end with a frame that holds only the usage
    huge_image: bool = False
    lone_surrogate: bool = False
    tool_text: str = ""  # the id and the start of each call and result, once `Conversation` has prepared the request


class ToolCall(Struct, frozen=True):
    """A call. If it has `broken` text, which is not JSON, that stands for its arguments where a dialect allows it."""

    call_id: str
    tool: OfferedTool
    arguments: Json
    broken: str = ""

    @property
    def text(self) -> str:
        return self.broken or msgspec.json.encode(self.arguments).decode()


class Reply(Struct, frozen=True):
    """What the model says. It goes out as the thought, then each chunk of text, then the calls.

    One that is `cut_off` has run into the limit of tokens.
    """

    chunks: list[str]
    thought: str = ""
    calls: list[ToolCall] = []
    cut_off: bool = False


class Frame(Struct, frozen=True):
    """Bytes of a streamed reply. A stream can be held or cut after a frame that `carries` some content."""

    data: bytes
    carries: Content | None = None


class Dialect(Protocol):
    """The wire format and the documented rules of one provider. Each is a module, as dialects keep no state.

    A `SEPARABLE_FIELD` is an array that holds all of a request's parts, and in which one stretch that is accepted may
    follow another: their parts are then simply joined, and nothing is refused.
    """

    NAME: str
    SEPARABLE_FIELD: str | None
    REFUSES_LONE_SURROGATES: bool
    MAX_BODY_BYTES: int | None

    def handles(self, path: str) -> bool:
        """Whether a POST to this path asks for a completion."""

    def read(self, path: str, body: Json) -> ModelRequest:
        """The request in a body. Raises ValueError, with the provider's reason, for a body that is no request."""

    def refusals(self, body: Json, request: ModelRequest) -> list[Refusal]: ...

    def whole(self, request: ModelRequest, reply: Reply) -> Json: ...

    def frames(self, request: ModelRequest, reply: Reply) -> Iterator[Frame]:
        """The body of a `text/event-stream` response."""

    def error(self, status: int, message: str) -> Json: ...

    def known_error(self, known: KnownError) -> Json:
        """The body of the provider's 400 for this error."""

    def housekeeping(self, method: str, path: str, body: Json) -> Json | None:
        """The answer to a request beside the conversation (count tokens, list models), if it is this provider's."""
