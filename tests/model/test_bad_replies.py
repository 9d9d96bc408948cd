"""Bad replies and known errors, as the providers' own clients meet them."""

import json
from base64 import b64encode
from http.client import HTTPConnection

import pytest

from acp_recovery.model.bad_replies import bad_reply
from acp_recovery.model.exchange import OfferedTool, Reply, ToolCall
from acp_recovery.model.images import png
from acp_recovery.model.server import Answer
from model.provider_clients import CLIENTS, SCHEMA, client_for

CALL = ToolCall("a", OfferedTool("probe", SCHEMA), {"note": "one"})
HELLO = [{"role": "user", "content": "hi"}]
REQUESTS = {
    "chat": ("/v1/chat/completions", {"messages": HELLO}),
    "anthropic": ("/v1/messages", {"messages": HELLO}),
    "responses": ("/v1/responses", {"input": HELLO}),
    "gemini": ("/v1beta/models/m:streamGenerateContent", {"contents": [{"parts": [{"text": "hi"}]}]}),
}
ENDS = {"chat": "[DONE]", "anthropic": "message_stop", "responses": "response.completed", "gemini": "finishReason"}
CUT_OFF = {"chat": '"length"', "anthropic": '"max_tokens"', "responses": "response.incomplete", "gemini": "MAX_TOKENS"}


def streamed(server, dialect, **more):
    path, body = REQUESTS[dialect]
    connection = HTTPConnection("127.0.0.1", server.port)
    try:
        connection.request("POST", path, json.dumps(body | {"stream": True} | more))
        return connection.getresponse().read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize("dialect", CLIENTS)
def test_arguments_that_are_cut_off_come_with_the_providers_reason(server, model, dialect):
    model.answer = bad_reply("arguments-cut-off", CALL, "note")
    stream = streamed(server, dialect)
    assert CUT_OFF[dialect] in stream
    assert ("echo the start of" in stream) == (dialect != "gemini")


@pytest.mark.parametrize("dialect", CLIENTS)
@pytest.mark.parametrize(("where", "last"), [("thought", "weigh"), ("arguments", "look into")])
def test_a_cut_stream_has_its_start_and_no_end(server, model, dialect, where, last):
    model.answer = bad_reply(f"stream-cut-in-{where}", CALL, "note")
    stream = streamed(server, dialect)
    assert (last in stream, ENDS[dialect] in stream, "look into" in stream) == (True, False, where == "arguments")


@pytest.mark.parametrize("dialect", CLIENTS)
def test_a_stream_that_is_cut_in_the_text_is_reset(server, model, dialect):
    model.answer = bad_reply("stream-cut-in-text", CALL, "note")
    with pytest.raises(ConnectionResetError):
        streamed(server, dialect)


@pytest.mark.parametrize("dialect", CLIENTS)
@pytest.mark.parametrize(("kind", "calls"), [("empty-answer", []), ("unknown-tool", ["never_offered"])])
def test_a_useless_reply_is_still_a_valid_one(server, model, dialect, kind, calls):
    model.answer = bad_reply(kind, CALL, "note")
    client = client_for(dialect, server.url)
    heard = client.ask(client.user("hi"))
    assert (heard.text, [name for _, name, _ in heard.calls]) == ("", calls)


@pytest.mark.parametrize("dialect", CLIENTS)
@pytest.mark.parametrize(("known", "word"), [("context-too-long", "maximum"), ("image-refused", "image")])
def test_a_known_error_is_a_400(server, model, dialect, known, word):
    model.answer = known
    client = client_for(dialect, server.url)
    with pytest.raises(client.error, match=rf"(?s)400.*{word}"):
        client.ask(client.user("hi"))


@pytest.mark.parametrize("huge", [False, True])
def test_the_huge_image_is_known_wherever_it_stands(server, model, huge):
    streamed(server, "chat", anywhere=f"data:image/png;base64,{b64encode(png(huge=huge)).decode()}")
    assert model.request.huge_image == huge


@pytest.mark.parametrize(
    ("reply", "extra", "refused"),
    [
        (Reply([], "Hmm."), {}, False),
        (Reply(["Yes"], "Hmm."), {}, True),
        (Reply(["Yes"], "Hmm."), {"store": False}, False),
    ],
)
def test_reasoning_needs_its_following_item_only_if_the_provider_stored_one(server, model, reply, extra, refused):
    model.answer = Answer(reply)
    reasoning = client_for("responses", server.url).ask(HELLO).history[0]
    streamed(server, "responses", input=[*HELLO, reasoning, *HELLO], **extra)
    assert bool(model.refusals) == refused
