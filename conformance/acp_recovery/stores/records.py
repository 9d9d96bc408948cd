"""What counts as one record, in every shape of store."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.text import differing_stretch

STRETCH = 300

Json = Any
JsonPath = tuple[str | int, ...]
"""The keys and indexes that lead to a value, also through JSON that is nested in a string."""


class NotApplicable(Exception):
    """This store cannot suffer this fault. Nothing was changed; the message says why."""


class CannotInject(Exception):
    """The suite does not know how to make this change, which says nothing of whether the store could suffer it."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A line, a row or a whole file. It is one record, or holds several."""

    place: tuple[Path, str]  # the file, folder or table that it shares with its neighbours
    where: str
    value: str | dict[str, str]  # the text, or for a row the text of each column that holds a marker


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def labels_of(value: Json) -> list[Label]:
    return labels_in(text_of(value))


def structure_of(value: Json) -> dict[str, Json] | list[Json] | None:
    """The object or array that `value` is, or that it spells."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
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
    """Whether they are one prompt, or parts of the response to one. A side reply, such as a title, does not count."""
    return len({(label.turn, label.kind == "user") for label in labels if label.kind != "aside"}) <= 1


def records_in(value: Json, keys: JsonPath = ()) -> Iterator[tuple[JsonPath, Json]]:
    """The outermost values that are one record. Plain text that spans several, such as a summary, is none."""
    labels = labels_of(value)
    if not labels:
        return
    structure = structure_of(value)
    is_list_of_records = isinstance(structure, list) and bool(keys) and isinstance(keys[-1], str)
    if is_one_record(labels) and not is_list_of_records:
        yield keys, value
    elif structure is not None:
        for key, child in children(structure):
            yield from records_in(child, (*keys, key))


def replaced(value: Json, edits: Mapping[JsonPath, list[Json]]) -> list[Json]:
    """What takes the place of `value` when the records at these paths are replaced."""
    if () in edits:
        return edits[()]
    if not edits:
        return [value]
    items: list[tuple[str | int, Json]] = []
    for key, child in children(structure_of(value) or []):
        values = replaced(child, {keys[1:]: new for keys, new in edits.items() if keys[0] == key})
        if len(values) > 1 and isinstance(key, str):
            raise NotApplicable(f"the record is stored under the key {key!r}, which cannot occur twice")
        items += [(key, new) for new in values]
    return [rebuilt(value, items)]


def describe(entry: Entry, keys: JsonPath) -> str:
    inner = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in keys).removeprefix(".")
    return printable(", ".join(filter(None, [entry.where, inner]))) or "the whole file"


def printable(text: str) -> str:
    """The text without lone surrogates, which a history file could not hold."""
    return text.encode(errors="replace").decode()


def around_difference(before: str, after: str) -> tuple[str, str]:
    """What a history keeps of a record before and after a fault."""
    old, new = differing_stretch(before, after, STRETCH)
    return printable(old), printable(new)
