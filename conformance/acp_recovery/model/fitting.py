"""A small JSON value that fits a schema which an agent sent.

The schema is untrusted, so the work is bounded and a schema that makes no sense gives None. `pattern` and `format`
are not honoured.
"""

import math
from typing import Any

from acp_recovery.protocol.jsonrpc import Json

_MAX_DEPTH = 32
_MAX_VALUES = 10_000
_MAX_PADDING = 1_000
_IMPLIED_TYPES = {"properties": "object", "required": "object", "items": "array", "prefixItems": "array"}


class _TooDeep(Exception):
    """The schema refers to itself on this path, or asks for too much."""


def fit(schema: Json, text: str) -> Any:
    """A value that fits the schema, with `text` for each free string. The empty schema gives an empty object."""
    try:
        return _Fitter(schema, text).value(schema or {"type": "object"}, 0, frozenset("#"))
    except _TooDeep, ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        return None


class _Fitter:
    def __init__(self, root: Json, text: str) -> None:
        self._root = root
        self._text = text
        self._budget = _MAX_VALUES

    def value(self, schema: Any, depth: int, inside: frozenset[str]) -> Any:
        """A value for one part of the schema. The references in `inside` led here, so they are not followed again."""
        followed: set[str] = set()
        schema = self._flatten(schema, depth, followed)
        if followed & inside:
            raise _TooDeep
        inside |= followed
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return schema["enum"][0]
        for keyword in ("anyOf", "oneOf", "any_of"):
            if schema.get(keyword):
                rest = {key: value for key, value in schema.items() if key != keyword}
                return self._first_that_ends(rest, schema[keyword], depth + 1, inside)
        match _type_of(schema):
            case "object":
                properties, other = schema.get("properties") or {}, schema.get("additionalProperties")
                return {
                    name: self.value(properties.get(name, other), depth + 1, inside)
                    for name in schema.get("required") or ()
                }
            case "array":
                return self._array(schema, depth + 1, inside)
            case "integer" | "number" as kind:
                return _number(schema, whole=kind == "integer")
            case "boolean":
                return False
            case "null":
                return None
        padded = self._text.ljust(min(int(schema.get("minLength", 0)), _MAX_PADDING), ".")
        return padded[: int(schema.get("maxLength", len(padded)))]

    def _flatten(self, schema: Any, depth: int, followed: set[str]) -> Json:
        """The schema with its `$ref` and `allOf` merged in."""
        self._budget -= 1
        if depth > _MAX_DEPTH or self._budget < 0:
            raise _TooDeep
        if not isinstance(schema, dict):
            return {}
        merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        references = [schema["$ref"]] if "$ref" in schema else []
        followed.update(references)
        for other in [*map(self._resolve, references), *schema.get("allOf", ())]:
            base = self._flatten(other, depth + 1, followed)
            properties = base.get("properties", {}) | merged.get("properties", {})
            required = [*base.get("required", ()), *merged.get("required", ())]
            merged = (
                base | merged | ({"properties": properties, "required": required} if properties or required else {})
            )
        return merged

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root
        for token in reference.split("/")[1:]:
            target = target[int(token) if isinstance(target, list) else token.replace("~1", "/").replace("~0", "~")]
        return target

    def _first_that_ends(self, rest: Json, options: list[Any], depth: int, inside: frozenset[str]) -> Any:
        # Null is the least useful answer, but it is how most recursive schemas end.
        for option in sorted(options, key=lambda option: option == {"type": "null"}):
            try:
                return self.value({"allOf": [rest, option]}, depth, inside)
            except _TooDeep:
                continue
        raise _TooDeep

    def _array(self, schema: Json, depth: int, inside: frozenset[str]) -> list[Any]:
        items = schema.get("items")
        leading = schema.get("prefixItems") or (items if isinstance(items, list) else [])
        count = max(int(schema.get("minItems") or schema.get("min_items") or 0), len(leading))
        return [self.value(leading[index] if index < len(leading) else items, depth, inside) for index in range(count)]


def _type_of(schema: Json) -> str:
    kind = schema.get("type") or next((kind for key, kind in _IMPLIED_TYPES.items() if key in schema), "string")
    if isinstance(kind, list):
        kind = next((name for name in kind if name != "null"), "null")
    return str(kind).lower()


def _number(schema: Json, *, whole: bool) -> float:
    """The allowed number nearest to zero."""
    above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)
    low, high = max(schema.get("minimum", -math.inf), above), min(schema.get("maximum", math.inf), below)
    step = schema.get("multipleOf", 1)
    nearest = math.floor(min(max(0, low), high) / step)
    for candidate in (nearest * step, (nearest + 1) * step, (nearest - 1) * step):
        if low <= candidate <= high and above < candidate < below:
            return int(candidate) if whole else float(candidate)
    return float(low + high) / 2
