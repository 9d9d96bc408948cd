"""What counts as one record, in every shape of store."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from acp_recovery.history.change import EXCERPT_LENGTH, Shape
from acp_recovery.scenario.markers import Label, labels_in

Json = Any
Trail = tuple[str | int, ...]
"""The way down to a value. It passes through JSON that is nested in a string."""


class NotApplicable(Exception):
    """This store cannot suffer this fault. Nothing was changed; the message says why."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A line, a row or a whole file. It is one record, or a container of several."""

    table: str
    """Empty, except in a database."""
    where: str
    value: str | dict[str, str]
    """The text; for a row, the text of each column that holds a marker."""


Edits = Mapping[Entry, list[Json]]
"""What takes the place of each entry: no value removes it, two duplicate it."""


@dataclass(frozen=True)
class Rewrite:
    content: bytes | None
    """None removes the file."""
    side_effects: tuple[tuple[Entry, Json], ...] = ()
    """Other entries that the store itself changed in response, with what became of them."""


class Store(Protocol):
    path: Path
    shape: Shape
    entries: list[Entry]

    def rewrite(self, edits: Edits) -> Rewrite:
        """The file as it would be with these edits. Nothing is written."""


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def labels_of(value: Json) -> list[Label]:
    return labels_in(text_of(value))


def structure_of(value: Json) -> dict[str, Json] | list[Json] | None:
    """The object or array that `value` is, or that it spells."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict | list) else None


def children(structure: dict[str, Json] | list[Json]) -> list[tuple[str | int, Json]]:
    return list(structure.items() if isinstance(structure, dict) else enumerate(structure))


def rebuilt(original: Json, items: Iterable[tuple[str | int, Json]]) -> Json:
    """`items` in the form of `original`: an object or an array, in a string if it was in one."""
    is_object = isinstance(structure_of(original), dict)
    structure = dict(items) if is_object else [child for _, child in items]
    return text_of(structure) if isinstance(original, str) else structure


def is_one_record(labels: Iterable[Label]) -> bool:
    """A prompt, or parts of what followed it, but neither both nor several turns. A title may ride along."""
    return len({(label.turn, label.kind == "user") for label in labels if label.kind != "aside"}) <= 1


def records_in(value: Json, trail: Trail = ()) -> Iterator[tuple[Trail, Json]]:
    """The outermost values that are one record. Plain text that spans several, such as a summary, is none."""
    labels = labels_of(value)
    if not labels:
        return
    structure = structure_of(value)
    is_list_of_records = isinstance(structure, list) and bool(trail) and isinstance(trail[-1], str)
    if is_one_record(labels) and not is_list_of_records:
        yield trail, value
    elif structure is not None:
        for key, child in children(structure):
            yield from records_in(child, (*trail, key))


def replaced(value: Json, edits: Mapping[Trail, list[Json]]) -> list[Json]:
    """What takes the place of `value` when the records at these trails are replaced."""
    if () in edits:
        return edits[()]
    if not edits:
        return [value]
    items: list[tuple[str | int, Json]] = []
    for key, child in children(structure_of(value) or []):
        values = replaced(child, {trail[1:]: new for trail, new in edits.items() if trail[0] == key})
        if len(values) > 1 and isinstance(key, str):
            raise NotApplicable(f"the record is stored under the key {key!r}, which cannot occur twice")
        items += [(key, new) for new in values]
    return [rebuilt(value, items)]


def describe(entry: Entry, trail: Trail) -> str:
    inner = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in trail).removeprefix(".")
    return printable(", ".join(filter(None, [entry.where, inner]))) or "the whole file"


def printable(text: str) -> str:
    """Without lone surrogates, which a history file could not hold."""
    return text.encode(errors="replace").decode()


def excerpts(before: str, after: str) -> tuple[str, str]:
    start = 0
    if max(len(before), len(after)) > EXCERPT_LENGTH:
        differences = (index for index, (old, new) in enumerate(zip(before, after, strict=False)) if old != new)
        start = max(0, next(differences, min(len(before), len(after))) - EXCERPT_LENGTH // 3)
    return printable(before[start : start + EXCERPT_LENGTH]), printable(after[start : start + EXCERPT_LENGTH])
