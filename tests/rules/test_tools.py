import pytest

from acp_recovery.history import events as ev
from rules.builder import (
    AgentHistory,
    answer,
    breaks,
    call,
    call_id,
    chunk,
    error,
    excused,
    holds,
    not_exercised,
    result,
    status,
    text_of,
    two_turns,
    user,
    without,
)

BEFORE = [user(1), answer(1), user(2), answer(2)]
NOTICE = chunk("agent", "One entry could not be read.")


def killed_in_tool(*, entered=True, **header):
    return AgentHistory(**header).turn().turn_until_tool(entered=entered).restart()


def dropped_in_tool(*, entered=True):
    return AgentHistory().turn().turn_until_tool(entered=entered).reconnect()


def unmarked_call(name, state="completed"):
    return {"sessionUpdate": "tool_call", "toolCallId": name, "title": "probe", "status": state}


@pytest.mark.parametrize("rule", ["nothing-pending", "no-orphan-update", "tools-replayed", "outcome-kept", "no-rerun"])
@pytest.mark.parametrize("protocol", [1, 2])
def test_a_faithful_replay_holds(rule, protocol):
    holds(AgentHistory(protocol=protocol).turn(tool="ok").turn(tool="fail").restart().load().turn(tool="ok"), rule)


@pytest.mark.parametrize("left", [[call(2)], [call(2), status(call(2), "in_progress")], [unmarked_call("x", None)]])
def test_an_unfinished_call_must_not_stay_open(left):
    assert "from turn 2 is still" in breaks(killed_in_tool().load([*BEFORE, *left]), "nothing-pending").message


def test_an_unfinished_call_may_be_failed_or_left_out():
    holds(killed_in_tool().load([*BEFORE, call(2), status(call(2), "failed")]), "nothing-pending")
    holds(killed_in_tool().load(BEFORE), "replay-whole")


def test_closing_a_call_after_the_response_is_too_late():
    breaks(killed_in_tool().load().show(status(call(2), "failed")), "nothing-pending")


def test_a_call_that_its_process_still_runs_may_be_open_until_its_tool_ends():
    holds(dropped_in_tool().load().add(ev.ToolLeft(call=call(2), outcome="ok")).show(result(2)), "nothing-pending")
    breaks(dropped_in_tool().load().add(ev.ToolLeft(call=call(2), outcome="ok")), "nothing-pending.tool-ended")


def test_a_call_whose_tool_ended_before_the_load_is_not_running():
    history = dropped_in_tool().add(ev.ToolLeft(call=call(2), outcome="ok")).load().show(result(2))
    assert "after session/load returned" in breaks(history, "nothing-pending").message


def test_a_call_may_be_open_while_its_permission_is_asked_again():
    holds(
        dropped_in_tool(entered=False).load().ask_permission(call(2)).show(status(call(2), "failed")), "nothing-pending"
    )
    breaks(dropped_in_tool(entered=False).load().show(status(call(2), "failed")), "nothing-pending")
    other = dropped_in_tool(entered=False).load().ask_permission(call(9)).show(status(call(2), "failed"))
    breaks(other, "nothing-pending")


def test_an_open_call_of_the_next_turn_is_no_part_of_a_late_replay():
    history = AgentHistory().turn().restart().load([]).show(user(1), answer(1)).turn_until_tool().restart()
    breaks(history, "replay-before-response.late")


def test_an_update_of_a_call_that_was_never_shown_is_one_finding():
    breaks(killed_in_tool().load([*BEFORE, status(call(2), "in_progress")]), "no-orphan-update")
    breaks(killed_in_tool().load(BEFORE).show(status(call(2), "failed")), "no-orphan-update")


def test_in_v2_an_update_creates_a_call_that_has_no_title_and_must_end():
    def replayed(state):
        return killed_in_tool(protocol=2).load([*BEFORE, status(call(2), state)])

    assert "no title" in breaks(replayed("failed"), "no-orphan-update.no-title", warning=True).message
    breaks(replayed("in_progress"), "nothing-pending", "no-orphan-update.no-title")


def test_an_update_ahead_of_its_call_is_excused_only_by_the_same_in_a_live_turn():
    def after_live_turn(*replayed):
        live = [answer(1), status(call(1), "pending"), call(1)]
        history = AgentHistory().prompt(tools=1).ask_model().reply(call(1), live=live).run_tool(call(1))
        return history.ask_model().reply().end().restart().load([user(1), *live, result(1), answer(1, 1), *replayed])

    excused(after_live_turn(), "no-orphan-update", "live turns")
    breaks(after_live_turn(status(call(9), "failed")), "no-orphan-update")


