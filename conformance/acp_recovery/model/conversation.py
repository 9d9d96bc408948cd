"""What the script needs of all the parts of a request. Most requests begin with the last, and that work is kept."""

from itertools import groupby

from msgspec.structs import replace

from acp_recovery.history.events import Part
from acp_recovery.model.exchange import ModelRequest

_OPENING = 500


class Conversation:
    def __init__(self) -> None:
        self._given: list[Part] = []
        self._joined: list[Part] = []
        self._tool_text = ""

    def prepared(self, request: ModelRequest) -> ModelRequest:
        """The request with its `tool_text`, and with adjacent answers joined."""
        if request.parts[: len(self._given)] != self._given:
            self._given, self._joined, self._tool_text = [], [], ""
        new, self._given = request.parts[len(self._given) :], request.parts
        self._joined = self._joined[:-1] + _joined(self._joined[-1:] + new)
        of_tools = (part for part in new if part.kind in ("call", "result"))
        self._tool_text += "".join(part.call_id + part.text[:_OPENING] for part in of_tools)
        return replace(request, parts=self._joined, tool_text=self._tool_text)


def _joined(parts: list[Part]) -> list[Part]:
    """A streamed answer may come back as one part for each chunk."""
    joined: list[Part] = []
    for kind, group in groupby(parts, key=lambda part: part.kind):
        run = list(group)
        joined += [Part(kind, "".join(part.text for part in run))] if kind in ("answer", "thought") else run
    return joined
