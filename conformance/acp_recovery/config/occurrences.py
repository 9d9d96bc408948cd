"""Finds where a text holds a secret: whole, encoded, or as the piece that an excerpt leaves of it."""

import json
import re
from base64 import b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from urllib.parse import quote

from acp_recovery.config.secrets import named_values
from acp_recovery.history.comparing import DIGEST
from acp_recovery.history.events import DID_NOT_LAND, SUITE_FAILED
from acp_recovery.scenario.markers import PATTERN, find_spans
from acp_recovery.scenario.texts import OWN_TEXT

Stretch = tuple[int, int]

# Anything shorter, such as "1", would garble the history. It is masked only behind the name of a secret.
SHORTEST_SECRET = 6
# Excerpts cut a secret anywhere. A piece this long always covers one of the blocks into which a text is divided.
SHORTEST_PIECE = 2 * SHORTEST_SECRET

_BLOCK = re.compile(f".{{{SHORTEST_SECRET}}}", re.DOTALL)
_BLOCKS_AT_ONCE = 100_000
_CUT = re.compile(rf"…|{DIGEST.pattern}|its stderr:\n")
_SIZES_AT_A_CUT = range(4, SHORTEST_PIECE)
_OWN_PHRASE = re.compile(f"{PATTERN.pattern}|{DID_NOT_LAND}|{SUITE_FAILED}|bug in acp-recovery")


class Occurrences:
    """Says where a text holds any of the secrets, in a time that does not grow with their length."""

    def __init__(self, secrets: frozenset[str]) -> None:
        self._short = {secret for secret in secrets if len(secret) < SHORTEST_SECRET}
        forms = {form for each in secrets - self._short for form in _forms(each) if len(form) >= SHORTEST_SECRET}
        self._whole = [re.compile(re.escape(form)) for form in forms if len(form) < SHORTEST_PIECE]
        self._starts = {form[:size] for form in forms for size in _SIZES_AT_A_CUT if size < len(form)}
        self._ends = {form[-size:] for form in forms for size in _SIZES_AT_A_CUT if size < len(form)}
        # For each block, what can stand around it in a secret: enough to tell a piece from a chance match.
        self._around: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for form in (form for form in forms if len(form) >= SHORTEST_PIECE):
            for at in range(len(form) - SHORTEST_SECRET + 1):
                self._around[form[at : at + SHORTEST_SECRET]].add(_around(form, at))

    def __call__(self, text: str) -> list[Stretch]:
        found = {*self._pieces(text), *self._at_cuts(text)}
        found.update(match.span() for form in self._whole for match in form.finditer(text))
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

    def _pieces(self, text: str) -> Iterator[Stretch]:
        """Stretches that overlap to cover each piece."""
        step = _BLOCKS_AT_ONCE * SHORTEST_SECRET
        for start in range(0, len(text) if self._around else 0, step):
            blocks = _BLOCK.findall(text, start, start + step)
            for number, block in () if self._around.keys().isdisjoint(blocks) else enumerate(blocks):
                at = start + number * SHORTEST_SECRET
                for theirs in self._around.get(block, ()):
                    before, after = map(_common_length, _around(text, at), theirs, strict=True)
                    if before + after >= SHORTEST_PIECE:
                        yield at - before, at + after

    def _at_cuts(self, text: str) -> Iterator[Stretch]:
        """The start or the end of a secret, where the suite has cut the rest off."""
        for start, stop in (cut.span() for cut in _CUT.finditer(text)):
            for size in _SIZES_AT_A_CUT:
                if size <= start and text[start - size : start] in self._starts:
                    yield start - size, start
                if text[stop : stop + size] in self._ends:
                    yield stop, min(stop + size, len(text))


def _around(text: str, at: int) -> tuple[str, str]:
    """What comes before a place, backwards, and what starts there."""
    return text[max(at - SHORTEST_PIECE, 0) : at][::-1], text[at : at + SHORTEST_PIECE]


def _forms(secret: str) -> Iterator[str]:
    yield from (secret, json.dumps(secret)[1:-1], quote(secret), quote(secret, safe=""), *secret.splitlines())
    yield re.sub(r"\W+", " ", secret).strip()
    if len(secret) >= SHORTEST_PIECE:
        # How base64 spells it depends on how many bytes come before it.
        yield from (b64encode(secret.encode()[skipped:]).decode() for skipped in range(3))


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
