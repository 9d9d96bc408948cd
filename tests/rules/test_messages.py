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

NOTICE = chunk("agent", "One message could not be read.")


def one_turn(**header):
    return AgentHistory(**header).turn().restart()


@pytest.mark.parametrize("rule", ["replay-whole", "replay-ordered", "replay-once", "roles-kept", "nothing-invented"])
def test_a_faithful_replay_holds(rule):
    holds(two_turns().load().turn(), rule)


@pytest.mark.parametrize(
    ("replayed", "kind"),
    [
        ([], "missing"),
        ([chunk("agent", f"{answer(1).begin} Some plain")], "cut-short"),
        ([chunk("agent", f"plain words. {answer(1).end}")], "cut-short"),
        ([chunk("agent", answer(1).wrap("Some words."))], "changed"),
        ([chunk("agent", answer(1).wrap("Some words plain."))], "changed"),
        ([chunk("agent", answer(1).wrap("Some plain plain words."))], "changed"),
        ([chunk("agent", answer(1).wrap("Some plain words"))], "changed"),
        ([chunk("agent", answer(1).wrap("Some\nplain words."))], "changed"),
        ([chunk("agent", answer(1).wrap("Someplainwords."))], "changed"),
    ],
)
def test_an_owed_message_is_replayed_whole(replayed, kind):
    breaks(one_turn().load([user(1), *replayed]), f"replay-whole.{kind}")


@pytest.mark.parametrize(
    ("level", "protocol", "basis"), [("restart", 1, "spec"), ("restart", 2, "recovery"), ("crash", 1, "recovery")]
)
def test_acp_asks_for_the_whole_replay_only_after_a_clean_restart_in_v1(level, protocol, basis):
    assert breaks(one_turn(level=level, protocol=protocol).load([user(1)]), "replay-whole.missing").basis == basis


def test_chunking_and_control_characters_are_free():
    text = answer(1).wrap("Some \u202bplain\0 words.")
    holds(one_turn().load([user(1), *(chunk("agent", letter) for letter in text)]), "replay-whole")


def test_a_finding_shows_what_was_expected_and_what_came():
    finding = breaks(one_turn().load([user(1), chunk("agent", answer(1).wrap("Some words."))]), "replay-whole.changed")
    assert finding.message.endswith('Expected "Some plain words.". Came "Some words.".')


def test_text_that_comes_back_escaped_is_a_warning():
    escaped = chunk("agent", answer(1).wrap("Some plain words\\."))
    breaks(one_turn().load([user(1), escaped]), "replay-whole.escaped", warning=True)


def test_an_answer_may_be_replayed_as_it_was_shown_or_as_the_model_sent_it():
    shown = chunk("agent", answer(1).wrap("Some **plain** words."))
    for replayed in (shown, answer(1)):
        holds(AgentHistory().turn(live=[shown]).restart().load([user(1), replayed]), "replay-whole")


@pytest.mark.parametrize("quote", [text_of(user(1))[:25], text_of(user(1))[-20:], text_of(user(1)), text_of(answer(1))])
def test_a_notice_may_quote_a_message(quote):
    notice = chunk("agent", f'What followed "{quote}" could not be read.')
    history = AgentHistory().turn().turn().damage(answer(2))
    holds(history.load([user(1), answer(1), user(2), notice]), "loss-reported")
    holds(history.restart().load([notice, user(1), answer(1), user(2)]), "replay-ordered")


def test_a_notice_may_quote_what_is_left_of_a_damaged_prompt():
    history = AgentHistory().turn().turn().damage(user(2))
    holds(
        history.load([user(1), answer(1), chunk("agent", f"Unreadable: {user(2).begin} So"), answer(2)]), "roles-kept"
    )


def test_a_quote_neither_stands_for_a_message_nor_hides_a_second_replay():
    quoted = [chunk("agent", f"Earlier: {text_of(label)}") for label in (answer(1), answer(2))]
    history = AgentHistory().turn().turn().restart()
    breaks(history.load([*history.stored["main"], *quoted]), "replay-once.message")
    breaks(one_turn().load([chunk("agent", f"User: {text_of(user(1))}"), answer(1)]), "roles-kept.agent")


def test_in_v2_a_message_that_the_client_may_hold_is_cleared_before_its_chunks():
    def replayed_as(message_id, *first):
        history = one_turn(protocol=2)
        return history.load([user(1), *first, *history.updates.chunks("agent", message_id, text_of(answer(1)))])

    breaks(replayed_as(answer(1).begin), "replay-once.uncleared")
    holds(replayed_as("new"), "replay-once")
    clear = {"sessionUpdate": "agent_message", "messageId": answer(1).begin, "content": []}
    holds(replayed_as(answer(1).begin, clear), "replay-once")


