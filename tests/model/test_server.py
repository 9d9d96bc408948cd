"""What the server does with requests that no SDK would send, and with connections that end badly."""

import asyncio
import gzip
import json
import queue
from http.client import HTTPConnection, IncompleteRead, RemoteDisconnected

import pytest

from acp_recovery.history.events import Part
from acp_recovery.model import server as server_module
from acp_recovery.model.exchange import Reply
from acp_recovery.model.server import Answer, Hold, ModelServer

PATHS = {
    "chat": "/chat/completions",
    "anthropic": "/messages",
    "responses": "/responses",
    "gemini": "/models/m:generateContent",
}
CHAT = PATHS["chat"]


def saying(text, **fields):
    """A body that every dialect can read."""
    messages = [{"role": "user", "content": text}]
    return json.dumps({"messages": messages, "input": messages, "contents": [{"parts": [{"text": text}]}]} | fields)


@pytest.fixture
def connection(server, model, caplog):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    yield connection
    connection.close()
    assert caplog.get_records("call") == []


@pytest.fixture
def send(connection):
    def send(path, body=None, method="POST", **headers):
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()

    return send


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize("form", ["{}", "/v1{}?beta=true", "/v1beta{}?key=dummy"])
def test_paths(send, model, dialect, form):
    assert send(form.format(PATHS[dialect]), saying("hi"))[0] == 200
    assert (model.dialect, model.request.parts) == (dialect, [Part("user", "hi")])


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"{}",
        b'{"a":"\xff"}',
        b'{"a":' + b"[" * 100_000,
        b'{"messages":[1],"input":[1],"contents":[1]}',
    ],
    ids=["empty", "cut", "array", "no-messages", "not-utf8", "deep", "not-objects"],
)
def test_a_body_that_is_no_request_is_refused(send, model, dialect, body):
    status, error = send(PATHS[dialect], body)
    (refusal,) = model.refusals
    assert (status, json.loads(error)["error"]["message"]) == (400, refusal.reason)
    assert (model.request.parts, refusal.pairing) == ([], False)


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize(
    ("text", "read"),
    [("a\ud83d", "a\ufffd"), ("\ude00b", "\ufffdb"), ("😀", "😀"), ("\\ud83d", "\\ud83d")],
    ids=range(4),
)
def test_lone_surrogates(send, model, dialect, text, read):
    assert send(PATHS[dialect], saying(text))[0] == (400 if dialect == "anthropic" and text != read else 200)
    assert model.request.parts == [Part("user", read)]


def test_a_large_compressed_body(send, model):
    text = "x" * 3 * 2**20
    assert send(CHAT, gzip.compress(saying(text).encode()), content_encoding="gzip")[0] == 200
    assert model.request.parts == [Part("user", text)]


def test_a_body_that_is_not_in_its_encoding(send):
    assert send(CHAT, saying("hi"), content_encoding="gzip")[0] == 400


@pytest.mark.parametrize(("padding", "status"), [(0, 200), (1, 413)])
def test_the_size_limit(send, monkeypatch, padding, status):
    monkeypatch.setattr(server_module, "MAX_BODY_BYTES", 1000)
    assert send(CHAT, saying("hi").ljust(1000 + padding))[0] == status


def test_a_chat_stream_without_a_usage_chunk(send):
    *chunks, end = send(CHAT, saying("hi", stream=True))[1].decode().removeprefix("data: ").split("\n\ndata: ")
    assert end == "[DONE]\n\n"
    assert [json.loads(chunk)["choices"][0]["finish_reason"] for chunk in chunks] == [None, None, "stop"]


def test_strays(send, model):
    assert send("/api/v1/models", method="GET")[0] == 404
    assert send("/v1/embeddings", "not JSON")[0] == 404
    assert send("/v1/responses", method="GET", connection="Upgrade", upgrade="websocket")[0] == 426
    assert model.strays == [("GET", "/api/v1/models"), ("POST", "/v1/embeddings"), ("GET", "/v1/responses")]


def test_no_responder(send, server):
    server.responder = None
    assert send(CHAT, saying("hi"))[0] == 503


def test_a_crash_is_kept_for_the_runner(send, server, model):
    model.respond = lambda *_: 1 / 0
    assert send(CHAT, saying("hi"))[0] == 500
    assert isinstance(server.crashes.pop(), ZeroDivisionError)


def test_the_tool(send):
    assert send("/_tool", '{"a":1}') == (200, b'{"got":{"a":1}}')
    assert send("/_tool", "{")[0] == 400


def test_a_blocked_tool_is_cancelled_when_its_client_leaves(connection, model):
    connection.request("POST", "/_tool", '{"block":true}')
    assert model.tool_events.get(timeout=30) == "entered"
    connection.close()
    assert model.tool_events.get(timeout=30) == "cancelled"


@pytest.mark.parametrize(
    ("stream", "after", "seen"),
    [(True, 0, RemoteDisconnected), (False, 1, RemoteDisconnected), (True, 1, IncompleteRead)],
)
def test_an_abort_cuts_the_connection(send, model, stream, after, seen):
    async def abort():
        raise ConnectionError

    done = []
    model.answer = Answer(Reply(["a", "b"]), Hold(after, abort), lambda: done.append(True))
    with pytest.raises(seen):
        send(CHAT, saying("hi", stream=stream))
    assert done == []


def test_closing_ends_a_held_stream_and_frees_the_port(model):
    events = queue.SimpleQueue()

    async def for_ever():
        try:
            await asyncio.Future()
        finally:
            events.put("cancelled")

    async def scenario():
        server = ModelServer()
        server.responder = model
        await server.start()
        url, body = server.url, saying("hi", stream=True)
        port = int(url.rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: model\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        await reader.readuntil(b"first")
        await server.close()
        assert events.get_nowait() == "cancelled"
        assert b"second" not in await reader.read()
        writer.close()
        await server.start(port)
        assert server.url == url
        await server.close()

    model.answer = Answer(Reply(["first", "second"]), Hold(1, for_ever))
    asyncio.run(asyncio.wait_for(scenario(), 30))
