import pytest

from acp_recovery.history import events as ev
from acp_recovery.scenario.markers import Label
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
    text_of,
    two_turns,
    unproven,
    user,
    without,
)

WHOLE = [user(1), answer(1), user(2), answer(2), call(2), result(2), answer(2, 1), user(3)]
LARGE = ("user", "x" * 40_000)


def loaded():
    return two_turns().load()


@pytest.mark.parametrize("rule", ["session-continues", "context-whole", "context-paired", "context-accepted"])
@pytest.mark.parametrize("recover", [AgentHistory.load, AgentHistory.resume])
def test_a_turn_with_the_whole_conversation_holds(rule, recover):
    holds(recover(two_turns()).turn(tool="ok"), rule)
    not_exercised(recover(two_turns()), rule)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (AgentHistory.time_out, "timeout"),
        (AgentHistory.die, "disconnected"),
        (lambda history: history.respond(error=error()), "error-32603"),
        (lambda history: history.end("refusal"), "stopped"),
        (AgentHistory.end, "no-request"),
        (lambda history: history.ask_model().reply(live=[]).end(), "no-answer"),
    ],
)
def test_the_next_prompt_is_answered_and_a_control_that_fails_too_excuses_nothing(ending, kind):
    breaks(ending(loaded().prompt()), f"session-continues.{kind}")
    breaks(ending(loaded().prompt()).control(), f"session-continues.{kind}")
    unproven(ending(loaded().prompt()).control(answered=False))


def test_a_turn_that_the_suite_interrupts_need_not_be_answered():
    not_exercised(loaded().prompt().restart(), "session-continues")


def summarised_away(history, *more):
    summary = history.side_request([*history.stored["main"], *more])
    return history.show(history.side_request([("user", text_of(summary))]))


def test_a_side_reply_stands_for_the_prompt_only_on_evidence():
    breaks(summarised_away(loaded().prompt()).end(), "session-continues.no-prompt")
    breaks(summarised_away(loaded().prompt()).end().control(), "session-continues.no-prompt")
    excused(summarised_away(loaded().prompt()).end().control(summarised=True), "session-continues", "no fault")
    excused(summarised_away(loaded().prompt(), LARGE).end(), "session-continues", "large conversation")


def test_a_request_that_lacks_the_prompt_is_no_answer_and_the_store_may_say_why():
    history = loaded().prompt()
    history.show(history.side_request([*WHOLE[:-1], LARGE])).end().add(ev.StoreSeen(text="Line 9 is glued.", turns=[3]))
    assert breaks(history, "session-continues.no-prompt").message.endswith("without its prompt. Line 9 is glued.")


def failed_before_any_fault(**turn):
    return AgentHistory().turn().prompt(**turn).respond(error=error()).restart("close").load([user(1), answer(1)])


def test_a_turn_that_fails_with_no_fault_is_an_error_if_the_session_stays_dead():
    dead = breaks(failed_before_any_fault().prompt().respond(error=error()), "session-continues.error-32603")
    assert (dead.times, dead.message.endswith("After a restart the session is still dead.")) == (1, True)
    alive = breaks(failed_before_any_fault().turn(), "session-continues.error-32603", warning=True)
    assert alive.message.endswith("works again.")


def test_a_large_message_may_be_refused_but_must_not_end_the_session():
    excused(failed_before_any_fault(large=True).turn(), "session-continues", "large message")
    breaks(failed_before_any_fault(large=True).prompt().respond(error=error()), "session-continues.error-32603")


def test_a_refused_request_after_a_cancel_is_a_finding_with_the_reason():
    history = AgentHistory().turn_until_tool().add(ev.Fault(kind="cancel")).end("cancelled").prompt()
    history.ask_model(unpaired=["call 2 has no result"]).respond(error=error()).control()
    assert "of turn 2: call 2 has no result" in breaks(history, "context-paired").message


def turn_without_tool(history, *, offered=False):
    history.prompt(tools=1).ask_model(offers_test_tool=offered)
    return (history.reply(call(history.number)).ask_model() if offered else history).reply().end()


@pytest.mark.parametrize(("offered", "kind"), [(False, "tool-not-offered"), (True, "tool-not-run")])
def test_the_tool_still_works_unless_it_also_stops_with_no_fault(offered, kind):
    breaks(turn_without_tool(loaded(), offered=offered), f"session-continues.{kind}")
    breaks(turn_without_tool(loaded(), offered=offered).control(), f"session-continues.{kind}")
    holds(turn_without_tool(loaded(), offered=offered).control(tools_ran=False), "session-continues")