@pytest.mark.parametrize("place", [0, 2, 3, 5])
def test_a_call_stands_in_its_place_among_the_messages(place):
    messages = [user(1), answer(1), user(2), answer(2), answer(2, 1)]
    breaks(two_turns().load([*messages[:place], call(2), result(2), *messages[place:]]), "replay-ordered.call")


def test_a_call_may_stand_where_it_was_shown_live():
    history = AgentHistory().prompt(tools=1).ask_model().reply(call(1), live=[call(1), answer(1)])
    history.run_tool(call(1)).ask_model().reply().end().restart()
    holds(history.load([user(1), call(1), answer(1), result(1), answer(1, 1)]), "replay-ordered")


def test_a_v2_upsert_replaces_the_chunks_of_its_message():
    history = one_turn(protocol=2)
    upsert = history.updates.message("agent", answer(1).begin, text_of(answer(1)))
    holds(history.load([user(1), answer(1), *upsert]), "replay-once")


@pytest.mark.parametrize(
    "unfinished",
    [
        lambda history: history.prompt().ask_model().reply(),
        lambda history: history.prompt().ask_model().reply().add(ev.Fault(kind="cancel")).end(),
        lambda history: history.prompt().ask_model().reply().end("refusal"),
        lambda history: history.prompt().ask_model().respond(error=error()),
        lambda history: history.prompt().ask_model().reply(live=[chunk("agent", "API error.")]).end(),
    ],
    ids=["in-flight", "cancelled", "refused", "error", "error-as-text"],
)
def test_a_turn_that_did_not_finish_is_not_owed(unfinished):
    history = unfinished(AgentHistory().turn()).restart().load([user(1), answer(1)])
    judged = history.turn(context=[user(1), answer(1), user(3)]).judged()
    assert (judged.status, "replay-whole" in judged.exercised) == ("passed", True)
    assert {finding.rule for finding in judged.findings} <= {"session-continues"}


def test_what_the_agent_cut_while_live_is_not_owed():
    cut = chunk("agent", f"{answer(1).begin} Some")
    holds(AgentHistory().turn(live=[cut]).restart().load([user(1), cut]), "replay-whole")


def test_a_turn_on_a_full_disk_is_owed_unless_the_agent_said_something():
    def lost_on_a_full_disk(*live):
        history = AgentHistory().turn().add(ev.Fault(kind="disk-full")).turn(live=[answer(2), *live])
        return history.add(ev.Fault(kind="disk-freed")).restart().load([user(1), answer(1)])

    breaks(lost_on_a_full_disk(), "replay-whole.missing")
    holds(lost_on_a_full_disk(chunk("agent", "This turn could not be saved.")), "replay-whole")


def test_what_the_agent_always_says_is_no_warning_of_a_full_disk():
    footer = chunk("agent", "Anything else?")
    history = AgentHistory().turn(live=[answer(1), footer]).add(ev.Fault(kind="disk-full"))
    breaks(history.turn(live=[answer(2), footer]).restart().load([user(1), answer(1)]), "replay-whole.missing")


def test_damage_excuses_its_own_record_and_nothing_around_it():
    holds(AgentHistory().turn().turn().damage(answer(1)).load([user(1), NOTICE, user(2), answer(2)]), "replay-whole")
    breaks(AgentHistory().turn().turn().damage(answer(1)).load([user(1), NOTICE]), "replay-whole.missing")


def test_damage_does_not_excuse_an_earlier_load():
    breaks(one_turn().load([user(1)]).damage(answer(1)), "replay-whole.missing")


def test_an_empty_load_is_not_judged_if_the_next_load_could_hold_its_late_history():
    holds(one_turn().load([]).load(), "replay-whole")
    breaks(one_turn().load([]).turn().load(), "replay-whole.missing")


def test_the_answer_of_an_own_model_is_compared_by_its_words():
    def replayed(*texts):
        history = AgentHistory(model="own").prompt().show(chunk("agent", "One is odd.")).end().restart()
        return history.load([user(1), *(chunk("agent", text) for text in texts)])

    holds(replayed("One is ", "odd."), "replay-whole")
    breaks(replayed("One is"), "replay-whole.missing")


def test_messages_keep_their_order():
    breaks(one_turn().load([answer(1), user(1)]), "replay-ordered")


def test_no_message_or_call_comes_twice():
    breaks(one_turn().load([user(1), answer(1), answer(1)]), "replay-once.message")
    breaks(one_turn().load().show(answer(1)), "replay-once.message")
    history = two_turns()
    second = history.updates.call("another", "probe", {"note": text_of(call(2))}) | {"status": "completed"}
    breaks(history.load([*history.stored["main"], second]), "replay-once.call")


