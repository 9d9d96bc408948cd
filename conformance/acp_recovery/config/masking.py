"""Keeps the values that the user passed to the agent out of everything that a run writes."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

T = TypeVar("T")

MASK = "***"
# Anything shorter, such as "1", is a setting and not a secret, and masking it would garble the history.
SHORTEST_SECRET = 6
# Excerpts and reads from a pipe cut a secret anywhere. A piece this long always holds one of its whole blocks.
SHORTEST_PIECE = 2 * SHORTEST_SECRET

# These hold the suite's or the protocol's own words. A passed value such as "warning" must not change a verdict.
_OWN_FIELDS = frozenset(
    {"action", "basis", "dialect", "exercised", "kind", "level", "model", "outcome", "rule", "scenario", "severity"}
    | {"shape", "status", "subject", "method", "sessionUpdate", "state", "stopReason", "type"}
)
_WORD = re.compile(r"[A-Za-z_/-]{1,32}")


def masked(value: T, secrets: Iterable[str]) -> T:
    """A copy of a string or a Struct with each secret masked, also in JSON, in a URL, line by line, or cut short."""
    forms = {
        form for secret in secrets for form in (secret, json.dumps(secret)[1:-1], quote(secret), *secret.splitlines())
    }
    forms = {form for form in forms if len(form) >= SHORTEST_SECRET}
    if not forms:
        return value

    @lru_cache(maxsize=4096)
    def mask_text(text: str) -> str:
        kept, done = [], 0
        for start, stop in sorted({span for form in forms for span in _spans(text, form)}):
            if start >= done:
                kept += [text[done:start], MASK]
            done = max(done, stop)
        return "".join([*kept, text[done:]])

    def mask(item: Any, field: str = "") -> Any:
        if isinstance(item, str):
            return item if field in _OWN_FIELDS and _WORD.fullmatch(item) else mask_text(item)
        if isinstance(item, msgspec.Struct):
            # A fault's `kind` is one of the suite's fixed names, and no other value can be read back.
            fields = {name: mask(getattr(item, name), name) for name in item.__struct_fields__ if name != "kind"}
            return msgspec.structs.replace(item, **fields)
        if isinstance(item, dict):
            return {key if _WORD.fullmatch(key) else mask_text(key): mask(inner, key) for key, inner in item.items()}
        return type(item)(map(mask, item)) if type(item) in (list, tuple, frozenset) else item

    result: T = mask(value)
    return result


def _spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Where the text holds the secret, or a piece of it."""
    for offset in range(0, len(secret) - SHORTEST_SECRET + 1, SHORTEST_SECRET):
        block, at = secret[offset : offset + SHORTEST_SECRET], -1
        while (at := text.find(block, at + 1)) >= 0:
            before = _common_length(text[max(at - offset, 0) : at][::-1], secret[:offset][::-1])
            after = _common_length(text[at : at + len(secret)], secret[offset:])
            if before + after >= min(SHORTEST_PIECE, len(secret)):
                yield at - before, at + after


def _common_length(one: str, other: str) -> int:
    """The length of the start that both texts share."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))
