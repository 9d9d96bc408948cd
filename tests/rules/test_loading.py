import pytest

from acp_recovery.history import events as ev
from rules.builder import (
    AgentHistory,
    answer,
    breaks,
    call,
    chunk,
    error,
    excused,
    holds,
    not_exercised,
    result,
    two_turns,
    user,
    without,
)


def test_a_load_that_answers_with_success_holds():
    holds(two_turns().load(), "load-succeeds")


@pytest.mark.parametrize(
    ("ending", "cause", "words"),
    [
        (lambda history: history.respond(error=error(details="bad line")), "load-succeeds.error-32603", "bad line"),
        (AgentHistory.time_out, "load-succeeds.timeout", "not answered in time"),
        (AgentHistory.die, "load-succeeds.disconnected", "the connection ended"),
    ],
)
def test_a_load_that_fails_is_the_only_finding(ending, cause, words):
    history = ending(two_turns().restore())
    assert words in breaks(history, cause).message
    not_exercised(history, "replay-whole")


def test_a_second_load_may_be_refused_but_not_ignored():
    holds(two_turns().load().restore().respond(error=error()).turn(), "load-succeeds")
    breaks(two_turns().load().restore().time_out(), "load-succeeds.timeout")


def test_a_second_owner_may_be_refused_if_the_first_goes_on():
    def refused():
        history = AgentHistory().turn().start().restore().respond(error=error())
        history.connection = 1
        return history

    holds(refused().turn(), "session-continues")
    breaks(refused().prompt().respond(error=error()), "session-continues.error-32603")


def test_a_load_that_the_suite_interrupts_is_not_judged():
    not_exercised(two_turns().restore().show(user(1)).restart(), "load-succeeds")


def test_a_slow_reader_is_no_excuse_for_ending_the_connection():
    breaks(two_turns().restore().add(ev.Fault(kind="slow-reader")).die(), "load-succeeds.disconnected")


def test_a_refusal_is_excused_if_asking_again_succeeds():
    holds(AgentHistory().turn().reconnect().restore().respond(error=error()).load(), "load-succeeds")


def test_a_store_that_was_cut_back_into_its_first_turn_may_be_a_miss():
    def after(kind, *lost):
        return AgentHistory().turn().turn().damage(*lost, kind=kind).restore()

    everything = (answer(1), user(2), answer(2))
    excused(after("cut", *everything).respond(error=error()), "load-succeeds", "no finished turn")
    breaks(after("cut", *everything).time_out(), "load-succeeds.timeout")
    breaks(after("cut", answer(2)).respond(error=error()), "load-succeeds.error-32603")
    breaks(after("damage", *everything).respond(error=error()), "load-succeeds.error-32603")


@pytest.mark.parametrize("protocol", [1, 2])
def test_history_before_the_response_holds(protocol):
    holds(two_turns(protocol=protocol).load().turn(), "replay-before-response")


def test_history_after_the_response_is_late_and_not_also_lost():
    history = two_turns()
    breaks(history.load([]).show(*history.stored["main"]), "replay-before-response.late")


def test_a_tool_call_after_the_response_is_late_too():
    history = two_turns()
    history.load(without(history.stored["main"], call(2), result(2))).show(call(2), result(2))
    breaks(history, "replay-before-response.late", "replay-ordered.call")


def test_an_empty_replay_shows_no_order():
    not_exercised(AgentHistory().open().restart().load(), "replay-before-response")


def test_a_turn_that_the_same_process_still_runs_is_not_history():
    holds(AgentHistory().turn().prompt().ask_model().reconnect().load().reply(), "replay-before-response")


COMPLETE, IDLE = {"sessionUpdate": "replay_complete"}, {"sessionUpdate": "state_update", "state": "idle"}


@pytest.mark.parametrize(
    ("sent", "kind"),
    [
        ([user(1), answer(1), IDLE], "not-once"),
        ([user(1), answer(1), COMPLETE, COMPLETE, IDLE], "not-once"),
        ([user(1), COMPLETE, answer(1), IDLE], "after-complete"),
        ([user(1), answer(1), IDLE, COMPLETE], "no-state"),
    ],
)
def test_v2_has_a_closing_order(sent, kind):
    breaks(
        AgentHistory(protocol=2).turn().restart().restore().show(*sent).respond({}), f"replay-before-response.{kind}"
    )


