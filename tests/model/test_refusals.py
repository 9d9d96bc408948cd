"""Each refusal of docs/scripted-model.md, beside the requests most like it that must pass."""

import json

import pytest

from acp_recovery.model.bodies import understand
from acp_recovery.model.dialects import anthropic
from acp_recovery.model.exchange import OfferedTool, Reply, ToolCall
from acp_recovery.model.server import Answer
from model.provider_clients import CLIENTS, client_for

ALL = set(CLIENTS)
# A conversation after its first user message, and the dialects that refuse it.
PAIRINGS = {
    "calls:a,b results:a,b": set(),
    "calls:a,b results:b,a": set(),
    "calls:a,b results:a results:b": set(),
    "calls:a results:a user:more": set(),
    "calls:a results:a calls:b results:b answer:done user:more": set(),
    "answer:first calls:a results:a": set(),
    "user:again answer:one answer:two user:more": set(),
    "calls:a calls:b results:a,b": {"chat"},
    "calls:a user:more": ALL,
    "calls:a,b results:a": ALL,
    "calls:a answer:done user:more": ALL,
    "calls:a": ALL - {"gemini"},
    "results:a": ALL,
    "answer:done results:a": ALL,
    "calls:a results:a,b": ALL,
    "calls:a results:b": ALL - {"gemini"},
    "calls:a results:a,a": ALL - {"responses"},
    "calls:a,a results:a,a": {"anthropic"},
    "calls:a results:a calls:a results:a": {"anthropic"},
    "calls:a user:wait results:a": {"chat", "anthropic"},
    "calls:a user:wait answer:yes results:a": ALL - {"responses"},
}


def refusals_of(client, model, history, /, **extra):
    """Whether each refusal is about pairing, having checked that the client was told."""
    try:
        client.ask(history, **extra)
    except client.error as error:
        told = str(error)
    else:
        told = ""
    assert ("400" in told) == bool(model.refusals)
    return {refusal.pairing for refusal in model.refusals}


@pytest.mark.parametrize("dialect", CLIENTS)
@pytest.mark.parametrize("conversation", PAIRINGS)
def test_pairing(server, model, dialect, conversation):
    client = client_for(dialect, server.url)
    history = client.user("hi")
    for step in conversation.split():
        kind, arguments = step.split(":")
        history += getattr(client, kind)(*arguments.split(","))
    assert refusals_of(client, model, history) == ({True} if dialect in PAIRINGS[conversation] else set())


def thoughtful_call(client, model, **extra):
    model.answer = Answer(Reply([], "Hmm.", [ToolCall(name, OfferedTool("probe", {}), {}) for name in "ab"]))
    return client.ask(client.user("hi"), **extra).history


@pytest.mark.parametrize(
    ("change", "latest", "extra", "refused"),
    [
        ({}, True, {}, False),
        ({"thinking": "Other."}, True, {}, True),
        ({"thinking": "Other."}, False, {}, False),
        ({"thinking": ""}, True, {"thinking": {"type": "adaptive", "display": "omitted"}}, False),
        ({"signature": ""}, True, {}, True),
        ({"signature": None}, False, {}, True),
        ({"signature": "A" * 48}, False, {}, True),
        ({"type": "text", "text": "Hmm."}, True, {}, False),
    ],
)
def test_anthropic_thinking(server, model, change, latest, extra, refused):
    client = client_for("anthropic", server.url)
    reply = thoughtful_call(client, model)
    reply[0]["content"][0] |= change
    later = [] if latest else client.answer("done") + client.user("more")
    history = client.user("hi") + reply + client.results("a", "b") + later
    assert refusals_of(client, model, history, **extra) == ({False} if refused else set())


@pytest.mark.parametrize(
    ("change", "refused"),
    [({"encrypted_content": "cut"}, True), ({"encrypted_content": None}, False), ({"summary": []}, False)],
)
def test_responses_reasoning(server, model, change, refused):
    client = client_for("responses", server.url)
    reply = thoughtful_call(client, model)
    reply[0] |= change
    history = client.user("hi") + reply + client.results("a", "b")
    assert refusals_of(client, model, history) == ({False} if refused else set())


CUSTOM_CALL = {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "text"}
CUSTOM_OUTPUT = {"type": "custom_tool_call_output", "call_id": "a", "output": "ran"}


@pytest.mark.parametrize(
    ("items", "extra", "refused"),
    [
        ([CUSTOM_CALL, CUSTOM_OUTPUT], {}, False),
        ([CUSTOM_CALL], {}, True),
        ([CUSTOM_OUTPUT], {}, True),
        ([CUSTOM_OUTPUT], {"previous_response_id": "resp_1"}, False),
        ([{"type": "item_reference", "id": "fc_1"}, CUSTOM_OUTPUT], {}, False),
    ],
)
def test_responses_custom_and_stored_calls(server, model, items, extra, refused):
    assert refusals_of(client_for("responses", server.url), model, items, **extra) == ({True} if refused else set())


