"""Finds where a chain of records is broken, in a store whose records each name their parent."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from acp_recovery.stores.records import Json

# With fewer, two fields may be equal by chance, as a role and a type are.
_LEAST_LINKS = 3

Fields = dict[str, str | int]


def find_chain(records: Mapping[int, Json]) -> tuple[str, list[int]]:
    """The key under which they name their parents, if they do, and the number of each whose parent is missing."""
    fields = {number: _fields(record) for number, record in records.items()}
    if (keys := _link_keys(list(fields.values()))) is None:
        return "", []
    parent_key, id_key = keys
    ids = {record.get(id_key) for record in fields.values()}
    # The first record may name a root that is no record.
    _, *linked = (number for number, record in fields.items() if id_key in record)
    broken = [number for number in linked if parent_key in fields[number] and fields[number][parent_key] not in ids]
    return (parent_key, broken) if 2 * len(broken) < len(linked) else ("", [])


def _fields(record: Json) -> Fields:
    items = record.items() if isinstance(record, dict) else ()
    return {key: value for key, value in items if type(value) in (str, int) and value != ""}


def _link_keys(records: list[Fields]) -> tuple[str, str] | None:
    """The two keys by which the most records repeat a value of the record before them."""
    links: dict[tuple[str, str], set[str | int]] = defaultdict(set)
    for earlier, record in pairwise(records):
        keys = {value: key for key, value in reversed(earlier.items())}
        for key, value in record.items():
            if keys.get(value, key) != key:
                links[key, keys[value]].add(value)
    best = max(links, key=lambda pair: len(links[pair]), default=None)
    return best if best is not None and len(links[best]) >= _LEAST_LINKS else None