def test_a_tool_may_come_one_turn_late_and_is_not_owed_if_it_never_worked():
    holds(turn_without_tool(loaded()).turn(tool="ok"), "session-continues")
    holds(turn_without_tool(turn_without_tool(AgentHistory()).restart().load()), "session-continues")
    holds(turn_without_tool(AgentHistory().turn().restart().load()), "session-continues")


@pytest.mark.parametrize("lost", WHOLE[:-1], ids=str)
def test_the_model_gets_every_owed_message(lost):
    assert lost.describe() in breaks(loaded().turn(context=without(WHOLE, lost)), "context-whole.missing").message


def test_the_model_gets_the_end_of_each_message():
    breaks(loaded().turn(context=[("user", user(1).begin), *WHOLE[1:]]), "context-whole.missing")


def test_the_model_gets_them_in_order():
    breaks(loaded().turn(context=[answer(1), user(1), *WHOLE[2:]]), "context-whole.order")


def test_a_quote_in_another_part_has_no_place_in_the_order():
    holds(loaded().turn(context=[("system", text_of(user(2))), *WHOLE]), "context-whole")


def test_what_the_agent_also_drops_with_no_fault_is_excused():
    excused(loaded().turn(context=WHOLE[2:]).control(WHOLE[2:]), "context-whole", "no fault")
    breaks(loaded().turn(context=WHOLE[3:]).control(WHOLE[2:]), "context-whole.missing")
    unproven(loaded().turn(context=WHOLE[2:]).control(WHOLE[2:], answered=False))


def test_a_note_may_push_out_of_a_window_what_the_controls_next_turn_does():
    def with_note(context, *note):
        history = loaded().turn(context=[*context[:-1], *note, user(3)]).control(WHOLE)
        return history.control([*WHOLE[2:], answer(3), user(4)], turn=4).control([user(4), answer(4), user(5)], turn=5)

    note = ("user", "The session was restored.")
    excused(with_note(WHOLE[2:], note), "context-whole", "no fault")
    breaks(with_note(WHOLE[2:]), "context-whole.missing")
    breaks(with_note([user(3)], note), "context-whole.missing")


def test_a_turn_whose_prompt_is_damaged_may_be_left_out_only_where_it_would_open_the_conversation():
    def without_turn(number):
        history = AgentHistory().turn().turn().turn().damage(user(number)).resume()
        return history.turn(context=[*without(history.stored["main"], answer(number)), user(4)]).control()

    excused(without_turn(1), "context-whole", "opened")
    breaks(without_turn(2).control([answer(2)]), "context-whole.missing")


def test_a_context_that_is_lost_after_the_first_request_is_missing():
    history = loaded().prompt(tools=1).ask_model().reply(call(3)).run_tool(call(3))
    breaks(history.ask_model([user(3), answer(3), call(3), result(3)]).reply().end(), "context-whole.missing")


def test_what_the_model_no_longer_got_before_the_fault_is_not_owed():
    history = AgentHistory().turn().turn(context=[user(2)]).restart().load()
    holds(history.turn(context=[user(2), answer(2), user(3)]), "context-whole")


def test_thoughts_are_not_owed():
    history = AgentHistory().turn().turn(context=[user(1), Label("thought", 1), answer(1), user(2)])
    holds(history.restart().load().turn(), "context-whole")


def compacted():
    """The third turn, and so the last before the restart, had a summary in the place of the first two."""
    history = AgentHistory().turn().turn()
    summary = ("user", text_of(history.side_request()))
    return history.command().turn(context=[summary, user(3)]).restart().load(), summary


def test_a_summary_comes_back_and_what_it_replaced_does_not():
    later = [user(3), answer(3), user(4)]
    history, summary = compacted()
    holds(history.turn(context=[summary, *later]), "context-whole")
    breaks(compacted()[0].turn(context=later), "context-whole.summary")
    breaks(compacted()[0].turn(context=later).control(summarised=True), "context-whole.summary")
    breaks(compacted()[0].turn().control([summary, *later], summarised=True), "context-same.cleared")


