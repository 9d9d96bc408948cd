"""Forking, deleting and listing sessions."""

import asyncio

import pytest

from acp_recovery.protocol.jsonrpc import RpcError, dig
from reference.agent_rig import both_versions, run


async def fork(client, session):
    _, place = client.requests.new_session(client.cwd, client.servers)
    return (await client.request("session/fork", {"sessionId": session, **place}))["sessionId"]


async def listed(client, **params):
    return {found["sessionId"] for found in (await client.request("session/list", params))["sessions"]}


@both_versions
def test_a_fork_has_the_history_until_then_and_outlives_its_parent(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        claims = (
            dig(client.hello, "agentCapabilities", "sessionCapabilities") or client.hello["capabilities"]["session"]
        )
        assert {"fork", "delete"} <= claims.keys()
        parent = await client.new()
        await client.say(parent, "shared")
        used, unused = await fork(client, parent), await fork(client, parent)
        await client.say(parent, "parent only")
        await client.say(used, "use ok")
        assert rig.last_context()[:3] == [("user", "shared"), ("assistant", "re: shared"), ("user", "use ok")]
        await client.load(unused)
        assert client.prompts() == ["shared"]

        for _ in range(2):
            assert await client.request("session/delete", {"sessionId": parent}) == {}
        client = await rig.restart(unused, version)
        assert client.prompts() == ["shared"]
        assert await listed(client) == {used, unused}
        await client.load(await fork(client, used))
        assert client.prompts() == ["shared", "use ok"]
        for request in (client.load, lambda session: fork(client, session)):
            with pytest.raises(RpcError) as miss:
                await request(parent)
            assert miss.value.code == -32002

    run(scenario, tmp_path)


def test_a_delete_ends_the_turn_and_is_refused_to_another_process(tmp_path):
    async def scenario(rig):
        client, other = await asyncio.gather(rig.start(), rig.start())
        session = await client.new()
        turn = asyncio.create_task(client.say(session, "use block"))
        await client.until(lambda: client.statuses() == ["in_progress"])
        with pytest.raises(RpcError, match="another process"):
            await other.request("session/delete", {"sessionId": session})
        await client.request("session/delete", {"sessionId": session})
        assert (await turn, client.statuses()) == ("cancelled", ["failed"])
        assert not list(tmp_path.rglob("*.jsonl"))

    run(scenario, tmp_path)


def test_a_session_is_listed_without_its_header_and_an_emptied_one_is_a_miss(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        headless, emptied = await client.new(), await client.new()
        await client.say(emptied, "hello")
        with pytest.raises(RpcError, match="HTTP 500"):
            await client.say(headless, "break")
        await rig.kill()
        paths = {path.stem: path for path in tmp_path.rglob("*.jsonl")}
        paths[headless].write_bytes(paths[headless].read_bytes().partition(b"\n")[2])
        paths[emptied].write_bytes(b"")

        client = await rig.restart(headless)
        assert client.prompts() == ["break"]
        assert await listed(client) == await listed(client, cwd=f"{tmp_path}/") == {headless}
        assert await listed(client, cwd="/elsewhere") == set()
        with pytest.raises(RpcError) as miss:
            await client.load(emptied)
        assert miss.value.code == -32002

    run(scenario, tmp_path)