def test_what_came_twice_while_live_may_be_replayed_so():
    twice = [answer(1), answer(1)]
    holds(AgentHistory().turn(live=twice).restart().load([user(1), *twice]), "replay-once")
    history = AgentHistory().prompt(tools=1).ask_model()
    second = history.updates.call("another", "probe", {"note": text_of(call(1))}) | {"status": "completed"}
    history.reply(call(1)).show(second).run_tool(call(1)).ask_model().reply().end().restart()
    holds(history.load([*history.stored["main"], second]), "replay-once")


def test_a_live_answer_after_a_load_comes_once_unless_the_model_was_asked_twice():
    twice = [answer(2), answer(2)]
    breaks(one_turn().load().turn(live=twice), "replay-once.live")
    holds(one_turn().load().prompt().ask_model().ask_model().reply(live=twice).end(), "replay-once")
    holds(
        one_turn().load().prompt().ask_model().add(ev.Fault(kind="model-error")).reply(live=twice).end(), "replay-once"
    )


def test_words_stay_with_their_role():
    breaks(one_turn().load([user(1), chunk("user", text_of(answer(1)))]), "roles-kept.user")
    breaks(one_turn().load([user(1), answer(1), chunk("agent", text_of(user(1)))]), "roles-kept.agent")


def test_a_role_that_the_agent_also_used_while_live_is_excused():
    echo = chunk("thought", text_of(user(1)))
    holds(AgentHistory().turn(live=[echo, answer(1)]).restart().load([user(1), echo, answer(1)]), "roles-kept")


def test_a_reply_that_was_served_twice_and_a_side_reply_may_have_any_role():
    history = AgentHistory().prompt().ask_model().add(ev.ModelAnswered(turn=1, reply=0)).reply().end()
    summaries = [chunk("user", text_of(label)) for label in (answer(1), history.side_request())]
    holds(history.restart().load([user(1), answer(1), *summaries]), "roles-kept")


@pytest.mark.parametrize("lost", [answer(1), call(2)])
def test_a_silent_loss_is_a_warning_and_is_given_once(lost):
    history = AgentHistory().turn().turn(tool="ok").damage(lost)
    replay = without(history.stored["main"], *[result(2)] * (lost == call(2)))
    assert breaks(history.load(replay).restart().load(replay), "loss-reported", warning=True).times == 1


@pytest.mark.parametrize(
    "report",
    [
        lambda history: history.load([user(1), NOTICE]),
        lambda history: history.load([user(1)], outcome={"_meta": {"lost": 1}}),
        lambda history: history.load([chunk("user", text_of(user(1)), _meta={"lost": 1})]),
        lambda history: history.load([user(1)]).turn(live=[{"sessionUpdate": "_notice"}, answer(2)]),
    ],
    ids=["text", "response", "update", "in-the-next-turn"],
)
def test_any_notice_reports_a_loss(report):
    holds(report(AgentHistory().turn().damage(answer(1))), "loss-reported")


def test_what_an_undamaged_replay_also_shows_reports_nothing():
    history = AgentHistory(facts=ev.AgentFacts(usual_notices=frozenset({"meta lost"}))).turn().damage(answer(1))
    breaks(history.load(outcome={"_meta": {"lost": 1}}), "loss-reported", warning=True)


def test_text_in_the_next_turn_reports_nothing():
    history = AgentHistory().turn().damage(answer(1)).load().turn(live=[answer(2), NOTICE])
    breaks(history, "loss-reported", warning=True)


def test_no_notice_is_due_for_what_was_repaired_or_cut_off_without_a_trace():
    history = AgentHistory().turn(tool="ok")
    whole = history.stored["main"]
    not_exercised(history.damage(answer(1), call(1)).load(whole), "loss-reported")
    not_exercised(AgentHistory().turn().turn().damage(answer(2), kind="cut").load(), "loss-reported")


INVENTED = chunk("user", "Please continue.")


def test_the_user_says_nothing_that_they_did_not_send():
    finding = breaks(one_turn().load([user(1), answer(1), INVENTED]), "nothing-invented", warning=True)
    assert '"Please continue."' in finding.message
    holds(one_turn().load([user(1), chunk("user", " -- "), answer(1), NOTICE]), "nothing-invented")


def test_a_command_of_the_user_is_no_invention():
    history = AgentHistory().turn().command().restart()
    holds(history.load([user(1), answer(1), chunk("user", "<command>compact</command>")]), "nothing-invented")
    breaks(history.restart().load([user(1), answer(1), INVENTED]), "nothing-invented", warning=True)


