"""A message that does not fit the schema is told by its field, its value and what belongs there."""

import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.protocol.mismatch import MISSING
from acp_recovery.protocol.schema import schema_for

TEXT = {"type": "text", "text": "Hello.", "annotations": {"audience": ["user"], "priority": 0.5}}
BLOB = {"type": "resource", "resource": {"uri": "file:///a", "blob": "AA=="}}
MODES = {"currentModeId": "a", "availableModes": [{"id": "a", "name": "A"}, {"id": "b", "name": "B"}]}
CHOICES = [{"value": "a", "name": "A"}, {"value": "b", "name": "B"}]
SELECT = {"type": "select", "id": "model", "name": "Model", "currentValue": "a", "options": CHOICES}
GROUPED = SELECT | {"options": [{"group": "g", "name": "G", "options": CHOICES}]}


def update(name, **fields):
    return {"sessionUpdate": name, **fields}


def chunk(content):
    return update("agent_message_chunk", messageId="m", content=content)


def call(**fields):
    return update("tool_call_update", toolCallId="c", **fields)


def problem_of(version, message):
    if isinstance(message, dict) and "sessionUpdate" in message:
        return schema_for(version).update_problem(message)
    return schema_for(version).response_problem("session/load" if version == 1 else "session/resume", message)


@pytest.mark.parametrize(
    ("version", "message", "said"),
    [
        (1, {"modes": 7}, "modes is 7, and must be an object or null"),
        (1, [], "it is [], and must be an object"),
        (
            1,
            {"modes": MODES | {"availableModes": [{"id": "a", "name": "A"}, {"id": "b"}]}},
            "modes.availableModes[1].name is missing, and must be a string",
        ),
        (
            1,
            {"configOptions": [GROUPED | {"options": [{"group": "g", "name": "G", "options": [{"name": "A"}]}]}]},
            "configOptions[0].options[0].options[0].value is missing, and must be a string",
        ),
        (
            1,
            {"configOptions": [SELECT | {"type": "boolean"}]},
            'configOptions[0].currentValue is "a", and must be a boolean',
        ),
        (1, chunk("Hi\n"), 'content is "Hi\\n", and must be an object'),
        (1, chunk({"text": 7}), "content.text is 7, and must be a string"),
        (
            1,
            chunk({"type": "txt", "text": ""}),
            'content.type is "txt", and must be "text", "image", "audio", "resource_link" or "resource"',
        ),
        (
            1,
            chunk({}),
            'content.type is missing, and must be "text", "image", "audio", "resource_link" or "resource"',
        ),
        (1, chunk({"type": "image", "data": "", "text": ""}), "content.mimeType is missing, and must be a string"),
        (
            1,
            call(status="done"),
            'status is "done", and must be "pending", "in_progress", "completed", "failed" or null',
        ),
        (1, call(content=TEXT | {"annotations": None}), "content is {"),
        (
            1,
            call(locations=[{"path": "/a", "line": -1}]),
            "locations[0].line is -1, and must be an integer of at least 0 or null",
        ),
        (2, None, "it is null, and must be an object"),
        (2, chunk({"type": 7}), "content.type is 7, and must be a string"),
        (2, call(status=True), "status is true, and must be a string or null"),
        (2, update("notice", severity="info", title=""), 'title is "", and must be a string of length 1 or more'),
        (2, update("state_update", state=None), "state is null, and must be a string"),
        (2, update("plan_update", plan={"type": "new"}), "plan.planId is missing, and must be a string"),
        (2, update("prompt_suggestions_update", suggestions=[{"prompt": []}]), "suggestions[0].prompt is [], and"),
    ],
    ids=lambda value: value.partition(",")[0] if isinstance(value, str) else "",
)
def test_the_field_its_value_and_what_belongs_there(version, message, said):
    assert problem_of(version, message).describe().startswith(said)


def test_a_large_or_deep_value_is_shortened():
    deep = reduce(lambda inner, _: [inner], range(90), "x" * 2**20)
    blocks = [{"type": "content", "content": TEXT}] * 20_000 + [{"type": "content", "content": {"text": deep}}]
    assert problem_of(1, call(content=blocks)).describe() == (
        f"content[20000].content.text is {'[' * 79}…, and must be a string"
    )


VALID = [
    (1, {"modes": MODES, "configOptions": [SELECT, GROUPED]}),
    (1, chunk(BLOB)),
    (1, call(status="failed", content=[{"type": "content", "content": TEXT}], locations=[{"path": "/a", "line": 1}])),
    (1, call(content=[{"type": "diff", "path": "/a", "newText": ""}, {"type": "terminal", "terminalId": "t"}])),
    (1, update("plan", entries=[{"content": "Do it.", "priority": "low", "status": "pending"}])),
    (
        1,
        update(
            "available_commands_update", availableCommands=[{"name": "a", "description": "", "input": {"hint": ""}}]
        ),
    ),
    (2, {"configOptions": [SELECT | {"configId": "model"}]}),
    (2, update("agent_message", messageId="m", content=[TEXT, BLOB])),
    (2, update("terminal_update", terminalId="t", size={"cols": 80, "rows": 24}, exitStatus={"exitCode": 0})),
    (
        2,
        update(
            "usage_update", cumulativeUsage={"totalTokens": 1, "models": [{"model": "m", "usage": {"totalTokens": 1}}]}
        ),
    ),
    (2, update("plan_update", plan={"type": "markdown", "planId": "p", "content": "Do it."})),
]


def paths_in(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key != "sessionUpdate":
            yield (*path, key)
            yield from paths_in(item, (*path, key))


@pytest.mark.parametrize(("version", "message"), VALID, ids=range(len(VALID)))
@settings(max_examples=100, derandomize=True, deadline=None)
@given(data=st.data())
def test_the_one_field_that_was_changed_is_named(version, message, data):
    assert problem_of(version, message) is None
    *outer, key = path = data.draw(st.sampled_from(list(paths_in(message))))
    changed = json.loads(json.dumps(message))
    parent = reduce(getitem, outer, changed)
    # Another container of the same type would be wrong further in.
    others = [None, True, -7, 1.5, "odd", *(each for each in ([], {}) if type(each) is not type(parent[key]))]
    # Without its blob, a resource is as close to one of text.
    value = data.draw(st.sampled_from(others + [MISSING] * (isinstance(key, str) and key != "blob")))
    if value is MISSING:
        del parent[key]
    else:
        parent[key] = value
    if problem := problem_of(version, changed):
        assert (problem.path, problem.value) == (path, value)


@pytest.mark.parametrize("version", [1, 2])
def test_the_schema_has_no_constraint_that_cannot_be_told(version):
    def keywords(schema):
        yield from (key for key, value in schema.items() if (key, value) != ("additionalProperties", True))
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
        yield from (key for each in inner for key in keywords(each))

    told = {"$ref", "anyOf", "type", "const", "enum", "properties", "required", "items"}
    told |= {"minimum", "maximum", "minLength", "minItems"}
    notes = {"title", "description", "default", "discriminator", "format", "contentEncoding"}
    definitions = schema_for(version)._definitions._definitions
    assert {key for each in definitions.values() for key in keywords(each)} - told - notes == set()
