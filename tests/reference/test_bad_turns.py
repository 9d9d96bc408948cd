"""Replies that are of no use, and requests that the provider refuses."""

import json
from contextlib import suppress

import pytest

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.agent.images import LEFT_OUT
from reference.agent_rig import RESET, both_versions, calling, run

BAD_REPLIES = {
    "arguments-cut-off": calling("echo", '{"word": "ha', "length"),
    "arguments-cut-off-at-once": calling("echo", "", "length"),
    "arguments-not-json": calling("echo", "{word: x}"),
    "arguments-no-object": calling("task", "[1]"),
    "unknown-tool": calling("missing", {}),
    "empty-answer": ([], "stop"),
    "ended-in-thought": ([{"reasoning_content": "hm"}], None),
    "reset-in-text": ([{"content": "ha"}], RESET),
    "ended-in-arguments": calling("echo", '{"wo', None),
    "reset-in-arguments": calling("echo", '{"wo', RESET),
}
GOOD, BAD = ({"type": "image", "data": data, "mimeType": "image/png"} for data in ("Z29vZA==", "YmFk"))


@both_versions
def test_a_bad_reply_runs_nothing_and_leaves_a_session_that_works(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        for name, reply in BAD_REPLIES.items():
            rig.model.replies = [reply]
            with suppress(RpcError):
                await client.say(session, name)
            assert set(client.statuses()) <= {"failed"}, name
            assert not client.asked.is_set(), name
            assert await client.say(session, "next") == "end_turn", name
        client = await rig.restart(session, version)
        assert client.statuses() == ["failed"] * 3
        assert client.prompts()[::2] == list(BAD_REPLIES)
        assert await client.say(session, "last") == "end_turn"
        messages = rig.model.requests[-1]["messages"]
        assert [call["function"]["arguments"] for m in messages for call in m.get("tool_calls", ())] == ["{}"] * 3
        assert all(message["content"] or message["tool_calls"] for message in messages)

    run(scenario, tmp_path)


@both_versions
def test_only_the_refused_image_is_left_out_and_the_replay_keeps_it(tmp_path, version):
    async def scenario(rig):
        rig.model.refuse = lambda request: BAD["data"] in json.dumps(request) and "image_parse_error"
        client = await rig.start(version)
        session = await client.new()
        assert await client.say(session, "look", BAD, GOOD) == "end_turn"
        client = await rig.restart(session, version)
        assert BAD in [update.get("content") for update in client.raw]
        rig.model.requests.clear()
        assert await client.say(session, "next") == "end_turn"
        [request] = rig.model.requests
        text, image = request["messages"][1]["content"]
        assert (text["text"], image["image_url"]["url"][-8:]) == (f"look\n{LEFT_OUT}", GOOD["data"])

    run(scenario, tmp_path)


def longer_than(limit):
    return lambda request: len(request["messages"]) - 1 > limit and "context_length_exceeded"


@both_versions
def test_a_context_that_is_too_long_becomes_a_summary_ahead_of_the_turn(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        for word in ("one", "two", "three"):
            await client.say(session, word)
        rig.model.refuse = longer_than(8)
        assert await client.say(session, "use ok") == "end_turn"
        (_, summary), *turn = rig.last_context()
        assert "re: Summarise" in summary
        assert turn == [("user", "use ok"), ("assistant", None), ("tool", "echoed ok")]

        before = rig.last_context()
        client = await rig.restart(session, version)
        assert client.prompts() == ["one", "two", "three", "use ok"]
        await client.say(session, "next")
        assert rig.last_context()[:-2] == before
        assert (tmp_path / "runs").read_text() == "ok "

    run(scenario, tmp_path)


def test_a_long_turn_keeps_its_prompt_and_its_newest_calls(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        rig.model.refuse = longer_than(4)
        rig.model.replies = [calling("echo", {"word": word}) for word in ("old", "new")]
        assert await client.say(await client.new(), "go") == "end_turn"
        assert rig.last_context()[1:] == [("user", "go"), ("assistant", None), ("tool", "echoed new")]

    run(scenario, tmp_path)


def test_a_history_is_summarised_in_parts_and_a_prompt_that_can_never_fit_fails(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        session = await client.new()
        for number in range(6):
            await client.say(session, f"turn {number}")
        rig.model.refuse = longer_than(4)
        rig.model.requests.clear()
        assert await client.say(session, "next") == "end_turn"
        accepted = json.dumps([request for request in rig.model.requests if not rig.model.refuse(request)])
        assert all(f"re: turn {number}" in accepted for number in range(6))

        rig.model.refuse = lambda request: "tools" in request and "context_length_exceeded"
        with pytest.raises(RpcError, match="context_length_exceeded"):
            await client.say(session, "too much")

    run(scenario, tmp_path)
