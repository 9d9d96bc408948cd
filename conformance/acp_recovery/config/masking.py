"""Keeps secrets out of everything that a run writes."""

import json
import re
from base64 import b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from acp_recovery.config.secrets import evident_secrets, named_values, secrets_in_command
from acp_recovery.history.events import DID_NOT_LAND, SUITE_FAILED, Header
from acp_recovery.scenario.markers import PATTERN, find_spans
from acp_recovery.scenario.texts import OWN_TEXT

T = TypeVar("T")
Stretch = tuple[int, int]

MASK = "***"
# Anything shorter, such as "1", would garble the history. It is masked only behind the name of a secret.
SHORTEST_SECRET = 6
# Excerpts and reads from a pipe cut a secret anywhere. A piece this long always holds one of its whole blocks.
SHORTEST_PIECE = 2 * SHORTEST_SECRET

# These fields of the suite's structs hold its own names, or a command that is masked already.
_OWN_FIELDS = frozenset(
    {"action", "basis", "cause", "culprit", "dialect", "exercised", "kind", "level", "outcome", "reproduce", "rule"}
    | {"scenario", "severity", "shape", "status", "stray_updates", "subject", "transport"}
)
# A word under these keys of a message is the protocol's, as is a key that is a word.
_PROTOCOL_KEYS = frozenset({"kind", "method", "outcome", "sessionUpdate", "state", "status", "stopReason", "type"})
_WORD = re.compile(r"[A-Za-z_/-]{1,32}")
_OWN_PHRASE = re.compile(f"{PATTERN.pattern}|{DID_NOT_LAND}|{SUITE_FAILED}|bug in acp-recovery")
# Texts in the same place are joined: all of them, those of one speaker, and those of one message.
_OF_A_SPEAKER = ("connection", "process", "method", "sessionId", "sessionUpdate")
_OF_A_MESSAGE = ("messageId", "toolCallId")


def masked(value: T, secrets: Iterable[str]) -> T:
    """A string, a list, a dict or a Struct without the secrets. It is `value` itself if that holds none.

    A secret is also found where it is encoded, cut short, or spread over chunks that a reader would join.
    """
    if not (secrets := set(filter(None, secrets))):
        return value
    texts: list[str] = []
    streams: dict[Hashable, list[int]] = defaultdict(list)

    def collect(text: str, *keys: Hashable) -> str:
        for key in keys:
            streams[key].append(len(texts))
        texts.append(text)
        return text

    _map_texts(value, collect)
    find = lru_cache(maxsize=4096)(_Finder(secrets))
    stretches: dict[int, list[Stretch]] = defaultdict(list)
    continued: set[int] = set()
    for members in set(map(tuple, streams.values())):
        starts = [0, *accumulate(len(texts[member]) for member in members)]
        for start, stop in find("".join(texts[member] for member in members)):
            first = bisect_right(starts, start) - 1
            for place in range(first, bisect_right(starts, stop - 1)):
                stretches[members[place]].append((max(start - starts[place], 0), stop - starts[place]))
                continued.update(members[place : place + 1] if place > first else ())
    if not stretches:
        return value
    changed = (_without(text, stretches.get(at, ()), continues=at in continued) for at, text in enumerate(texts))
    result: T = _map_texts(value, lambda *_: next(changed))
    return result


def masked_command(words: Sequence[str], secrets: Iterable[str]) -> list[str]:
    return masked("\0".join(words), secrets).split("\0") if words else []


def masked_error(message: str, words: Sequence[str]) -> str:
    """An error without the secrets among these arguments, any of which it may quote."""
    return masked(message, [*secrets_in_command(words), *evident_secrets(message)])


class _Finder:
    """Says where a text holds any of the secrets."""

    def __init__(self, secrets: set[str]) -> None:
        self._short = {secret for secret in secrets if len(secret) < SHORTEST_SECRET}
        self._forms = {form for each in secrets - self._short for form in _forms(each) if len(form) >= SHORTEST_SECRET}

    def __call__(self, text: str) -> list[Stretch]:
        found = {stretch for form in self._forms for stretch in _pieces(text, form)}
        if any(secret in text for secret in self._short):
            found.update((start, stop) for start, stop in named_values(text) if text[start:stop] in self._short)
        if not found:
            return []
        # A value may be a word of the suite's own. To mask it in the conversation would hide nothing, and change it.
        in_phrase = _within([phrase.span() for phrase in _OWN_PHRASE.finditer(text)])
        in_message = _within([*_messages(text)])
        return [
            each for each in found if not (in_phrase(each) or (in_message(each) and text[slice(*each)] in OWN_TEXT))
        ]


def _forms(secret: str) -> Iterator[str]:
    yield from (secret, json.dumps(secret)[1:-1], quote(secret), quote(secret, safe=""), *secret.splitlines())
    yield re.sub(r"\W+", " ", secret).strip()
    if len(secret) >= SHORTEST_PIECE:
        # How base64 spells it depends on how many bytes come before it.
        yield from (b64encode(secret.encode()[skipped:]).decode() for skipped in range(3))


def _pieces(text: str, secret: str) -> Iterator[Stretch]:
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


def _messages(text: str) -> Iterator[Stretch]:
    for span in find_spans(text):
        start = (span.ends or 0) - len(span.text) if span.begins is None else span.begins + len(span.label.begin)
        yield start, start + len(span.text)


def _within(places: list[Stretch]) -> Callable[[Stretch], bool]:
    """A test of whether a stretch lies in one of these places, which are in order."""

    def test(stretch: Stretch) -> bool:
        at = bisect_right(places, stretch[0], key=lambda place: place[0])
        return at > 0 and stretch[1] <= places[at - 1][1]

    return test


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
