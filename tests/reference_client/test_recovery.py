import asyncio
from contextlib import closing

import pytest

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.client import (
    AgentUnavailable,
    AuthenticationRequired,
    Debt,
    HistoryUnavailable,
    Message,
    Policy,
    PromptFailed,
    Session,
)
from reference_client.chat import Chat
from reference_client.fake_agent import die, hang

EARLIER = '"user": one\n"agent": <answer 1>\n'
only_v1 = pytest.mark.parametrize("chat", [1], indirect=True)
only_v2 = pytest.mark.parametrize("chat", [2], indirect=True)


@pytest.fixture(params=[1, 2])
def chat(request):
    """A conversation of one turn, in session s1, and a client that has just started."""
    with closing(Chat(request.param)) as chat:
        chat.say("one")
        chat.restart()
        yield chat


def assert_restored(chat):
    assert chat.say("two").session_id == "s1"
    assert chat.prompt == '"user": two'
    assert chat.client.misses == []


def assert_seeded_once(chat):
    reply = chat.say("two")
    assert reply.session_id != "s1"
    assert EARLIER in chat.prompt
    assert chat.prompt.endswith(']\n"user": two')
    assert chat.say("three").seeded == 0
    assert "\n".join(text for _, text in chat.agent.sessions[reply.session_id]).count(EARLIER) == 1


def test_a_restored_session_is_owed_nothing_and_its_replay_is_not_shown(chat):
    assert_restored(chat)
    assert "".join(chat.client.shown) == "<answer 2>"


def test_no_stored_id_is_a_miss(chat):
    chat.store._db.execute("DELETE FROM sessions")
    assert_seeded_once(chat)


@only_v1
def test_nothing_unadvertised_is_tried(chat):
    chat.agent.load = False
    assert_seeded_once(chat)
    assert not {"session/load", "session/resume"} & set(chat.agent.methods)


@only_v1
def test_resume_serves_where_there_is_no_load(chat):
    chat.agent.load, chat.agent.resume = False, True
    assert_restored(chat)
    assert "session/load" not in chat.agent.methods


@pytest.mark.parametrize("step", ["load", "replayed"])
@pytest.mark.parametrize(("fault", "tries"), [(-32002, 1), (-32602, 1), (-32603, 3), (die, 3)])
def test_a_failing_load_is_a_miss_after_bounded_tries(chat, step, fault, tries):
    chat.agent.fail(step, *[fault] * 10)
    assert_seeded_once(chat)
    assert len(chat.agent.faults[step]) == 10 - tries
    assert len(chat.client.misses) == 1
    assert "".join(chat.client.shown) == "<answer 2><answer 3>"


def test_a_stalled_load_is_a_miss(chat):
    chat.restart(setup_silence=0.15)
    chat.agent.fail("load", hang)
    assert_seeded_once(chat)
    assert "silent" in chat.client.misses[0]


@only_v1
def test_a_load_that_succeeds_with_nothing_is_a_miss(chat):
    chat.agent.sessions["s1"].clear()
    assert_seeded_once(chat)


def test_a_respawn_in_mid_run_reads_the_history_again(chat):
    chat.say("between")
    chat.wipe()
    assert_seeded_once(chat)
    assert '"user": between\n"agent": <answer 2>\n' in chat.agent.prompts[-2][1]


def test_the_backlog_stays_out_and_an_answer_given_meanwhile_stays_in(chat):
    queued = [Message("user", text) for text in ("first", "second", "third")]
    chat.run(chat.store.append(*queued))
    chat.run(chat.client.turn(queued[0]))
    chat.wipe()
    chat.run(chat.client.turn(queued[1]))
    assert '"user": first\n"agent": <answer 2>\n' in chat.prompt
    assert chat.prompt.count("second") == 1
    assert "third" not in chat.prompt


def test_the_context_opens_a_new_session_only(chat):
    chat.restart(context="Be brief.")
    assert_restored(chat)
    chat.wipe()
    chat.say("three")
    assert chat.prompt.startswith("Be brief.\n\n[Conversation History]")