@pytest.mark.parametrize(
    ("text", "invented"),
    [
        ("[image]", []),
        ("[@notes.txt](file:///a/b/c/d/e/notes.txt)", []),
        ("Read this file before you answer.", ["nothing-invented"]),
    ],
)
def test_text_in_the_place_of_an_attachment_is_no_invention_but_a_wrapper_is(text, invented):
    history = AgentHistory().prompt(attach=[{"type": "image"}]).ask_model().reply().end().restart()
    breaks(history.load([user(1), chunk("user", text), answer(1)]), *invented, "details-kept.image", warning=True)


def test_what_may_stand_for_a_damaged_or_refused_prompt_is_not_judged():
    damaged = AgentHistory().turn().turn().damage(user(2))
    holds(damaged.load([user(1), answer(1), INVENTED, answer(2)]), "nothing-invented")
    refused = AgentHistory().turn().prompt(large=True).respond(error=error()).restart()
    holds(refused.load([user(1), answer(1), INVENTED]), "nothing-invented")


def test_a_damaged_answer_or_a_killed_turn_excuses_no_invention():
    damaged = AgentHistory().turn().turn().damage(answer(2))
    breaks(damaged.load([user(1), answer(1), user(2), NOTICE, INVENTED]), "nothing-invented", warning=True)
    breaks(
        AgentHistory().turn().prompt().restart().load([user(1), answer(1), INVENTED]), "nothing-invented", warning=True
    )


def test_a_doubled_prompt_is_found_and_a_doubled_message_is_not_also_called_changed():
    breaks(one_turn().load([user(1), user(1), answer(1)]), "replay-once.message")
    breaks(one_turn().load([user(1), chunk("agent", answer(1).wrap("Some")), answer(1)]), "replay-once.message")


def test_a_record_that_the_suite_doubled_may_be_replayed_twice():
    history = AgentHistory().turn(tool="ok")
    second = history.updates.call("another", "probe", {"note": text_of(call(1))}) | {"status": "completed"}
    whole = history.stored["main"]
    holds(history.damage(call(1), answer(1, 1)).load([*whole, second, answer(1, 1)]), "replay-once")


def test_only_the_answer_of_a_finished_turn_counts_as_doubled_while_live():
    thought, quote = Label("thought", 2), chunk("thought", text_of(answer(2)))
    holds(one_turn().load().turn(live=[quote, answer(2), *[chunk("agent", text_of(thought))] * 2]), "replay-once")
    holds(one_turn().load().turn(live=[chunk("thought", text_of(answer(1))), answer(2)]), "replay-once")
    unfinished = one_turn().load().turn().prompt().ask_model().reply(live=[answer(3)] * 2).end("refusal")
    breaks(unfinished, "session-continues.stopped")


def test_the_roles_in_a_turn_that_is_still_running_are_not_judged():
    history = AgentHistory().turn().prompt().ask_model().reconnect()
    holds(history.load([user(1), answer(1), chunk("thought", text_of(user(2)))]), "roles-kept")


def test_a_side_reply_may_come_late_and_in_any_role_after_a_command():
    history = AgentHistory().turn().command()
    summary = history.side_request()
    holds(history.restart().load([user(1), answer(1), chunk("user", text_of(summary))]), "roles-kept")
    holds(history.restart().load().show(summary), "replay-before-response")
    holds(history.restart().resume(summary), "resume-silent")


def test_text_beside_a_message_in_the_wrong_role_is_no_second_finding():
    breaks(one_turn().load([user(1), chunk("user", text_of(answer(1))), INVENTED]), "roles-kept")


def test_an_invention_is_found_with_an_own_model_too():
    said = chunk("agent", "Yes.")
    history = AgentHistory(model="own").prompt().show(said).end().restart()
    breaks(history.load([user(1), said, INVENTED]), "nothing-invented", warning=True)


def test_a_load_that_shows_something_is_judged_although_another_follows():
    breaks(one_turn().load([user(1)]).load(), "replay-whole.missing")


@pytest.mark.parametrize("live", [[], [chunk("thought", text_of(answer(1)))], [chunk("agent", answer(1).end)]])
def test_a_remark_that_was_never_shown_as_an_answer_is_not_owed(live):
    history = AgentHistory().prompt(tools=1).ask_model().reply(call(1), live=[*live, call(1)])
    history.run_tool(call(1)).ask_model().reply().end().restart()
    holds(history.load(without(history.stored["main"], answer(1))), "replay-whole")


def test_a_notice_in_a_turn_with_no_full_disk_excuses_nothing():
    history = AgentHistory().turn().turn(live=[answer(2), NOTICE]).restart()
    breaks(history.load([user(1), answer(1)]), "replay-whole.missing")


def test_damage_to_an_answer_does_not_excuse_the_call_beside_it():
    history = AgentHistory().turn(tool="ok").damage(answer(1))
    breaks(history.load([user(1), NOTICE, answer(1, 1)]), "tools-replayed")