def test_a_running_turn_may_go_on_after_replay_complete():
    history = AgentHistory(protocol=2).turn().prompt().ask_model().reconnect()
    holds(history.restore().show(user(1), answer(1), COMPLETE, answer(2), IDLE).respond({}), "replay-before-response")


def test_a_resume_sends_no_history():
    holds(two_turns().resume(chunk("agent", "Welcome back.")), "resume-silent")
    breaks(two_turns().resume(answer(1)), "resume-silent")
    breaks(two_turns().resume(call(2)), "resume-silent")
    breaks(two_turns().resume().show(answer(1)), "resume-silent")


def test_a_resume_may_show_a_side_reply_and_the_turn_that_is_still_running():
    history = AgentHistory().turn().turn_until_tool().reconnect()
    holds(history.resume(history.side_request(), answer(2), call(2)), "resume-silent")


def test_only_a_successful_resume_of_a_conversation_is_looked_at():
    not_exercised(two_turns().load(), "resume-silent")
    not_exercised(two_turns().restore(replay=False).respond(error=error()), "resume-silent")
    not_exercised(AgentHistory().open().restart().resume(), "resume-silent")


def unknown(**header):
    return two_turns(**header).restore("unknown")


NOT_FOUND = error(-32002, "Not found", sessionId="unknown")


def test_an_unknown_id_gets_an_error_and_the_connection_goes_on():
    history = unknown().respond(error=NOT_FOUND).load()
    holds(history, "miss-is-error")
    holds(history, "miss-code")


def test_an_unknown_id_must_not_succeed_or_hang():
    breaks(unknown().respond({}), "miss-is-error.success")
    breaks(unknown().time_out(), "miss-is-error.timeout")


def test_silence_after_a_miss_is_one_finding():
    breaks(unknown().respond(error=NOT_FOUND).restore().time_out(), "miss-is-error.silent")


def test_a_failed_load_after_a_miss_is_the_loads_own_finding():
    breaks(unknown().respond(error=NOT_FOUND).restore().respond(error=error()), "load-succeeds.error-32603")
    history = unknown().respond(error=NOT_FOUND).open("other").restore().time_out()
    breaks(history, "load-succeeds.timeout")


def test_a_miss_that_nothing_follows_shows_nothing_about_the_connection():
    not_exercised(unknown().respond(error=NOT_FOUND), "miss-is-error")


def test_a_session_with_no_finished_turn_may_load_empty_or_be_a_miss():
    def empty():
        return AgentHistory().open().restart()

    holds(empty().load(), "miss-is-error")
    not_exercised(empty().load(), "load-succeeds")
    holds(empty().restore().respond(error=error()).open("other"), "miss-is-error")
    breaks(empty().restore().time_out(), "miss-is-error.timeout")


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize(("sent", "kind"), [(error(-32602), "error-32602"), (error(-32002), "no-id")])
def test_another_error_for_a_miss_is_a_warning_in_v1_and_a_must_in_v2(protocol, sent, kind):
    finding = breaks(unknown(protocol=protocol).respond(error=sent), f"miss-code.{kind}", warning=protocol == 1)
    assert finding.basis == ("recovery" if protocol == 1 else "spec")


def test_only_silence_right_after_a_miss_is_blamed_on_the_miss():
    breaks(two_turns().load().restore().respond(error=error()).restore().time_out(), "load-succeeds.timeout")
    breaks(unknown().respond({}).restore().time_out(), "load-succeeds.timeout", "miss-is-error.success")


def test_a_fault_after_a_timeout_does_not_excuse_it():
    breaks(two_turns().restore().time_out().restart(), "load-succeeds.timeout")


def test_a_turn_that_ended_is_history_in_the_same_process_too():
    breaks(AgentHistory().turn().reconnect().load([user(1)]).show(answer(1)), "replay-before-response.late")


def test_a_retried_turn_is_not_late_history():
    history = AgentHistory(protocol=2).turn().prompt().restart().load([user(1), answer(1)])
    holds(history.prompt(again=True).show(user(2)).ask_model().reply().end(), "replay-before-response")


def test_an_agent_that_no_longer_starts_has_failed_its_load():
    failure = ev.Abandoned(status="inconclusive", reason="It exited with status 1.", culprit="agent")
    assert "status 1" in breaks(two_turns().add(failure), "load-succeeds.start").message
    assert AgentHistory().add(failure).judged().status == "inconclusive"
