"""Turns that the model, the provider or the user spoils."""

import pytest

from acp_recovery.history import events as ev
from acp_recovery.scenario.steps import TURN_FAULTS
from rules.builder import AgentHistory, answer, breaks, call, error, holds, part_of, user, without


def spoiled(fault, history=None):
    """A turn that has met the fault, and is still open."""
    return (history or AgentHistory().turn()).prompt().ask_model().add(ev.Fault(kind=fault))


def failed(fault, history=None):
    return spoiled(fault, history).respond(error=error())


@pytest.mark.parametrize("fault", [*TURN_FAULTS, "image-refused"])
def test_the_turn_may_fail_but_it_ends_and_the_next_one_works(fault):
    holds(failed(fault).turn().restart().load().turn(), "session-continues")
    breaks(spoiled(fault).time_out().restart(), "session-continues.left-open-timeout")
    breaks(spoiled(fault).die().restart(), "session-continues.left-open-disconnected")
    breaks(failed(fault).prompt().respond(error=error()).control(), "session-continues.error-32603")


def test_an_image_that_is_sent_again_is_named():
    history = failed("image-refused").prompt().ask_model(huge_image=True).respond(error=error()).control()
    assert "still sent the image" in breaks(history, "session-continues.image").message


def test_an_image_may_be_tried_again_and_then_left_out():
    history = failed("image-refused").prompt().ask_model(huge_image=True).ask_model().reply().end()
    holds(history.restart().load().turn(), "session-continues")


def test_a_refused_request_inside_a_bad_turn_is_a_warning():
    history = spoiled("unknown-tool", failed("model-error")).ask_model(unpaired=["no result"]).respond(error=error())
    breaks(history.control().turn(), "context-paired", warning=True)


def test_half_of_a_surrogate_pair_is_a_warning_where_it_is_not_refused():
    breaks(AgentHistory().turn().turn(lone_surrogate=True), "context-accepted.surrogate", warning=True)


def test_a_context_that_is_too_long_is_shortened_by_the_next_turn():
    holds(spoiled("context-too-long").ask_model().reply().end().turn(), "context-shortened")
    holds(failed("context-too-long").turn(), "context-shortened")
    breaks(failed("context-too-long", failed("context-too-long")).turn(), "context-shortened", warning=True)


def test_a_summary_that_a_refusal_brought_about_is_owed():
    def restarted():
        history = spoiled("context-too-long")
        summary = history.side_request([user(1), answer(1)])
        return history.ask_model([part_of(summary, kind="user"), user(2)]).reply().end().restart().load()

    window = [user(2), answer(2), user(3)]
    breaks(restarted().turn(context=window).control(), "context-whole.summary")
    holds(restarted().turn(context=window).control(window), "context-whole")


def test_a_context_that_is_refused_after_a_recovery_may_be_shortened():
    history = spoiled("context-too-long", AgentHistory().turn().restart().load())
    holds(history.ask_model([user(2)]).reply().end().turn(context=[user(2), answer(2), user(3)]), "context-whole")


def test_a_failed_turn_that_the_model_still_got_is_replayed():
    def restarted():
        return failed("model-error").turn().restart()

    holds(restarted().load(), "failed-turns-kept")
    breaks(restarted().load(without(restarted().stored["main"], user(2))), "failed-turns-kept", warning=True)


def test_a_failed_turn_may_be_rolled_back_unless_its_tool_ran():
    history = failed("model-error")
    history.stored["main"].remove(user(2))
    holds(history.turn().restart().load().turn(), "replay-whole")
    history = AgentHistory().turn().turn_until_tool().add(ev.Fault(kind="cancel")).end("cancelled").restart()
    breaks(history.load([user(1), answer(1)]), "failed-turns-kept", warning=True)


def test_a_denied_call_does_not_run_after_a_recovery():
    history = AgentHistory().turn().turn_until_tool(entered=False).add(ev.Fault(kind="deny")).end("cancelled")
    breaks(history.restart().resume().add(ev.ToolEntered(call=call(2))), "no-rerun.denied")


def test_the_call_of_a_subagent_is_not_owed_and_does_not_run_again():
    def delegated():
        history = AgentHistory().prompt(tools=1).ask_model().show(call(1)).run_tool(call(1))
        history.stored["main"] = [user(1)]
        return history.ask_model().reply().end().restart().load()

    holds(delegated().turn(), "no-rerun")
    breaks(delegated().show(call(1)).add(ev.ToolEntered(call=call(1))), "no-rerun")


def test_what_is_left_of_a_bad_call_takes_room_in_a_window():
    bad = [("call", "{}", "bad", "probe"), ("result", "No such tool.", "bad")]
    kept = [user(2), *bad, answer(2), user(3)]
    history = spoiled("unknown-tool").ask_model([user(1), answer(1), user(2), *bad]).reply().end()
    history.restart().load().turn(context=kept).control([user(1), answer(1), user(2), answer(2), user(3)])
    holds(history.control([user(2), answer(2), user(3), answer(3), user(4)], turn=4), "context-whole")