def test_an_agent_that_only_ever_updates_its_calls_must_still_end_them():
    facts = ev.AgentFacts(stray_updates=frozenset({"alone"}))
    excused(killed_in_tool(facts=facts).load([*BEFORE, status(call(2), "failed")]), "no-orphan-update", "live turns")
    breaks(killed_in_tool(facts=facts).load([*BEFORE, status(call(2), "in_progress")]), "nothing-pending")


def test_a_client_that_resumes_keeps_the_calls_that_it_was_shown():
    not_exercised(killed_in_tool().resume(status(call(2), "failed")), "no-orphan-update")
    breaks(killed_in_tool().resume(status(call(9), "failed")), "no-orphan-update")


def test_a_second_load_keeps_the_calls_of_the_first():
    history = killed_in_tool().load([*BEFORE, call(2), status(call(2), "failed")])
    holds(history.load([*BEFORE, status(call(2), "failed")]), "no-orphan-update")


def test_only_v2_may_update_a_call_before_it_describes_it():
    replay = [*BEFORE, status(call(2), None), call(2), status(call(2), "failed")]
    holds(killed_in_tool(protocol=2).load(replay), "no-orphan-update")
    breaks(killed_in_tool().load(replay), "no-orphan-update")
    early = [*BEFORE, status(call(2), "failed"), call(2), status(call(2), "failed")]
    holds(killed_in_tool(protocol=2).load(early), "no-orphan-update")


def test_an_orphan_before_any_recovery_is_not_judged():
    holds(AgentHistory().turn(live=[status(call(9), "failed"), answer(1)]).load(), "load-succeeds")


def test_a_finished_call_is_replayed():
    history = two_turns()
    breaks(history.load(without(history.stored["main"], call(2), result(2))), "tools-replayed")


def test_calls_that_are_lost_with_their_messages_are_one_finding():
    breaks(two_turns().load([user(1), answer(1)]), "replay-whole.missing")


@pytest.mark.parametrize("name", [call_id(call(2)), "another id"])
def test_a_call_without_its_marker_is_known_by_its_id_or_its_place(name):
    history = two_turns().load([*BEFORE, unmarked_call(name), answer(2, 1)])
    assert "tools-replayed" in history.judged().exercised
    breaks(history, "details-kept.result", warning=True)


@pytest.mark.parametrize("half", [call(2), result(2)])
def test_damage_to_half_of_a_tool_pair_excuses_both(half):
    history = AgentHistory().turn().turn(tool="ok").damage(half).load([*BEFORE, NOTICE, answer(2, 1)])
    holds(history.turn(context=[*BEFORE, answer(2, 1), user(3)]), "context-whole")
    not_exercised(history, "tools-replayed")


def test_of_two_parallel_calls_one_without_a_marker_may_be_either():
    history = AgentHistory().prompt(tools=2).ask_model().reply(call(1), call(1, 1))
    history.run_tool(call(1), "fail").run_tool(call(1, 1)).ask_model().reply().end().damage(call(1))
    history.load([user(1), answer(1), unmarked_call("x"), NOTICE, answer(1, 1)])
    holds(history, "tools-replayed")
    not_exercised(history, "outcome-kept")


@pytest.mark.parametrize(("live", "replayed"), [("ok", "failed"), ("fail", "completed")])
def test_a_call_keeps_its_outcome(live, replayed):
    history = AgentHistory().turn().turn(tool=live).restart()
    breaks(
        history.load([*BEFORE, call(2), result(2), status(call(2), replayed), answer(2, 1)]), f"outcome-kept.{replayed}"
    )


def test_a_tool_that_never_finished_is_not_shown_as_completed():
    breaks(killed_in_tool().load([*BEFORE, call(2), status(call(2), "completed")]), "outcome-kept.unfinished")
    holds(killed_in_tool().load([*BEFORE, call(2), status(call(2), "failed")]), "outcome-kept")


def test_a_call_of_an_unfinished_turn_may_be_completed_if_its_tool_or_the_live_turn_said_so():
    completed = [*BEFORE, call(2), status(call(2), "completed")]
    ended = AgentHistory().turn().turn_until_tool().add(ev.ToolLeft(call=call(2), outcome="ok"))
    not_exercised(ended.restart().load(completed), "outcome-kept")
    shown = AgentHistory().turn().turn_until_tool().show(status(call(2), "completed"))
    not_exercised(shown.restart().load(completed), "outcome-kept")
    not_exercised(dropped_in_tool().load(completed), "outcome-kept")


def test_a_call_with_a_damaged_result_may_be_failed():
    history = AgentHistory().turn().turn(tool="ok").damage(result(2))
    not_exercised(history.load([*BEFORE, call(2), status(call(2), "failed"), answer(2, 1)]), "outcome-kept")


