"""Keeps secrets out of everything that a run writes."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from acp_recovery.config.occurrences import Occurrences, Stretch
from acp_recovery.config.secrets import evident_secrets, secrets_in_command
from acp_recovery.history.events import Header

MASK = "***"

# These fields of the suite's structs hold its own names, or a command that is masked already.
_OWN_FIELDS = frozenset(
    {"action", "basis", "cause", "culprit", "dialect", "exercised", "kind", "level", "outcome", "reproduce", "rule"}
    | {"scenario", "severity", "shape", "status", "stray_updates", "subject", "transport"}
)
# A word under these keys of a message is the protocol's, as is a key that is a word.
_PROTOCOL_KEYS = frozenset({"kind", "method", "outcome", "sessionUpdate", "state", "status", "stopReason", "type"})
_WORD = re.compile(r"[A-Za-z_/-]{1,32}")
# Texts in the same place are joined: all of them, those of one speaker, and those of one message.
_OF_A_SPEAKER = ("connection", "process", "method", "sessionId", "sessionUpdate")
_OF_A_MESSAGE = ("messageId", "toolCallId")
# These hold stretches of a store. The suite cut them at both ends, and a fault may have ahead of these characters.
_STORED_FIELDS = (("before",), ("after",), ("later",), ("joint",))
_TORN_AT = re.compile(r"[{\n\0]")

_occurrences = lru_cache(maxsize=8)(Occurrences)


def masked[T](value: T, secrets: Iterable[str]) -> T:
    """A string, a list, a dict or a Struct without the secrets. It is `value` itself if that holds none.

    A secret is also found where it is encoded, cut short, or spread over chunks that a reader would join.
    """
    if not (secrets := frozenset(filter(None, secrets))):
        return value
    texts: list[str] = []
    stored: list[int] = []
    streams: dict[Hashable, list[int]] = defaultdict(list)

    def collect(text: str, *keys: Hashable) -> str:
        for key in keys:
            streams[key].append(len(texts))
        if isinstance(keys[0], tuple) and keys[0][-1:] in _STORED_FIELDS:
            stored.append(len(texts))
        texts.append(text)
        return text

    _map_texts(value, collect)
    find = lru_cache(maxsize=4096)(_occurrences(secrets))
    stretches: dict[int, list[Stretch]] = defaultdict(list)
    continued: set[int] = set()
    for members in set(map(tuple, streams.values())):
        starts = [0, *accumulate(len(texts[member]) for member in members)]
        for start, stop in find("".join(texts[member] for member in members)):
            first = bisect_right(starts, start) - 1
            for place in range(first, bisect_right(starts, stop - 1)):
                stretches[members[place]].append((max(start - starts[place], 0), stop - starts[place]))
                continued.update(members[place : place + 1] if place > first else ())
    for at in stored:
        for start, stop in find(f"…{_TORN_AT.sub('…', texts[at])}…"):
            stretches[at].append((max(start - 1, 0), stop - 1))
    if not stretches:
        return value
    changed = (_without(text, stretches.get(at, ()), continues=at in continued) for at, text in enumerate(texts))
    result: T = _map_texts(value, lambda *_: next(changed))
    return result


def masked_command(words: Sequence[str], secrets: Iterable[str]) -> list[str]:
    return masked("\0".join(words), secrets).split("\0") if words else []


def masked_evident(text: str) -> str:
    """The text without the secrets that their form gives away, such as the login in a package's URL."""
    return masked(text, evident_secrets(text))


def masked_error(message: str, words: Sequence[str]) -> str:
    """An error without the secrets among these arguments, any of which it may quote."""
    return masked(message, [*secrets_in_command(words), *evident_secrets(message)])


def _without(text: str, stretches: Iterable[Stretch], *, continues: bool) -> str:
    """The text with a mask for each stretch. One that `continues` a secret from an earlier text has its mask there."""
    kept, done = [], 0
    for start, stop in sorted(stretches):
        if start >= done:
            kept += [text[done:start], "" if continues and start == 0 else MASK]
        done = max(done, stop)
    return "".join([*kept, text[done:]])


def _map_texts(value: Any, change: Callable[..., str]) -> Any:
    """A copy with each text that may hold a secret changed. `change` also gets a key for each stream that it is in."""

    def visit(item: Any, place: tuple[str, ...], speaker: tuple[str, ...], message: tuple[str, ...]) -> Any:
        if isinstance(item, str):
            return change(item, place, (place, speaker), (place, speaker, message))
        if type(item) in (list, tuple, frozenset):
            return type(item)([visit(each, place, speaker, message) for each in item])
        if not isinstance(item, msgspec.Struct | dict):
            return item
        fields = item if isinstance(item, dict) else msgspec.structs.asdict(item)
        speaker += tuple(str(fields[name]).removesuffix("_chunk") for name in _OF_A_SPEAKER if name in fields)
        message += tuple(str(fields[name]) for name in _OF_A_MESSAGE if name in fields)
        if isinstance(item, dict):
            return {
                key if _WORD.fullmatch(key) else change(key, key): inner
                if key in _PROTOCOL_KEYS and isinstance(inner, str) and _WORD.fullmatch(inner)
                else visit(inner, (*place, key), speaker, message)
                for key, inner in item.items()
            }
        own = _OWN_FIELDS | {"model"} if isinstance(item, Header) else _OWN_FIELDS
        place += (type(item).__name__,)
        changed = {name: visit(fields[name], (*place, name), speaker, message) for name in fields if name not in own}
        return msgspec.structs.replace(item, **changed)

    return visit(value, (), (), ())
