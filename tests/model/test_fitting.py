import jsonschema_rs
import pytest

from acp_recovery.model.fitting import fit


def needing(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


LINKED = needing(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]})
FITS = [
    ({}, {}),
    ({"type": "object", "properties": {"optional": {"type": "string"}}}, {}),
    (needing(a={"type": "string"}, b={"type": "boolean"}, c=True), {"a": "text", "b": False, "c": "text"}),
    ({"required": ["a"], "additionalProperties": {"type": "integer"}}, {"a": 0}),
    ({"enum": ["allow", "deny"]}, "allow"),
    ({"const": None}, None),
    ({"type": ["null", "integer"]}, 0),
    ({"anyOf": [{"type": "null"}, {"type": "string"}]}, "text"),
    ({"allOf": [needing(a={"const": 1}), needing(b={"const": 2})]}, {"a": 1, "b": 2}),
    (needing(a={"$ref": "#/$defs/a~1b"}) | {"$defs": {"a/b": {"enum": [7]}}}, {"a": 7}),
    ({"type": "array", "items": {"type": "string"}}, []),
    ({"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "string"}, "minItems": 2}, [1, "text"]),
    ({"type": "string", "minLength": 6}, "text.."),
    ({"type": "string", "maxLength": 2}, "te"),
    ({"type": "integer", "minimum": 1.5}, 2),
    ({"type": "integer", "exclusiveMaximum": 0}, -1),
    ({"type": "integer", "minimum": 7, "multipleOf": 5}, 10),
    ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5),
    (LINKED, {"next": None}),
    (needing(a=LINKED["properties"]["next"], b=LINKED["properties"]["next"]), {"a": None, "b": None}),
]


@pytest.mark.parametrize(("schema", "expected"), FITS)
def test_the_value_fits(schema, expected):
    value = fit(schema, "text")
    assert value == expected
    jsonschema_rs.validate(schema, value)


def test_gemini_notation():
    schema = {"type": "OBJECT", "properties": {"a": {"type": "ARRAY", "minItems": "1", "items": {"type": "INTEGER"}}}}
    assert fit(schema | {"required": ["a"]}, "text") == {"a": [0]}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "#/missing"},
        needing(a={"$ref": "#"}),
        {"type": "array", "minItems": 10**12},
        {"type": "integer", "multipleOf": 0},
        {"required": 3},
    ],
)
def test_a_schema_that_cannot_be_met_gives_none(schema):
    assert fit(schema, "text") is None
