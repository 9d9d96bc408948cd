"""Replies and requests, as the providers' own clients read and write them."""

import asyncio
import threading

import pytest

from acp_recovery.history.events import Part
from acp_recovery.model.exchange import OfferedTool, Reply, ToolCall
from acp_recovery.model.server import Answer, Failure, Hold
from model.provider_clients import CLIENTS, SCHEMA, client_for

PROBE = OfferedTool("probe", SCHEMA)
CALLS = [ToolCall("a", PROBE, {"note": "one"}), ToolCall("b", PROBE, {"note": "two"})]
REPLIES = {
    "text": Reply(["Hello ", "there"]),
    "awkward": Reply(["a\u2028b\u2029c\x85", "\x00\r\n\ndata: [DONE]\n\n😀"], thought="x\u2028y"),
    "calls": Reply([], calls=CALLS),
    "everything": Reply(["Let me ", "look"], "Hmm.", CALLS),
}


@pytest.fixture(params=CLIENTS)
def client(request, server, model):
    return client_for(request.param, server.url)


@pytest.fixture(params=["whole", "streamed"])
def on_text(request):
    return [].append if request.param == "streamed" else None


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_client_hears_the_reply(client, model, on_text, reply):
    model.answer = Answer(reply)
    heard = client.ask(client.user("hi"), on_text)
    assert (heard.text, heard.thought) == ("".join(reply.chunks), reply.thought)
    assert heard.calls == [(call.call_id, "probe", call.arguments) for call in reply.calls]
    assert (heard.finish, heard.output_tokens) == (client.finishes[bool(reply.calls)], 5)
    assert CLIENTS[model.dialect] is type(client)
    assert (model.request.stream, model.request.tools) == (bool(on_text), [PROBE])
    assert (model.request.json_schema, model.request.forced_tool) == (None, None)


def test_a_reply_sent_back_is_accepted_and_read_in_order(client, model, on_text):
    model.answer = Answer(Reply(["Looking"], "Hmm.", CALLS))
    history = client.user("hi")
    history += client.ask(history, on_text).history + client.results("a", "b")
    client.ask(history, on_text)
    assert model.request.parts == [
        Part("system", "rules"),
        Part("user", "hi"),
        Part("thought", "Hmm."),
        Part("answer", "Looking"),
        Part("call", '{"note":"one"}', "a", "probe"),
        Part("call", '{"note":"two"}', "b", "probe"),
        Part("result", "ran a", "a"),
        Part("result", "ran b", "b"),
    ]


def test_a_wish_for_json_is_read(client, model):
    client.ask(client.user("hi"), **dict(client.wants_json))
    assert model.request.json_schema == SCHEMA


def test_a_forced_tool_is_read(client, model):
    client.ask(client.user("hi"), **dict(client.forces_tool))
    assert model.request.forced_tool == "probe"


def test_a_failure_reaches_the_client_and_is_not_retried(client, model):
    asked = []
    model.respond = lambda *_: asked.append(1) or Failure(500, "scripted outage")
    with pytest.raises(client.error, match="scripted outage"):
        client.ask(client.user("hi"))
    assert asked == [1]


@pytest.mark.parametrize(("after", "sent"), [(1, "a"), (2, "ab"), (9, "abc")])
def test_a_held_stream_has_delivered_its_first_chunks(client, model, after, sent):
    events, arrived = [], threading.Event()

    def on_text(text):
        events.append(text)
        if text == sent[-1]:
            arrived.set()

    async def wait():
        assert await asyncio.to_thread(arrived.wait, 30)
        events.append("|")

    model.answer = Answer(Reply(["a", "b", "c"], "Hmm."), Hold(after, wait), lambda: events.append("!"))
    client.ask(client.user("hi"), on_text)
    assert "".join(events) == f"{sent}|!{'abc'.removeprefix(sent)}"


def test_a_call_names_its_namespace(server, model, on_text):
    client = client_for("responses", server.url)
    tool = OfferedTool("probe", SCHEMA, "lab")
    model.answer = Answer(Reply([], calls=[ToolCall("a", tool, {})]))
    function = {"type": "function", "name": "probe", "parameters": SCHEMA}
    tools = [{"type": "namespace", "name": "lab", "description": "", "tools": [function]}, {"type": "web_search"}]
    (call,) = client.ask(client.user("hi"), on_text, tools=tools).history
    assert model.request.tools == [tool]
    assert (call["namespace"], call["name"]) == ("lab", "probe")


def test_gemini_calls_without_ids_pair_by_name_and_order(server, model):
    client = client_for("gemini", server.url)
    client.ask(client.user("hi") + (client.calls(None, None) + client.results(None, None)) * 2)
    calls, results = ([part.call_id for part in model.request.parts if part.kind == k] for k in ("call", "result"))
    assert calls == results
    assert len(set(calls)) == 4


def test_gemini_parameters_are_read_in_their_own_notation(server, model):
    client = client_for("gemini", server.url)
    client.ask(client.user("hi"), tools=[{"function_declarations": [{"name": "probe", "parameters": SCHEMA}]}])
    assert model.request.tools[0].schema["properties"] == {"note": {"type": "STRING"}}


def test_tokens_are_counted_and_models_listed(server, model):
    openai, anthropic, gemini = (client_for(name, server.url).sdk for name in ("chat", "anthropic", "gemini"))
    assert openai.responses.input_tokens.count(model="m", input="hi").input_tokens == 4000
    assert anthropic.beta.messages.count_tokens(model="m", messages=[]).input_tokens == 4000
    assert gemini.models.count_tokens(model="m", contents="hi").total_tokens == 4000
    assert [each.id for sdk in (openai, anthropic) for each in sdk.models.list()] == ["scripted"] * 2
    assert [each.name for each in gemini.models.list()] == ["models/scripted"]
    assert model.strays == []
