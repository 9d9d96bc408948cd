"""What each kind of damage does to one record."""

from collections.abc import Collection

from acp_recovery.faults import DamageKind
from acp_recovery.scenario.markers import Label, find_markers
from acp_recovery.stores.records import Json, children, labels_of, rebuilt, structure_of, text_of

ACTIONS: dict[DamageKind, str] = {
    "body-missing": "removed the field that holds the text",
    "body-null": "made the text null",
    "truncated": "cut the record short",
    "garbled": "garbled the record",
    "nuls": "overwrote the record with NULs",
    "removed": "removed the record",
    "duplicated": "stored the record twice",
}

# ROT47 leaves printable text with no marker in it, and turns an opening brace into something that is not JSON.
_GARBLE = {code: 33 + (code - 33 + 47) % 94 for code in range(33, 127)}


def corrupt(value: Json, kind: DamageKind, targets: Collection[Label]) -> list[Json]:
    """What takes the record's place. A record that is text can become unreadable; one inside JSON stays a value."""
    match kind:
        case "removed":
            return []
        case "duplicated":
            return [value, value]
        case "body-missing":
            structure = structure_of(value)
            if structure is None:
                return []
            return [rebuilt(value, [(key, child) for key, child in children(structure) if not _holds(child, targets)])]
        case "body-null":
            return [_nulled(value, targets)]
        case "truncated":
            return [_truncated(value, targets)]
        case "garbled":
            return [text_of(value).translate(_GARBLE)]
        case "nuls":
            return ["\0" * len(text_of(value))]


def corrupt_row(row: dict[str, str], kind: DamageKind, targets: Collection[Label]) -> list[Json]:
    """What takes a row's place. It keeps its keys, and only the columns that hold the text are damaged."""
    if kind in ("removed", "duplicated"):
        return corrupt(row, kind, targets)
    cells = {name: corrupt(cell, kind, targets) if _holds(cell, targets) else [cell] for name, cell in row.items()}
    return [{name: values[0] for name, values in cells.items() if values}]


def _holds(value: Json, targets: Collection[Label]) -> bool:
    return any(label in targets for label in labels_of(value))


def _nulled(value: Json, targets: Collection[Label]) -> Json:
    if not _holds(value, targets):
        return value
    structure = structure_of(value)
    if structure is None:
        return None
    return rebuilt(value, [(key, _nulled(child, targets)) for key, child in children(structure)])


def _truncated(value: Json, targets: Collection[Label]) -> Json:
    """The value cut in the middle of the target's text. In an object or array, all that follows the cut is gone."""
    if isinstance(value, str):
        return value[: _middle(value, targets)]
    kept = []
    for key, child in children(value):
        if _holds(child, targets):
            kept.append((key, _truncated(child, targets)))
            break
        kept.append((key, child))
    return rebuilt(value, kept)


def _middle(text: str, targets: Collection[Label]) -> int:
    markers = [marker for marker in find_markers(text) if marker.label in targets]
    first = markers[0]
    if first.ends:
        return first.offset
    start = first.offset + len(first.label.begin)
    end = next((marker.offset for marker in markers if marker.ends and marker.label == first.label), start)
    return (start + end) // 2
