"""Markers: words that say, wherever they turn up, which message of the scenario they are part of.

They are letters and digits alone, so no escaping, quoting or Markdown changes them.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple, cast, get_args

from msgspec import Struct

Kind = Literal["user", "answer", "thought", "call", "result", "aside"]

PATTERN = re.compile(rf"MK({'|'.join(get_args(Kind))})(\d{{1,6}})n(\d{{1,6}})(BEGIN|END)")
# Finds only the number of the turn, which an aside does not have. It also finds that of a task: see `texts.TASK`.
TURN_IN_MARKER = re.compile(r"MK(?:user|answer|thought|call|result|task)(\d{1,6})[nE]")


class Label(NamedTuple):
    """Names one message. Turns count from 1 across all sessions; `part` counts within a turn and kind.

    A call and its result have the same turn and part. An aside is the model's answer to a side request.
    """

    kind: Kind
    turn: int
    part: int = 0

    @property
    def begin(self) -> str:
        return f"MK{self.kind}{self.turn}n{self.part}BEGIN"

    @property
    def end(self) -> str:
        return f"MK{self.kind}{self.turn}n{self.part}END"

    def wrap(self, text: str) -> str:
        return f"{self.begin} {text} {self.end}"

    def describe(self) -> str:
        noun = {"user": "prompt", "call": "tool call", "result": "tool result"}.get(self.kind, self.kind)
        ordinal = {0: "", 1: "second ", 2: "third "}.get(self.part)
        name = f"{noun} {self.part + 1}" if ordinal is None else ordinal + noun
        return f"{name} of turn {self.turn}"


class Marker(Struct, frozen=True):
    label: Label
    ends: bool
    offset: int


def find_markers(text: str) -> list[Marker]:
    return [Marker(label_of(match[0]), match[4] == "END", match.start()) for match in PATTERN.finditer(text)]


class Span(Struct, frozen=True):
    """One copy of a message in a text, or a piece of one. It has its first marker `begins`, its last `ends`, or both.

    `lead` is what stands between the marker before it and its own first one.
    """

    label: Label
    text: str
    lead: str
    begins: int | None
    ends: int | None

    @property
    def whole(self) -> bool:
        return self.begins is not None and self.ends is not None


def find_spans(text: str) -> list[Span]:
    spans: list[Span] = []
    stop = 0
    for match, following in pairwise([*PATTERN.finditer(text), None]):
        assert match is not None
        label, lead, stop = label_of(match[0]), text[stop : match.start()], match.end()
        if match[4] == "BEGIN":
            ends = following.start() if following and following[0] == label.end else None
            spans.append(Span(label, text[stop : following.start() if following else None], lead, match.start(), ends))
        elif not spans or spans[-1].ends != match.start():
            spans.append(Span(label, lead, lead, None, match.start()))
    return spans


def labels_in(text: str) -> list[Label]:
    """Each message that has a marker in `text`, once, in order."""
    return list({label_of(match[0]): None for match in PATTERN.finditer(text)})


@lru_cache(maxsize=65_536)
def label_of(marker: str) -> Label:
    match = PATTERN.fullmatch(marker)
    assert match is not None
    return Label(cast(Kind, match[1]), int(match[2]), int(match[3]))