@pytest.mark.parametrize(
    ("name", "signed", "current_turn", "refused"),
    [
        ("gemini-3-pro", True, True, False),
        ("gemini-3-pro", False, True, True),
        ("gemini-3-pro", False, False, False),
        ("gemini-3-pro-image", False, True, False),
        ("gemini-2.5-flash", False, True, False),
    ],
)
def test_gemini_signatures(server, model, name, signed, current_turn, refused):
    client = client_for("gemini", server.url)
    reply = thoughtful_call(client, model) if signed else client.calls("a", "b")
    later = [] if current_turn else client.answer("done") + client.user("more")
    history = client.user("hi") + reply + client.results("a", "b") + later
    assert refusals_of(client, model, history, model=name) == ({False} if refused else set())


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


MORE = said("user", "more")
USE = said("assistant", [{"type": "tool_use", "id": "a", "name": "probe", "input": {}}])
RESULT = said("user", [{"type": "tool_result", "tool_use_id": "a", "content": ""}])
CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "probe", "arguments": "{}"}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


@pytest.mark.parametrize(
    ("dialect", "messages", "refused"),
    [
        ("anthropic", [said("assistant", [{"type": "text", "text": ""}]), MORE], True),
        ("anthropic", [said("assistant", ""), MORE], True),
        ("anthropic", [said("assistant", "")], False),
        ("anthropic", [said("assistant", [{"type": "text", "text": None}]), MORE], True),
        ("anthropic", [said("user", [{"type": "text"}])], True),
        ("anthropic", [USE, RESULT], False),
        (
            "anthropic",
            [USE, said("user", [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text"}]}])],
            True,
        ),
        ("anthropic", [said("assistant", []), MORE], True),
        ("anthropic", [said("assistant", [])], False),
        ("anthropic", [said("assistant", [USE["content"][0] | {"input": '{"cut'}]), RESULT], True),
        ("chat", [said("assistant", None), MORE], True),
        ("chat", [said("assistant", None, tool_calls=[]), MORE], True),
        ("chat", [said("assistant", ""), MORE], False),
        ("chat", [said("thought", "Hmm."), MORE], True),
        ("chat", [said("developer", "Be brief."), MORE], False),
        ("chat", [said("assistant", None, tool_calls=[CHAT_CALL]), said("tool", "", tool_call_id="a")], False),
        ("chat", [said("assistant", None, tool_calls=[CHAT_CALL]), said("tool", None, tool_call_id="a")], True),
        ("responses", [CUSTOM_CALL, CUSTOM_OUTPUT | {"output": None}], True),
        ("responses", [CUSTOM_CALL, CUSTOM_OUTPUT | {"output": ""}], False),
        ("responses", [REASONING], True),
        ("responses", [REASONING, MORE], True),
        ("responses", [REASONING | {"id": None}, MORE], False),
        ("responses", [REASONING, REASONING, said("assistant", "yes"), MORE], False),
    ],
)
def test_content_that_is_null_empty_or_of_another_type(server, model, dialect, messages, refused):
    client = client_for(dialect, server.url)
    assert refusals_of(client, model, client.user("hi") + messages) == ({False} if refused else set())


def test_gemini_wants_a_user_turn_ahead_of_calls(server, model):
    client = client_for("gemini", server.url)
    assert refusals_of(client, model, client.calls("a") + client.results("a") + client.user("more")) == {False}
    assert refusals_of(client, model, client.answer("Hello.") + client.user("more")) == set()


@pytest.mark.parametrize(("megabytes", "statuses"), [(31, []), (32, [413])])
def test_anthropic_refuses_a_body_past_32_mb(megabytes, statuses):
    body = json.dumps({"messages": [said("user", "x" * megabytes * 2**20)]}).encode()
    assert [refusal.status for refusal in understand(anthropic, "/messages", body)[1]] == statuses


def test_chat_takes_other_vendors_fields(server, model):
    client = client_for("chat", server.url)
    content = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}, {"type": "text", "text": "yes"}]
    message = {"role": "assistant", "content": content, "tool_calls": [], "prefix": False, "reasoning_details": None}
    assert refusals_of(client, model, [message, *client.user("")], extra_body={"enable_thinking": True}) == set()
    assert [(part.kind, part.text) for part in model.request.parts[1:]] == [("thought", "Hmm."), ("answer", "yes")]
