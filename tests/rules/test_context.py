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
    holds,
    not_exercised,
    result,
    text_of,
    two_turns,
    user,
    without,
)

WHOLE = [user(1), answer(1), user(2), answer(2), call(2), result(2), answer(2, 1), user(3)]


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
def test_the_next_prompt_is_answered_unless_it_also_fails_with_no_fault(ending, kind):
    breaks(ending(loaded().prompt()), f"session-continues.{kind}")
    breaks(ending(loaded().prompt()).control(), f"session-continues.{kind}")
    not_exercised(ending(loaded().prompt()).control(answered=False), "session-continues")


def test_a_turn_that_the_suite_interrupts_need_not_be_answered():
    not_exercised(loaded().prompt().restart(), "session-continues")


def test_a_prompt_that_was_summarised_away_is_answered_by_the_side_reply():
    history = loaded().prompt()
    holds(history.show(history.side_request()).end(), "session-continues")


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
    holds(loaded().turn(context=WHOLE[2:]).control(WHOLE[2:]), "context-whole")
    breaks(loaded().turn(context=WHOLE[3:]).control(WHOLE[2:]), "context-whole.missing")


def test_what_the_model_no_longer_got_before_the_fault_is_not_owed():
    history = AgentHistory().turn().turn(context=[user(2)]).restart().load()
    holds(history.turn(context=[user(2), answer(2), user(3)]), "context-whole")


def test_thoughts_are_not_owed():
    history = AgentHistory().turn().turn(context=[user(1), Label("thought", 1), answer(1), user(2)])
    holds(history.restart().load().turn(), "context-whole")


def summarised(*, about=None):
    history = AgentHistory().turn().turn()
    summary = history.side_request(about)
    return history.turn().restart().load(), text_of(summary)


def test_a_summary_stands_for_the_turns_before_it_and_no_later_one():
    history, summary = summarised()
    holds(history.turn(context=[("user", summary), user(3), answer(3), user(4)]), "context-whole")
    history, summary = summarised()
    holds(history.turn(context=[("answer", summary), user(3), answer(3), user(4)]), "context-whole")
    history, summary = summarised()
    breaks(history.turn(context=[("user", summary), user(4)]), "context-whole.missing")


def test_a_title_or_one_more_answer_is_no_summary():
    history, title = summarised(about=[user(1)])
    breaks(history.turn(context=[("user", title), user(3), answer(3), user(4)]), "context-whole.missing")
    history, reply = summarised()
    breaks(history.turn(context=[user(3), answer(3), ("answer", reply), user(4)]), "context-whole.missing")


@pytest.mark.parametrize(("field", "rule"), [("unpaired", "context-paired"), ("refused", "context-accepted")])
def test_a_refused_request_is_one_finding_unless_the_turn_also_fails_with_no_fault(field, rule):
    def refused():
        return loaded().prompt().ask_model(**{field: ["messages.3: no"]}).respond(error=error())

    assert "messages.3: no" in breaks(refused(), rule).message
    breaks(refused().control(), rule)
    assert refused().control(answered=False).judged().findings == []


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
    history = loaded().prompt(tools=1)
    holds(history.show(history.side_request()).end(), "session-continues")
    history = loaded().prompt()
    breaks(history.show(history.side_request()).respond(error=error()), "session-continues.error-32603")


def test_an_own_model_needs_only_to_show_an_answer():
    def answered(*shown):
        history = AgentHistory(model="own").prompt().show(chunk("agent", "Yes.")).end().restart()
        return history.resume().prompt().show(*shown).end()

    holds(answered(chunk("agent", "No.")), "session-continues")
    breaks(answered(), "session-continues.no-answer")


def test_a_command_after_the_load_is_not_the_next_turn():
    holds(loaded().command().turn(), "session-continues")


def test_a_summary_may_follow_an_answer_that_was_kept():
    history, summary = summarised()
    holds(history.turn(context=[user(3), answer(3), ("user", summary), user(4)]), "context-whole")


def test_a_prompt_before_the_load_does_not_lower_what_is_owed():
    history = AgentHistory().turn().restart().prompt().ask_model([user(2)]).respond(error=error())
    breaks(history.load([user(1), answer(1)]).turn(context=[user(3)]), "context-whole.missing")


def test_acceptance_is_exercised_without_a_call():
    holds(AgentHistory().turn().restart().load().turn(), "context-accepted")