@pytest.mark.parametrize("step", ["received", "stored"])
@pytest.mark.parametrize("fault", [die, -32603])
def test_a_seed_of_unknown_fate_is_neither_lost_nor_doubled_nor_resent(chat, step, fault):
    chat.wipe()
    chat.agent.fail(step, fault)
    with pytest.raises(PromptFailed) as failure:
        chat.say("doomed")
    assert failure.value.may_have_run
    assert len(chat.agent.prompts) == 2
    chat.restart()
    assert_seeded_once(chat)
    (doubted, _), (seeded, seed) = chat.agent.prompts[1:3]
    assert doubted != seeded
    assert seed.index("doomed") < seed.rindex("[New Message")


def test_the_doubt_is_durable_before_the_seed_arrives(chat):
    async def look(wire):
        seen.append(await chat.store.load())

    seen = []
    chat.wipe()
    chat.agent.fail("received", look)
    session = chat.say("two").session_id
    assert [*seen, chat.stored] == [Session(session, Debt.IN_DOUBT), Session(session, Debt.PAID)]


def test_a_refused_seed_is_sent_again(chat):
    async def refuse(wire):
        wire.agent.sessions[wire.session].clear()
        return "refusal"

    chat.wipe()
    chat.agent.fail("stored", refuse)
    assert chat.say("rude").stop_reason == "refusal"
    assert_seeded_once(chat)


def test_every_page_is_read_and_the_newest_kept(chat):
    chat.run(chat.store.append(*(Message("user", f"note {n}.") for n in range(1200))))
    chat.wipe()
    chat.restart(budget=1000)
    reply = chat.say("two")
    assert reply.seeded + reply.cut == 1202
    assert f"left out for size: {reply.cut}]" in chat.prompt
    assert "note 1199." in chat.prompt
    assert "note 1100." not in chat.prompt


@pytest.mark.parametrize("stalls", [False, True])
def test_a_failed_history_fetch_is_told_and_the_debt_stays(chat, stalls):
    async def broken():
        yield [Message("user", "one")]
        if stalls:
            await asyncio.Event().wait()
        raise OSError("offline")

    chat.wipe()
    chat.restart(setup_silence=0.15 if stalls else 30)
    chat.store.pages = broken
    with pytest.raises(HistoryUnavailable) as failure:
        chat.say("early")
    assert not failure.value.may_have_run
    assert (len(chat.agent.prompts), chat.stored.debt) == (1, Debt.OWED)
    del chat.store.pages
    chat.restart()
    assert_seeded_once(chat)


@only_v1
def test_a_slow_but_steady_load_is_awaited(chat):
    async def trickle(wire):
        for _ in range(30):
            await wire.say("old")
            await asyncio.sleep(0.02)

    chat.restart(setup_silence=0.4)
    chat.agent.fail("load", trickle)
    assert_restored(chat)


@pytest.mark.parametrize("fault", [-32603, die])
def test_a_passing_fault_keeps_the_session(chat, fault):
    chat.agent.fail("load", fault)
    assert_restored(chat)


def test_retries_back_off():
    assert list(Policy(attempts=4, backoff=1).pauses()) == [0, 1, 2, 4]


@pytest.mark.parametrize("step", ["initialize", "load", "received"])
def test_an_authentication_error_is_raised_and_the_id_kept(chat, step):
    chat.agent.fail(step, -32000)
    with pytest.raises(AuthenticationRequired):
        chat.say("early")
    assert_restored(chat)


def test_an_agent_that_never_starts_fails_the_turn_and_keeps_the_id(chat):
    chat.agent.fail("initialize", die, die, die)
    with pytest.raises(AgentUnavailable, match="initialize"):
        chat.say("early")
    assert_restored(chat)


def test_death_while_idle_costs_no_turn(chat):
    chat.say("between")
    # The client has not seen the end yet, and learns of it from its write.
    chat.agent.wires[-1].channel.other.ended = True
    assert_restored(chat)
    assert len(chat.agent.prompts) == 3


