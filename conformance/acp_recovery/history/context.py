"""The conversation in a request to the model, and how it differs from the one in an earlier request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from acp_recovery.history.comparing import difference, is_shortened, likeness
from acp_recovery.history.events import Part
from acp_recovery.history.transcript import unmarked
from acp_recovery.scenario.markers import Label, Span, find_spans
from acp_recovery.text import generalized

DifferenceKind = Literal[
    "missing", "order", "doubled", "role", "changed", "arguments", "result", "quoted", "invisible", "image", "link"
]

_PART_NAMES = {
    "system": "part of the system prompt",
    "user": "the user's words",
    "answer": "the model's own words",
    "thought": "a thought",
    "call": "a tool call",
    "result": "a tool result",
}


class Copy(NamedTuple):
    """A message in a request. It is `quoted` if its part holds both prompts and answers."""

    place: tuple[int, int]
    part: Part
    span: Span
    quoted: bool

    @property
    def in_conversation(self) -> bool:
        """A system prompt may quote a message, as in a title or a memory, without being its place."""
        return self.part.kind != "system" or self.quoted


class Difference(NamedTuple):
    label: Label
    kind: DifferenceKind
    message: str = ""


class Context:
    """The parts of a request, with each copy of each message in them."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.copies: dict[Label, list[Copy]] = {}
        self._labels: list[list[Label]] = []
        for index, part in enumerate(parts):
            spans = find_spans(part.text)
            quoted = {"user", "answer"} <= {span.label.kind for span in spans}
            self._labels.append([span.label for span in spans if span.label.kind != "aside"])
            for number, span in enumerate(spans):
                self.copies.setdefault(span.label, []).append(Copy((index, number), part, span, quoted))

    @cached_property
    def messages(self) -> dict[Label, Copy]:
        """The copy that stands for each message, in order."""
        chosen = []
        for label, copies in self.copies.items():
            if copies := [copy for copy in copies if copy.in_conversation]:
                chosen.append(min(copies, key=lambda c: (c.part.kind != label.kind, not c.span.whole, c.part.size)))
        return {copy.span.label: copy for copy in sorted(chosen, key=lambda copy: copy.place)}

    @cached_property
    def attachments(self) -> dict[Label, set[str]]:
        """The images and links of each prompt, which are those between the answers on either side of it."""
        found: dict[Label, set[str]] = {}
        kinds: set[str] = set()
        for part, labels in zip(self.parts, self._labels, strict=True):
            if part.kind == "answer" and labels:
                kinds = set()
            elif part.kind in ("image", "link"):
                kinds.add(part.kind)
            elif part.kind == "user":
                found |= {label: kinds for label in labels if label.kind == "user"}
        return found

    @property
    def size(self) -> int:
        """The characters of the conversation, without the system prompt."""
        return sum(part.size for part in self.parts if part.kind != "system")

    def notes(self, kind: str) -> int:
        """How many parts of this kind the agent wrote itself."""
        return sum(part.kind == kind and not labels for part, labels in zip(self.parts, self._labels, strict=True))

    def notes_size(self) -> int:
        pairs = zip(self.parts, self._labels, strict=True)
        return sum(len(unmarked(part.text)) if labels else part.size for part, labels in pairs)

    def unchanged_share(self, later: Context) -> float:
        """The share of this request that the later one starts with, which is what a provider's cache can serve."""
        same = takewhile(lambda pair: pair[0] == pair[1], zip(self.parts, later.parts, strict=False))
        return sum(part.size for part, _ in same) / max(sum(part.size for part in self.parts), 1)

    def differences(self, later: Context, owed: Sequence[Label]) -> list[Difference]:
        """How the later request differs from this one in the `owed` messages."""
        found: list[Difference] = []
        kept: dict[Label, Copy] = {}
        for label in owed:
            if not self._ends(label) <= later._ends(label):
                found.append(Difference(label, "missing"))
            else:
                kept[label] = later._most_like(self.messages[label])
        for label, copy in kept.items():
            found += _changes(self.messages[label], copy)
            found += later._wrong_call(copy) if copy.part.kind == "result" == label.kind else ()
            for kind in sorted(self.attachments.get(label, set()) - later.attachments.get(label, set())):
                message = f"The model no longer gets the {kind} of the {label.describe()}."
                found.append(Difference(label, "image" if kind == "image" else "link", message))
        return [*found, *_out_of_order(kept), *self._doubled(later, list(kept))]

    def _ends(self, label: Label) -> set[str]:
        spans = [copy.span for copy in self.copies.get(label, ())]
        return {end for span in spans for end in ("begins", "ends") if getattr(span, end) is not None}

    def _most_like(self, original: Copy) -> Copy:
        def distance(copy: Copy) -> tuple[object, ...]:
            other_text = (copy.part.text != original.part.text, copy.span.text != original.span.text)
            return copy.part.kind != original.part.kind, *other_text, not copy.span.whole, copy.part.size

        return min(self.copies[original.span.label], key=distance)

    def _wrong_call(self, result: Copy) -> Iterator[Difference]:
        label, earlier = result.span.label, reversed(range(result.place[0]))
        call = next(
            (n for n in earlier if self.parts[n].kind == "call" and self.parts[n].call_id == result.part.call_id), None
        )
        owners = [] if call is None else [each for each in self._labels[call] if each.kind == "call"]
        if owners and label._replace(kind="call") not in owners:
            message = f"The model gets the {label.describe()} as the result of the {owners[0].describe()}."
            yield Difference(label, "result", message)

    def _doubled(self, later: Context, labels: list[Label]) -> Iterator[Difference]:
        """The messages that come more often. A note may quote the messages of one turn."""
        more = [label for label in labels if later._times(label) > self._times(label)]
        many_turns = len({label.turn for label in more}) > 1
        for label in more:
            before, now = self._times(label), later._times(label)
            usual = {"", *(_wrapper(copy) for copy in self.copies[label])}
            if many_turns or sum(copy.span.whole and _wrapper(copy) in usual for copy in later.copies[label]) > before:
                yield Difference(label, "doubled", f"The model gets the {label.describe()} {now} times, not {before}.")

    def _times(self, label: Label) -> int:
        return sum(copy.span.whole and copy.in_conversation for copy in self.copies[label]) or 1


