import asyncio

from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.schema import schema_for
from acp_recovery.reference.recovery.context import NO_RESULT
from reference.agent_rig import both_versions, calling, run


@both_versions
def test_a_subagent_has_its_own_context_and_is_not_run_again_after_a_kill(tmp_path, version):
    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        rig.model.replies = [calling("task", {"prompt": "use inner"})]
        assert await client.say(session, "first") == "end_turn"
        assert (client.statuses(), client.asked.is_set()) == (["completed", "completed"], True)
        main, inner, *_ = rig.model.requests
        assert [tool["function"]["name"] for tool in main["tools"]] == ["echo", "task", "plan"]
        assert [tool["function"]["name"] for tool in inner["tools"]] == ["echo"]
        assert inner["messages"][1:] == [{"role": "user", "content": "use inner"}]

        rig.model.replies = [calling("task", {"prompt": "use block"})]
        turn = asyncio.create_task(client.say(session, "second"))
        await client.until(lambda: client.statuses() == ["in_progress", "in_progress"])
        turn.cancel()
        client = await rig.restart(session, version)
        assert client.statuses() == ["completed", "completed", "failed", "failed"]
        assert client.prompts() == ["first", "second"]
        asked = len(rig.model.requests)
        await client.say(session, "third")
        assert len(rig.model.requests) == asked + 1
        assert [text for role, text in rig.last_context() if role == "tool"] == ["re: echoed inner", NO_RESULT]

    run(scenario, tmp_path)


def test_a_subagent_that_fails_is_a_failed_call(tmp_path):
    async def scenario(rig):
        client = await rig.start()
        rig.model.replies = [calling("task", {"prompt": "break"})]
        assert await client.say(await client.new(), "go") == "end_turn"
        assert client.statuses() == ["failed"]
        assert "HTTP 500" in rig.last_context()[-1][1]

    run(scenario, tmp_path)


@both_versions
def test_each_plan_is_shown_and_the_latest_is_replayed(tmp_path, version):
    def statuses_in_plans(client):
        plans = [update for update in client.raw if update["sessionUpdate"].startswith("plan")]
        assert [schema_for(version).update_problem(plan) for plan in plans] == [None] * len(plans)
        return [(plan.get("entries") or dig(plan, "plan", "entries"))[0]["status"] for plan in plans]

    async def scenario(rig):
        client = await rig.start(version)
        session = await client.new()
        for status in ("pending", "completed", "unheard-of"):
            rig.model.replies.append(calling("plan", {"items": [{"content": "Test", "status": status}]}))
        await client.say(session, "go")
        assert statuses_in_plans(client) == ["pending", "completed"]
        assert client.statuses() == ["completed", "completed", "failed"]
        assert statuses_in_plans(await rig.restart(session, version)) == ["completed"]

    run(scenario, tmp_path)
