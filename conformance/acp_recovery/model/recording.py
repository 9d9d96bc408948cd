"""What a history keeps of a request to the model: enough to compare it with another, and little more."""

import json
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from acp_recovery.history.comparing import shortened
from acp_recovery.history.events import Part
from acp_recovery.scenario.texts import LINK_NAME, LINK_TEXT
from acp_recovery.text import generalized

_OPENING = 100


def recorded(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        text = _canonical(part.text) if part.kind == "call" else part.text
        yield replace(part, text=shortened(text), size=len(text))
        # Agents pass a link on as text: the file's name, or what it holds.
        if part.kind in ("user", "call", "result") and (LINK_NAME in text or LINK_TEXT in text):
            yield Part("link", "")


def system_prompt_in(parts: Sequence[Part]) -> str:
    """The first words of the system prompt, without times, ids and paths."""
    return generalized(next((part.text[:_OPENING] for part in parts if part.kind == "system"), ""))


def _canonical(arguments: str) -> str:
    """The arguments in one spelling, since an agent may parse them to store them."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except ValueError, RecursionError:
        return arguments
