"""Finds the field that keeps a value from fitting a JSON schema, and says what belongs there.

The validator alone decides what fits. Its own errors stop at the outermost union, so this follows the alternative that
the value was meant to be. It follows one at each level, so its time grows only with the size of the value.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

lazy import jsonschema_rs

from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.text import excerpt, quoted

type FieldPath = tuple[str | int, ...]

MISSING = sentinel("MISSING")
_LONGEST_VALUE = 80
# The first items of an array are enough to tell which kind of array it is.
_ITEMS_COMPARED = 20
_TYPES = {"object": "an object", "array": "an array", "integer": "an integer", "null": "null"}
_BOUNDS = {
    "minimum": "of at least {:g}",
    "maximum": "of at most {:g}",
    "minLength": "of length {} or more",
    "minItems": "of length {} or more",
}


class Mismatch(NamedTuple):
    """A field that does not fit. The names in its `path` are all the schema's own, and its `value` may be MISSING."""

    path: FieldPath
    value: Any
    expected: str

    @property
    def names(self) -> list[str]:
        return [part for part in self.path if isinstance(part, str)]

    def describe(self) -> str:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).removeprefix(".")
        found = "missing" if self.value is MISSING else excerpt(quoted(self.value), _LONGEST_VALUE, keep_lines=True)
        return f"{field or 'it'} is {found}, and must be {self.expected}"


class Definitions:
    """The definitions of one schema, against which values are checked."""

    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions
        # By the schema's identity. Each is kept beside its validator, so that no other can take its id.
        self._validators: dict[int, tuple[Json, Any]] = {}

    def mismatch(self, schema: Json, value: Any, path: FieldPath = ()) -> Mismatch | None:
        """The deepest field that is wrong, or None if the value fits. Of several, it is the first in the schema."""
        if value is not MISSING and self._validator(schema).is_valid(value):
            return None
        options = list(self._options(schema))
        inside = None
        if isinstance(value, dict):
            inside = self._in_object([each for each in options if each.get("type") == "object"], value, path)
        elif isinstance(value, list):
            inside = self._in_array([each for each in options if "items" in each], value, path)
        return inside or Mismatch(path, value, _expected(options))

    def _in_object(self, options: list[Json], value: Json, path: FieldPath) -> Mismatch | None:
        if not options:
            return None
        if (tag := _tag_of(options)) and (tag in value or not any(self._shared(each, value) for each in options)):
            given = value.get(tag, MISSING)
            tagged = [each for each in options if not self.mismatch(each["properties"][tag], given)]
            if not tagged:
                tags = [own for each in options for own in self._options(each["properties"][tag])]
                return Mismatch((*path, tag), given, _expected(tags))
            # In v2 one alternative takes any tag. It is meant only where no other has this one.
            options = [each for each in tagged if "const" in each["properties"][tag]] or tagged
        meant = max(options, key=lambda option: self._shared(option, value))
        fields = meant.get("properties", {})
        present = (name for name in fields if name in value or name in meant.get("required", ()))
        found = (self.mismatch(fields[name], value.get(name, MISSING), (*path, name)) for name in present)
        return next(filter(None, found), None)

    def _in_array(self, options: list[Json], value: list[Any], path: FieldPath) -> Mismatch | None:
        if not options:
            return None
        first = value[:_ITEMS_COMPARED]
        items = max((each["items"] for each in options), key=lambda own: sum(self._shared(own, item) for item in first))
        fits = self._validator(items).is_valid
        wrong = next((index for index, item in enumerate(value) if not fits(item)), None)
        return None if wrong is None else self.mismatch(items, value[wrong], (*path, wrong))

    def _shared(self, schema: Json, value: Any) -> int:
        """How many of the value's fields the schema knows."""
        if not isinstance(value, dict):
            return 0
        return max(sum(name in value for name in each.get("properties", ())) for each in self._options(schema))

    def _options(self, schema: Json) -> Iterator[Json]:
        """The alternatives of a schema, with references and nested unions written out."""
        if "$ref" in schema:
            yield from self._options(self._definitions[schema["$ref"].rpartition("/")[2]])
        elif "anyOf" in schema:
            for option in schema["anyOf"]:
                yield from self._options(option)
        else:
            yield schema

    def _validator(self, schema: Json) -> Any:
        if id(schema) not in self._validators:
            self._validators[id(schema)] = schema, jsonschema_rs.validator_for({"$defs": self._definitions, **schema})
        return self._validators[id(schema)][1]


def _tag_of(options: list[Json]) -> str | None:
    """The field, such as `type`, whose constant tells these objects apart."""
    for name in options[0].get("properties", ()):
        fields = [dig(option, "properties", name) for option in options]
        if all(fields) and len({dig(field, "const") for field in fields}) > 1:
            return str(name)
    return None


def _expected(options: list[Json]) -> str:
    """What fits one of the options, in words. Where any string will do, the usual ones are not listed."""
    words: list[str] = []
    takes_any_string = any(each.get("type") == "string" and not each.keys() & {"const", "enum"} for each in options)
    for option in options:
        if values := [option["const"]] if "const" in option else option.get("enum"):
            words += [quoted(value) for value in values if not (takes_any_string and isinstance(value, str))]
        else:
            kind = option.get("type", "value")
            bounds = " and ".join(bound.format(option[key]) for key, bound in _BOUNDS.items() if key in option)
            words.append(f"{_TYPES.get(kind, f'a {kind}')} {bounds}".strip())
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last
