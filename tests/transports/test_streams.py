"""Reading events, routing messages to streams, and merging those streams again."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.protocol import jsonrpc, sse
from acp_recovery.protocol.channel import MessageTooLong
from acp_recovery.protocol.streams import Envelope, OpenRequests, Router, barrier, session_header
from acp_recovery.transports.http.inbox import Inbox

OWN, CONNECTION = "session s", "connection"
LINES = ["\ufeffdata: 1", "", ": comment", "", "event: x", "id: 7", "data:é", "data", "data:  2", "", "data: cut short"]


def request(number, method, **params):
    return jsonrpc.encode({"id": number, "method": method, "params": params})


def response(number, result=None):
    return jsonrpc.encode({"id": number, "result": result})


def update(kind="agent_message_chunk", session="s"):
    params = {"sessionId": session, "update": {"sessionUpdate": kind}}
    return jsonrpc.encode({"method": "session/update", "params": params})


@settings(max_examples=200, derandomize=True, database=None)
@given(ending=st.sampled_from(["\n", "\r", "\r\n"]), cuts=st.sets(st.integers(1, 70)))
def test_events_are_the_same_however_lines_end_and_chunks_fall(ending, cuts):
    data, reader = "".join(line + ending for line in LINES).encode(), sse.EventReader()
    places = [0, *sorted(cuts), len(data)]
    chunks = [data[start:stop] for start, stop in zip(places, places[1:], strict=False)]  # noqa: RUF007
    assert [event for chunk in chunks for event in reader.feed(chunk)] == [b"1", "é\n\n 2".encode()]


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["one line", "many lines"])
def test_an_endless_event_is_refused(piece):
    reader = sse.EventReader()
    with pytest.raises(MessageTooLong):
        [reader.feed(piece) for _ in range(65)]


def test_a_server_keeps_a_replay_with_its_response():
    router = Router()

    def routed(data):
        return router.route(Envelope.of(data))

    router.note(Envelope.of(request(1, "session/load", sessionId="s")))
    assert [routed(update()), routed(update(session="other")), routed(response(1))] == [None, "other", None]
    assert routed(update()) is None
    router.note(Envelope.of(request(2, "session/prompt", sessionId="s")))
    router.note(Envelope.of(request(3, "session/fork", sessionId="s")))
    assert [routed(update()), routed(response(2)), routed(response(3))] == ["s", "s", None]


def test_an_answer_names_the_session_of_its_question():
    asked = OpenRequests()
    question = request("a", "session/request_permission", sessionId="s", title="HALF")
    asked.add(Envelope.of(question.replace(b"HALF", rb"\ud83d")))
    assert session_header(Envelope.of(request("a", "session/list")), asked) is None
    assert session_header(Envelope.of(response("a", {})), asked) == "s"


def merged(*arrivals):
    """What is taken of the messages that come during a load, and the sessions that then lag."""

    async def take_all():
        inbox = Inbox()
        inbox.from_client.add(Envelope.of(request(1, "session/load", sessionId="s")))
        inbox.from_client.add(Envelope.of(request(2, barrier("s")[0], sessionId="s")))
        for stream, data in arrivals:
            inbox.put(stream, data)
        inbox.end()
        taken = []
        while item := await inbox.take():
            taken.append(item)
        return taken, inbox.lagging

    return asyncio.run(take_all())


def test_a_session_lags_from_a_response_on_another_stream_until_one_on_its_own():
    arrivals = [(OWN, update()), (CONNECTION, response(1)), (OWN, update())]
    assert merged(*arrivals) == (arrivals, {"s"})
    assert merged(*arrivals, (CONNECTION, response(2)))[1] == {"s"}
    assert merged(*arrivals, (OWN, response(2, [])))[1] == set()


def test_an_update_that_overtakes_a_replay_on_the_other_stream_is_taken_after_it():
    replayed, live, done = (CONNECTION, update()), (OWN, update("tool_call_update")), (CONNECTION, response(1))
    assert merged(replayed, live, replayed, done) == ([replayed, replayed, done, live], set())


def test_a_question_is_not_held_back_since_the_load_may_wait_for_its_answer():
    question = (OWN, request(1, "session/request_permission", sessionId="s"))
    arrivals = [(CONNECTION, update()), (OWN, update()), question]
    assert merged(*arrivals)[0] == arrivals


def test_an_update_of_settings_does_not_show_where_the_replay_goes():
    arrivals = [(CONNECTION, update("current_mode_update")), (OWN, update()), (CONNECTION, response(1))]
    assert merged(*arrivals) == (arrivals, {"s"})