def _wrapper(copy: Copy) -> str:
    return generalized(unmarked(copy.part.text))


def _changes(before: Copy, after: Copy) -> Iterator[Difference]:
    label, name = before.span.label, before.span.label.describe()
    old, new = before.span.text, after.span.text
    # A message that a summary had only quoted may come back as itself.
    if before.part.kind != label.kind == after.part.kind or (before.quoted and not after.quoted):
        return
    if after.quoted and not before.quoted:
        yield Difference(label, "quoted", f"The model gets the conversation quoted in one message, from the {name} on.")
    elif after.part.kind != before.part.kind:
        was, now = _PART_NAMES[before.part.kind], _PART_NAMES[after.part.kind]
        yield Difference(label, "role", f"The model gets the {name} under another role. Expected {was}. Came {now}.")
        return
    elif before.part.kind == "call":
        old, new = (f"{copy.part.name} {copy.part.text}" for copy in (before, after))
        if old != new:
            yield Difference(label, "arguments", f"The model gets another {name}. {difference(old, new)}")
        return
    like = likeness(new, old) if before.span.whole else "same"
    # To quote a text, an agent may escape or indent it.
    if like == "same" or (after.quoted and (like != "other" or is_shortened(old))):
        return
    kind: DifferenceKind = "invisible" if like == "invisible" else "changed"
    yield Difference(label, kind, f"The model gets the {name} with other text. {difference(old, new)}")


def _out_of_order(copies: dict[Label, Copy]) -> Iterator[Difference]:
    """`copies` is in the original order. A call goes with its result, and parallel results come in any order."""
    ranks: dict[Label, int] = defaultdict(int)
    labels = [label for label in copies if label.kind != "call"]
    for earlier, label in pairwise(labels):
        ranks[label] = ranks[earlier] + (not earlier.kind == label.kind == "result")
    for first, second in pairwise(sorted(labels, key=lambda label: copies[label].place)):
        if ranks[first] > ranks[second]:
            yield Difference(first, "order", f"The model gets the {first.describe()} before the {second.describe()}.")