@pytest.mark.parametrize("fault", [die, hang])
def test_a_later_prompt_that_may_have_run_is_not_resent(chat, fault):
    chat.restart(turn_silence=0.15)
    chat.agent.fail("stored", fault)
    with pytest.raises(PromptFailed):
        chat.say("doomed")
    chat.restart()
    assert_restored(chat)
    assert sum("doomed" in text for _, text in chat.agent.prompts) == 1


def test_history_just_after_the_response_is_not_live(chat):
    async def replay_late(wire):
        async def later():
            await asyncio.sleep(0.01)
            await wire.say("stale")

        wire.late = asyncio.create_task(later())

    async def after_it(wire):
        await wire.late

    chat.restart(late_replay=0.2)
    chat.agent.fail("replayed", replay_late)
    chat.agent.fail("stored", after_it)
    assert chat.say("two").text == "".join(chat.client.shown) == "<answer 2>"


@only_v2
@pytest.mark.parametrize("state", ["running", "unknown", "_thinking"])
def test_a_turn_that_outlived_its_connection_is_not_taken_for_the_next(chat, state):
    async def still_running(wire):
        async def finish():
            await asyncio.sleep(0.02)
            await wire.say("stale")
            await wire.state("idle", stopReason="end_turn")

        await wire.state(state)
        wire.late = asyncio.create_task(finish())

    async def after_it(wire):
        await wire.late

    chat.agent.fail("replayed", still_running)
    chat.agent.fail("stored", after_it)
    assert chat.say("two").text == "<answer 2>"


@only_v1
def test_a_burst_arrives_whole_and_in_order(chat):
    async def burst(wire):
        for n in range(5000):
            await wire.say(f"{n} ")

    chat.agent.fail("stored", burst)
    assert chat.say("two").text == "".join(f"{n} " for n in range(5000)) + "<answer 2>"


@only_v1
def test_an_answer_of_20_mib_arrives_whole_and_leaves_room_in_a_seed(chat):
    chat.agent.fail("stored", lambda wire: wire.say("x" * (20 << 20)))
    assert chat.say("much").text.count("x") == 20 << 20
    chat.wipe()
    assert_seeded_once(chat)


@only_v1
@pytest.mark.parametrize("hooked", [False, True])
def test_permission_is_refused_unless_the_hook_allows_and_other_requests_are_unknown(chat, hooked):
    async def ask(wire):
        options = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        answers.append((await wire.request("session/request_permission", {"options": options}))["outcome"]["optionId"])
        try:
            await wire.request("fs/read_text_file", {})
        except RpcError as error:
            answers.append(error.code)

    async def slow_yes(request):
        await asyncio.sleep(0.3)
        return True

    answers = []
    if hooked:
        chat.restart(turn_silence=0.2)
        chat.client.permit = slow_yes
    chat.agent.fail("stored", ask)
    chat.say("two")
    assert answers == ["allow_once" if hooked else "reject_once", -32601]


def test_a_turn_can_be_cancelled(chat):
    async def until_cancelled(wire):
        await chat.client.cancel()
        await wire.cancelled.wait()
        return "cancelled"

    chat.agent.fail("stored", until_cancelled)
    assert chat.say("long").stop_reason == "cancelled"
    assert_restored(chat)


def test_an_error_in_a_hook_reaches_the_caller(chat):
    chat.client.on_update = lambda update: 1 / 0
    with pytest.raises(ZeroDivisionError):
        chat.say("two")


@pytest.mark.parametrize("ending", [die, hang])
def test_a_failed_turn_ends_its_open_tool_calls(chat, ending):
    async def call_tools(wire):
        for call_id, status in (("done", "completed"), ("open", "in_progress")):
            await wire.update("tool_call_update", toolCallId=call_id, title="Run", status=status)
        await ending(wire)

    chat.restart(turn_silence=0.2)
    chat.agent.fail("stored", call_tools)
    with pytest.raises(PromptFailed):
        chat.say("two")
    assert chat.client.calls == {"done": "completed", "open": "failed"}