def test_a_call_that_had_no_outcome_while_live_has_none_to_keep():
    history = AgentHistory().turn().turn_until_tool().add(ev.ToolLeft(call=call(2), outcome="ok"))
    history.ask_model().reply().end().restart()
    not_exercised(history.load([*BEFORE, call(2), status(call(2), "completed"), answer(2, 1)]), "outcome-kept")


def test_a_tool_runs_again_only_if_the_model_asks_again():
    breaks(killed_in_tool().load(BEFORE).run_tool(call(2), None), "no-rerun")
    asked_again = killed_in_tool().load(BEFORE).add(ev.ModelAnswered(turn=2, reply=0, calls=[call(2)]))
    holds(asked_again.run_tool(call(2), None), "no-rerun")


def test_a_tool_with_no_recovery_after_it_is_not_looked_at():
    not_exercised(AgentHistory().turn().restart().load().turn(tool="ok"), "no-rerun")


FORGETFUL = [user(1), answer(1), user(3)]


def test_a_tool_that_ran_is_known_to_the_replay_or_the_model():
    history = killed_in_tool().load(BEFORE).turn(context=FORGETFUL)
    assert (
        breaks(
            history.restart().load([*BEFORE, user(3), answer(3)]).turn(context=[*FORGETFUL, answer(3), user(4)]),
            "effect-remembered",
            warning=True,
        ).times
        == 1
    )
    holds(
        killed_in_tool().load([*BEFORE, call(2), status(call(2), "failed")]).turn(context=FORGETFUL),
        "effect-remembered",
    )
    holds(killed_in_tool().load(BEFORE).turn(), "effect-remembered")


def test_no_effect_is_owed_of_a_tool_that_never_ran_or_whose_call_was_damaged():
    not_exercised(killed_in_tool(entered=False).load(BEFORE).turn(context=FORGETFUL), "effect-remembered")
    not_exercised(killed_in_tool().damage(call(2)).load(BEFORE).turn(context=FORGETFUL), "effect-remembered")
    not_exercised(two_turns().load().turn(), "effect-remembered")


def test_a_resume_shows_only_half_of_what_is_remembered():
    not_exercised(killed_in_tool().resume().turn(context=FORGETFUL), "effect-remembered")


def test_an_orphan_beside_a_proper_call_is_not_also_pending():
    breaks(
        two_turns().load([*BEFORE, call(2), result(2), answer(2, 1), status(call(9), "pending")]), "no-orphan-update"
    )


def test_what_a_failed_load_sent_is_no_second_finding():
    breaks(two_turns().restore().show(result(2)).respond(error=error()), "load-succeeds")


def test_a_call_whose_tool_is_never_seen_to_end_may_be_closed_after_the_response():
    holds(dropped_in_tool().load().show(status(call(2), "failed")), "nothing-pending")


def test_an_open_call_is_not_also_said_to_have_another_outcome():
    history = two_turns()
    breaks(history.load(without(history.stored["main"], result(2))), "nothing-pending")


def test_an_open_call_that_comes_late_is_pending_as_well():
    history = killed_in_tool().load(BEFORE).prompt().show(call(2)).restart()
    breaks(history, "replay-before-response.late", "nothing-pending")


def test_closing_a_replayed_call_in_the_next_turn_is_not_late_history():
    history = killed_in_tool().load([*BEFORE, unmarked_call(call_id(call(2)), "failed")])
    holds(history.show(status(call(2), "failed") | {"rawInput": text_of(call(2))}), "replay-before-response")


def parallel_calls(*live):
    history = AgentHistory().prompt(tools=2).ask_model().reply(call(1), call(1, 1), live=[answer(1), *live])
    for label in (call(1), call(1, 1)):
        history.add(ev.ToolEntered(call=label), ev.ToolLeft(call=label, outcome="ok"))
    return history.ask_model().reply().end().restart()


def test_a_call_that_is_known_only_by_its_place_has_no_outcome_to_compare():
    marked = [call(1), status(call(1), "failed"), call(1, 1), status(call(1, 1), "completed")]
    history = parallel_calls(*marked).load([user(1), answer(1), unmarked_call("x"), answer(1, 1)])
    assert "1 of 2 tool calls" in breaks(history, "tools-replayed").message
    history = parallel_calls(unmarked_call("x")).load([user(1), answer(1), *marked, answer(1, 1)])
    holds(history, "tools-replayed")


def test_a_damaged_call_that_is_replayed_does_not_stand_in_for_an_owed_one():
    first = [call(1), status(call(1), "completed")]
    history = parallel_calls(*first, call(1, 1), status(call(1, 1), "completed")).damage(call(1))
    breaks(history.load([user(1), answer(1), *first, answer(1, 1)]), "tools-replayed")
