import asyncio
import json
import resource

import pytest

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.protocol.requests import text_block
from acp_recovery.protocol.settings import MODE
from acp_recovery.protocol.websocket import Dialer
from reference.agent_rig import AGENT, both_versions, run

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///notes", "name": "notes"}


@both_versions
def test_a_killed_agent_gives_back_the_conversation_and_goes_on(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        await client.request(*client.requests.set_setting(session, "length", "brief"))
        assert await client.say(session, "use ok fail", IMAGE) == "end_turn"
        assert client.statuses() == ["completed", "failed"]
        turn = asyncio.create_task(client.say(session, "use block"))
        await client.until(lambda: client.statuses() == ["in_progress"])
        turn.cancel()
        await rig.kill()

        client = await rig.start(version)
        with pytest.raises(RpcError, match="Load or resume it first"):
            await client.say(session, "too early")
        for _ in range(2):
            loaded = await client.load(session)
            assert client.texts() == [("user", "use ok fail"), ("agent", "re: echoed fail"), ("user", "use block")]
            assert client.statuses() == ["completed", "failed", "failed"]
        assert IMAGE in [update.get("content") for update in client.raw]
        assert loaded["configOptions"][-1]["currentValue"] == "brief"
        if version == 2:
            assert [update["sessionUpdate"] for update in client.raw[-2:]] == ["replay_complete", "state_update"]
        await client.load(session, replay=False)
        assert client.texts() == []
        assert await client.say(session, "hello", LINK) == "end_turn"
        roles = "user assistant tool tool assistant user assistant tool user"
        assert [role for role, _ in rig.last_context()] == roles.split()
        assert rig.last_context()[-1] == ("user", "hello\n[notes](file:///notes)")
        assert "few words" in rig.model.requests[-1]["messages"][0]["content"]
        assert (tmp_path / "runs").read_text().split().count("ok") == 1

    run(scenario, tmp_path)


@both_versions
def test_a_session_outlives_a_cancel_a_refusal_a_model_error_and_compaction(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        turn = asyncio.create_task(client.say(session, "use block never"))
        await client.until(lambda: "in_progress" in client.statuses())
        with pytest.raises(RpcError, match="busy"):
            await client.request(*client.requests.prompt(session, [text_block("meanwhile")]))
        await client.notify(*client.requests.cancel(session))
        assert await turn == "cancelled"
        assert client.statuses() == ["failed", "failed"]

        client.allow = False
        assert await client.say(session, "use refused") == "end_turn"
        assert client.statuses() == ["failed"]
        assert not {"never", "refused"} & set((tmp_path / "runs").read_text().split())

        if version == 1:
            with pytest.raises(RpcError, match="HTTP 500"):
                await client.say(session, "break")
        else:
            assert await client.say(session, "break") == "error"

        assert await client.say(session, "/compact") == "end_turn"
        assert "tools" not in rig.model.requests[-1]
        await client.load(session)
        assert client.texts()[0] == ("user", "use block never")
        await client.say(session, "next")
        (_, summary), last = rig.last_context()
        assert "re: Summarise" in summary
        assert last == ("user", "next")

    run(scenario, tmp_path)


@both_versions
def test_cleared_turns_are_replayed_and_stay_out_of_the_context(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        for text in ("before", "/clear", "after"):
            assert await client.say(session, text) == "end_turn"
        client = await rig.restart(session, version)
        assert client.prompts() == ["before", "/clear", "after"]
        await client.say(session, "next")
        assert rig.last_context() == [("user", "after"), ("assistant", "re: after"), ("user", "next")]

    run(scenario, tmp_path)


def test_bad_requests_and_a_second_owner_get_errors_and_change_nothing(tmp_path):
    async def scenario(rig):
        first, second = await asyncio.gather(rig.start(), rig.start(2))
        session = await first.new()
        for unknown in ("missing", f"../sessions/{session}", "", "a\0b", "x" * 5000):
            with pytest.raises(RpcError) as miss:
                await second.load(unknown)
            assert (miss.value.code, miss.value.data) == (-32002, {"sessionId": unknown})
        with pytest.raises(RpcError, match="another process"):
            await second.load(session)
        for request in (
            first.requests.prompt(session, []),
            first.requests.prompt(session, [{"type": "audio"}]),
            first.requests.set_setting(session, MODE, "unheard-of"),
            first.requests.new_session("relative"),
        ):
            with pytest.raises(RpcError) as invalid:
                await first.request(*request)
            assert invalid.value.code == -32602
        await first.request(*first.requests.set_setting(session, MODE, "teach"))
        assert await first.say(session, "still here") == "end_turn"

        first.process.stdin.close()
        assert await first.process.wait() == 0
        assert [found["sessionId"] for found in (await second.request("session/list", {}))["sessions"]] == [session]
        assert (await second.load(session))["configOptions"][0]["currentValue"] == "teach"
        assert second.texts() == [("user", "still here"), ("agent", "re: still here")]
        second.process.terminate()
        assert await second.process.wait() == 0
        assert await first.process.stderr.read() + await second.process.stderr.read() == b""

    run(scenario, tmp_path)


def test_an_idempotency_key_outlives_the_process(tmp_path):
    async def scenario(rig):
        client = await rig.start(2)
        session = await client.new()
        prompt = client.requests.prompt(session, [text_block("once")], "key-1")
        accepted = await client.request(*prompt)
        await rig.kill()
        client = await rig.start(2)
        await client.load(session, replay=False)
        assert await client.request(*prompt) == accepted
        await client.load(session)
        assert client.texts().count(("user", "once")) == 1

    run(scenario, tmp_path)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to limit another process's files")
def test_a_full_disk_fails_the_turn_and_leaves_the_session_whole(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        session = await client.new()
        await client.say(session, "before")
        (path,) = tmp_path.rglob("*.jsonl")
        unlimited = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
        room_for_a_prompt = 150 + len(str(tmp_path))
        resource.prlimit(
            client.process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + room_for_a_prompt, unlimited[1])
        )
        with pytest.raises(RpcError, match="could not be saved"):
            await client.say(session, "use unrecorded")
        assert not (tmp_path / "runs").exists()
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, unlimited)
        await client.say(session, "after")
        await client.load(session)
        assert [text for _, text in client.texts()] == ["before", "re: before", "use unrecorded", "after", "re: after"]
        assert not any("_meta" in update for update in client.raw)

    run(scenario, tmp_path)


@both_versions
def test_a_new_websocket_takes_the_session_from_one_that_is_stuck(tmp_path, version):
    async def scenario(rig):
        process = await rig.spawn(*AGENT, "--listen", "0")
        dialer = Dialer((await process.stderr.readline()).split()[-1].decode())
        assert dialer.url.startswith("ws://127.0.0.1:")
        asked = await rig.connect(await dialer.dial(10), version)
        session = await asked.new()
        await asked.say(session, "x" * 4_000_000)
        asked.allow = None
        turn = asyncio.create_task(asked.say(session, "use unanswered"))
        await asked.asked.wait()

        deaf = await rig.connect(await dialer.dial(10), version)
        stuck = asyncio.create_task(deaf.load(session))
        await deaf.until(lambda: deaf.raw)
        deaf.channel.socket.transport.pause_reading()
        assert await turn == "cancelled"

        client = await rig.connect(await dialer.dial(10), version)
        await client.load(session)
        assert [len(text) for _, text in client.texts()] == [4_000_000, 4_000_004, 14]
        assert client.statuses() == ["failed"]
        assert await client.say(session, "use ok") == "end_turn"
        assert (tmp_path / "runs").read_text() == "ok "
        stuck.cancel()
        process.terminate()
        assert await process.wait() == 0

    run(scenario, tmp_path)


def test_the_agent_exits_when_nobody_reads_its_stdout(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        await client.new()
        client.process._transport.get_pipe_transport(1).close()
        assert await client.process.wait() == 0

    run(scenario, tmp_path)


def test_starting_on_stdio_loads_no_heavy_library(tmp_path):
    async def scenario(rig):
        client = await rig.start(command=("-X", "importtime", *AGENT))
        client.listening.cancel()
        await client.closed.wait()
        _, imports = await client.process.communicate(b"")
        loaded = {line.split()[-1] for line in imports.decode().splitlines()}
        assert "asyncio" in loaded
        assert not loaded & {"aiohttp", "httpx", "pydantic", "acp", "websockets", "http.client"}

    run(scenario, tmp_path)


SUBCLASS = """
from acp_recovery.reference.agent.agent import Agent
from acp_recovery.reference.agent.command import main
from acp_recovery.reference.agent.session import Session
from acp_recovery.reference.recovery import Replay

class Unforgiving(Replay):
    def lose(self, loss):
        raise ValueError("a bad entry")

class UnforgivingSession(Session):
    replay_class = Unforgiving

class UnforgivingAgent(Agent):
    session_class = UnforgivingSession

main(agent_class=UnforgivingAgent)
"""


def test_a_damaged_entry_is_reported_where_a_subclass_that_throws_fails_the_load(tmp_path):
    async def scenario(rig):
        client, unforgiving = await asyncio.gather(rig.start(), rig.start(command=("-c", SUBCLASS)))
        session = await client.new()
        await client.say(session, "hello")
        (path,) = tmp_path.rglob("*.jsonl")
        path.write_bytes(path.read_bytes().replace(b'"re: hello"', b"null"))
        await client.load(session)
        assert client.texts() == [("user", "hello")]
        assert [update["_meta"]["acpRecovery"]["lostEntries"] for update in client.raw if "_meta" in update] == [1]
        await client.request("session/close", {"sessionId": session})
        with pytest.raises(RpcError, match="a bad entry"):
            await unforgiving.load(session)

    run(scenario, tmp_path)


def test_a_line_that_is_no_request_gets_the_error_of_json_rpc(tmp_path):
    async def scenario(rig):
        process = await rig.spawn(*AGENT)
        process.stdin.write(b'{"jsonrpc": \n{"jsonrpc": "2.0", "method": 7}\n')
        answers = [json.loads(await process.stdout.readline()) for _ in range(2)]
        assert [(answer["id"], answer["error"]["code"]) for answer in answers] == [(None, -32700), (None, -32600)]

    run(scenario, tmp_path)


def test_closing_an_unknown_session_succeeds_and_a_replay_that_a_close_cuts_is_not_complete(tmp_path):
    async def scenario(rig):
        client = await rig.start(version=2)
        assert await client.request("session/close", {"sessionId": "unknown"}) == {}
        session = await client.new()
        for _ in range(8):
            await client.say(session, "word " * 100_000)
        loading = asyncio.create_task(client.load(session))
        client.raw.clear()
        await client.until(lambda: client.raw)
        await client.request("session/close", {"sessionId": session})
        with pytest.raises(RpcError, match="during its replay"):
            await loading
        assert "replay_complete" not in [update["sessionUpdate"] for update in client.raw]

    run(scenario, tmp_path)
