"""Histories over HTTP, where a response can overtake the updates that were sent ahead of it."""

import pytest
from msgspec.structs import replace

from acp_recovery.history import events as ev
from acp_recovery.protocol.streams import barrier
from rules.builder import AgentHistory, answer, breaks, call, error, holds, not_exercised, result, without

OWN, CONNECTION = "session main", "connection"


class OverHttp(AgentHistory):
    """What is received comes on the `stream` that was last chosen with `on`."""

    stream = OWN

    def on(self, stream):
        self.stream = stream
        return self

    def add(self, *events):
        return super().add(*(replace(e, stream=self.stream) if isinstance(e, ev.Received) else e for e in events))

    def overtaken_load(self, *replay, barrier_on=OWN):
        """The response comes first, on the connection's stream."""
        self.restore().on(CONNECTION).respond({})
        self.request(barrier("main")).on(OWN).show(*replay)
        return (self.on(barrier_on).respond(error=error(-32601)) if barrier_on else self).on(OWN)


def two_turns(**header):
    history = OverHttp(transport="http", **header).turn().turn(tool="ok").restart()
    return history, list(history.stored["main"])


def assert_order_unjudged(history):
    not_exercised(history, "replay-before-response")
    [excuse] = history.judged().excuses
    assert (excuse.rule, "two streams" in excuse.reason) == ("replay-before-response", True)


@pytest.mark.parametrize("barrier_on", [OWN, CONNECTION, None])
def test_a_replay_that_the_response_overtook_is_judged_whole_and_its_order_is_not(barrier_on):
    history, stored = two_turns(scenario="restart-clean")
    history.overtaken_load(*stored, barrier_on=barrier_on).turn()
    holds(history, "replay-whole")
    assert_order_unjudged(history)


def test_a_replay_that_happened_to_come_first_proves_no_order():
    history, stored = two_turns()
    history.restore().show(*stored).on(CONNECTION).respond({})
    assert_order_unjudged(history.request(barrier("main")).on(OWN).respond(error=error(-32601)).turn())


@pytest.mark.parametrize("stream", [OWN, CONNECTION])
def test_on_one_stream_the_order_is_judged(stream):
    history, stored = two_turns()
    holds(history.on(stream).load().on(OWN).turn(), "replay-before-response")
    history, stored = two_turns()
    breaks(history.restore().on(stream).respond({}).show(*stored).on(OWN).turn(), "replay-before-response.late")


def test_history_behind_the_barrier_is_late():
    history, stored = two_turns()
    breaks(history.overtaken_load(*stored[:2]).show(*stored[2:]).turn(), "replay-before-response.late")


def test_with_no_barrier_history_in_the_next_turn_may_only_have_been_slow():
    history, stored = two_turns()
    history.overtaken_load(barrier_on=None).prompt().show(*stored).ask_model().reply().end()
    holds(history, "replay-whole")
    assert_order_unjudged(history)


@pytest.mark.parametrize("barrier_on", [OWN, None])
def test_what_never_comes_is_missed(barrier_on):
    history, stored = two_turns()
    breaks(history.overtaken_load(*without(stored, answer(1)), barrier_on=barrier_on).turn(), "replay-whole.missing")
    history, stored = two_turns()
    breaks(history.overtaken_load(*without(stored, result(2)), barrier_on=barrier_on).turn(), "nothing-pending")


def test_a_replay_with_no_known_end_is_not_judged():
    history, stored = two_turns()
    not_exercised(history.overtaken_load(stored[0], barrier_on=None), "replay-whole")
    assert "nothing marked the end" in history.judged().excuses[0].reason
    holds(history.restart().load().turn(), "replay-whole")


def test_in_v2_the_order_within_the_stream_is_still_judged():
    history, stored = two_turns(protocol=2)
    complete, idle = history.updates.replay_complete(), history.updates.state("idle")
    assert_order_unjudged(history.overtaken_load(*stored, *complete, *idle).turn())
    history, stored = two_turns(protocol=2)
    breaks(history.overtaken_load(*complete, *stored, *idle).turn(), "replay-before-response.after-complete")


def turn_with_a_gap(ending):
    """After a load, the stream is cut and the tool's call and the answer are lost. The result still comes."""
    history, _ = two_turns()
    history.load().prompt(tools=1).ask_model().add(ev.Fault(kind="http-cut-session-stream"))
    return history.reply(call(3), live=[]).run_tool(call(3)).ask_model().reply(live=[]).end(ending).restart()


def test_what_a_dead_socket_took_is_no_fault_and_the_turn_is_still_owed():
    holds(turn_with_a_gap("end_turn").load().turn(), "no-orphan-update")
    history = turn_with_a_gap("end_turn")
    breaks(history.load(without(history.stored["main"], answer(3, 1))).turn(), "replay-whole.missing")
    history = turn_with_a_gap("cancelled")
    holds(history.load(without(history.stored["main"], answer(3, 1))).turn(), "replay-whole")


@pytest.mark.parametrize(("status", "held"), [(200, True), (404, True), (409, False), (500, False), (0, False)])
def test_a_broken_stream_is_given_again_or_its_connection_is_gone(status, held):
    history = two_turns()[0].load().turn().add(ev.StreamReopened(stream=OWN, status=status, seconds=60))
    holds(history, "stream-reopens") if held else breaks(history, f"stream-reopens.status{status}")


def test_an_old_connection_is_refused_or_served():
    def tried(**fields):
        return two_turns()[0].add(ev.OldConnectionTried(**fields)).load().turn()

    holds(tried(status=404), "old-connection-refused")
    holds(tried(status=200, served=True), "old-connection-refused")
    breaks(tried(status=200), "old-connection-refused.accepted")
    breaks(tried(status=400), "old-connection-refused.status400", warning=True)


@pytest.mark.parametrize("second_id", ["first", "second"])
def test_a_prompt_that_is_posted_again_in_its_turn_gets_the_same_id(second_id):
    history = OverHttp(transport="http", protocol=2).prompt().respond({"messageId": "first"}).ask_model()
    history.add(ev.Fault(kind="http-lose-202")).prompt(again=True).respond({"messageId": second_id})
    history.reply().show(*history.updates.state("running"), *history.updates.state("idle", stopReason="end_turn"))
    history.restart().resume().turn()
    holds(history, "context-whole") if second_id == "first" else breaks(history, "prompt-idempotent.id")
