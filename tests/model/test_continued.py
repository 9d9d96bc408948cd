"""A request that continues an earlier one is read as if it had come alone."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_recovery.history.events import Part
from acp_recovery.model import continued
from acp_recovery.model.bodies import understand
from acp_recovery.model.continued import RequestReader
from acp_recovery.model.conversation import Conversation
from acp_recovery.model.dialects import chat
from acp_recovery.model.exchange import ModelRequest
from acp_recovery.model.images import png

PATH = "/v1/chat/completions"
OPENING = {"role": "system", "content": "long " * 1000}
USER = {"role": "user", "content": "more"}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "probe", "arguments": "{}"}}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "done"}
IMAGE = {"type": "image_url", "image_url": {"url": base64.b64encode(png(huge=True)).decode()}}
ADDITIONS = [
    *([[USER], [CALL, RESULT], [{"role": "assistant", "content": "fine"}]] * 3),
    [],
    [CALL],
    [RESULT],
    [{"role": "assistant", "content": None}],
    [{"role": "user", "content": "half \ud83d"}],
    [{"role": "user", "content": [IMAGE]}],
    ["no object"],
]
ENDINGS = [
    *["}"] * 4,
    ', "stream": true, "tools": [{"function": {"name": "probe"}}]}',
    f', "messages": [{json.dumps(USER)}]}}',
    f', "copy": [{json.dumps(USER)}]}}',
    "",
]


def body(messages, ending="}"):
    return f'{{"model": "m", "messages": {json.dumps(messages)}{ending}'.encode()


@given(st.lists(st.tuples(st.sampled_from(ADDITIONS), st.sampled_from(ENDINGS), st.booleans())))
def test_it_reads_what_a_whole_read_does(requests):
    reader, kept = RequestReader(), [OPENING]
    reader.read(chat, PATH, body(kept))
    for addition, ending, is_dropped in requests:
        raw = body(kept + addition, ending)
        assert reader.read(chat, PATH, raw) == understand(chat, PATH, raw)
        kept = kept if is_dropped else kept + addition


@pytest.mark.parametrize("ending", ["}", ', "stream": true}'])
def test_only_the_new_messages_are_parsed(monkeypatch, ending):
    reader, messages, parsed = RequestReader(), [OPENING], []
    reader.read(chat, PATH, body(messages, ending))
    monkeypatch.setattr(continued, "understand", lambda *given: parsed.append(given[2]) or understand(*given))
    additions = [[USER], [CALL, RESULT], [USER]]
    for addition in additions:
        messages += addition
        reader.read(chat, PATH, body(messages, ending))
    assert [json.loads(raw)["messages"] for raw in parsed] == additions


PARTS = st.builds(Part, st.sampled_from(["user", "answer", "thought", "call", "result"]), st.sampled_from("ab"))


@given(st.lists(st.tuples(st.lists(PARTS), st.integers(0, 1))))
def test_a_request_is_prepared_as_if_it_were_the_first(changes):
    conversation, parts = Conversation(), []
    for added, dropped in changes:
        parts = parts[dropped:] + added
        request = ModelRequest("m", parts, [], stream=False)
        assert conversation.prepared(request) == Conversation().prepared(request)