def test_a_summary_from_just_before_the_fault_is_known_from_the_control():
    def restored(*, with_summary):
        history = AgentHistory().turn().turn()
        summary = ("user", text_of(history.side_request()))
        history.command().restart().load().turn(context=[*[summary] * with_summary, user(3)])
        return history.control([summary, user(3)], summarised=True)

    excused(restored(with_summary=True), "context-whole", "no fault")
    breaks(restored(with_summary=False), "context-whole.summary")


@pytest.mark.parametrize("kind", ["system", "user", "answer"])
def test_a_title_is_no_summary_even_if_it_was_made_from_the_whole_conversation(kind):
    history = AgentHistory().turn().turn()
    title = history.side_request()
    breaks(history.restart().load().turn(context=[(kind, text_of(title)), user(3)]).control(), "context-whole.missing")


def test_a_title_that_comes_back_does_not_stand_for_a_summary_that_is_gone():
    history = AgentHistory().turn()
    title = ("system", text_of(history.side_request()))
    summary = ("user", text_of(history.turn().side_request()))
    history.command().turn(context=[title, summary, user(3)]).restart().load()
    breaks(history.turn(context=[title, user(3), answer(3), user(4)]), "context-whole.summary")


def test_a_title_from_the_last_answer_excuses_nothing_in_a_large_conversation_either():
    history = AgentHistory().turn().turn(context=[user(1), LARGE, answer(1), user(2)])
    title = ("system", text_of(history.side_request([answer(2)])))
    breaks(history.restart().load().turn(context=[title, user(3)]).control(), "context-whole.missing")


def test_a_large_conversation_may_be_summarised_after_the_load_alone():
    history = AgentHistory().turn().turn(context=[user(1), LARGE, answer(1), user(2)]).restart().load().prompt()
    summary = history.side_request()
    history.ask_model([("user", text_of(summary)), user(3)]).reply().end()
    excused(history, "context-whole", "large conversation")


@pytest.mark.parametrize(("field", "rule"), [("unpaired", "context-paired"), ("refused", "context-accepted")])
def test_a_refused_request_is_one_finding_unless_the_turn_also_fails_with_no_fault(field, rule):
    def refused():
        return loaded().prompt().ask_model(**{field: ["messages.3: no"]}).respond(error=error())

    assert "messages.3: no" in breaks(refused(), rule).message
    breaks(refused().control(), rule)
    unproven(refused().control(answered=False))
    excused(refused().control(asked={field: ["messages.1: no"]}), rule, "no fault")


def test_pairing_is_not_exercised_without_a_call_and_neither_rule_by_a_side_request():
    not_exercised(AgentHistory().turn().restart().load().turn(), "context-paired")
    history = loaded().prompt()
    history.side_request()
    not_exercised(history.add(ev.Fault(kind="kill")), "context-accepted")


def test_the_tool_is_owed_if_it_worked_in_the_last_finished_turn_that_needed_it():
    history = AgentHistory().turn(tool="ok").turn().turn_until_tool(entered=False).restart()
    breaks(
        turn_without_tool(history.load(without(history.stored["main"], call(3)))), "session-continues.tool-not-offered"
    )


def test_a_prompt_that_was_summarised_away_calls_no_tool_but_must_end_normally():
    holds(summarised_away(loaded().prompt(tools=1), LARGE).end(), "session-continues")
    breaks(summarised_away(loaded().prompt(), LARGE).respond(error=error()), "session-continues.error-32603")


def test_an_own_model_needs_only_to_show_an_answer():
    def answered(*shown):
        history = AgentHistory(model="own").prompt().show(chunk("agent", "Yes.")).end().restart()
        return history.resume().prompt().show(*shown).end()

    holds(answered(chunk("agent", "No.")), "session-continues")
    breaks(answered(), "session-continues.no-answer")


def test_a_command_after_the_load_is_not_the_next_turn():
    holds(loaded().command().turn(), "session-continues")


def test_a_prompt_before_the_load_does_not_lower_what_is_owed():
    history = AgentHistory().turn().restart().prompt().ask_model([user(2)]).respond(error=error())
    breaks(history.load([user(1), answer(1)]).turn(context=[user(3)]), "context-whole.missing")


def test_acceptance_is_exercised_without_a_call():
    holds(AgentHistory().turn().restart().load().turn(), "context-accepted")
