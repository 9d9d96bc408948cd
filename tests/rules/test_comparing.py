"""The rules that compare whole messages, calls and settings with those before the fault."""

import json

import pytest

from acp_recovery.history.comparing import likeness, shortened
from acp_recovery.protocol.requests import text_block
from acp_recovery.scenario.markers import Label
from rules.builder import (
    AgentHistory,
    answer,
    breaks,
    call,
    call_id,
    chunk,
    excused,
    holds,
    not_exercised,
    part_of,
    result,
    status,
    text_of,
    two_turns,
    unproven,
    user,
    without,
)

WHOLE = [user(1), answer(1), user(2), answer(2), call(2), result(2), answer(2, 1), user(3)]
LONG = "".join(f"line {number}\n" for number in range(500))


def swapped(label, *parts, within=WHOLE):
    return [each for item in within for each in (parts if item == label else [item])]


def after_load(context, **header):
    return two_turns(**header).load().turn(context=context)


@pytest.mark.parametrize(
    ("came", "original", "expected"),
    [
        ("a\nb", "a\nb", "same"),
        (LONG, shortened(LONG), "same"),
        (LONG.replace("250", "205"), shortened(LONG), "other"),
        ("a\nb", "a \r\nb", "invisible"),
        ("ab c", "a\0b\u2028c", "invisible"),
        ("a b", "ab\0", "spacing"),
        ("a &lt;b&gt; \\*c\\*", "a <b> *c*", "escaped"),
        (json.dumps('"a"\n\\n😀')[1:-1], '"a"\n\\n😀', "escaped"),
        ("a\nb", "a\n\nb", "spacing"),
        ("if a:\nb", "if a:\n    b", "spacing"),
        ("é", "e", "other"),
    ],
)
def test_likeness(came, original, expected):
    assert likeness(came, original) == expected


@pytest.mark.parametrize(
    ("context", "kind"),
    [
        ([*WHOLE[:-1], *WHOLE], "doubled"),
        (swapped(user(2), user(2), user(2)), "doubled"),
        (swapped(answer(1), part_of(answer(1), kind="user")), "role"),
        (swapped(result(2), part_of(result(2), kind="answer")), "role"),
        (swapped(user(1), part_of(user(1), kind="system")), "role"),
        (swapped(user(1), part_of(user(1), "Some words.")), "changed"),
        (swapped(answer(2, 1), part_of(answer(2, 1), "Some plain words")), "changed"),
        (swapped(result(2), part_of(result(2), "Other words.")), "changed"),
        (swapped(call(2), part_of(call(2), "rm -rf build")), "arguments"),
        (swapped(call(2), ("call", text_of(call(2)), call_id(call(2)), "shell")), "arguments"),
    ],
)
def test_the_model_gets_each_message_as_before_unless_the_control_differs_too(context, kind):
    breaks(after_load(context), f"context-same.{kind}")
    breaks(after_load(context).control(), f"context-same.{kind}")
    excused(after_load(context).control(context), "context-same", "no fault")
    unproven(after_load(context).control(context, answered=False))


def test_a_change_in_the_middle_of_a_long_text_is_found():
    def restored(text):
        history = AgentHistory().turn(context=[part_of(user(1), LONG)]).restart().load()
        return history.turn(context=[part_of(user(1), text), answer(1), user(2)])

    holds(restored(LONG), "context-same")
    breaks(restored(LONG.replace("250", "205")), "context-same.changed")


def test_parallel_results_may_come_in_any_order_but_not_for_each_others_calls():
    def restored(*results):
        history = AgentHistory().prompt(tools=2).ask_model().reply(call(1), call(1, 1))
        history.run_tool(call(1)).run_tool(call(1, 1)).ask_model().reply().end().restart().load()
        return history.turn(context=[user(1), answer(1), call(1), call(1, 1), *results, answer(1, 1), user(2)])

    holds(restored(result(1, 1), result(1)), "context-same")
    breaks(restored(part_of(result(1, 1), of=call(1)), part_of(result(1), of=call(1, 1))), "context-same.result")


def test_arguments_may_be_spelled_otherwise():
    def with_arguments(**options):
        return ("call", json.dumps({"z": 1, "note": text_of(call(1))}, **options), call_id(call(1)), "probe")

    history = AgentHistory().prompt(tools=1).ask_model().reply(call(1)).run_tool(call(1))
    history.ask_model(swapped(call(1), with_arguments(), within=history.stored["main"])).reply().end().restart().load()
    context = [user(1), answer(1), with_arguments(indent=2, sort_keys=True), result(1), answer(1, 1), user(2)]
    holds(history.turn(context=context), "context-same")


def test_a_wrapper_a_note_and_a_quote_of_one_turn_are_free():
    holds(after_load(swapped(user(2), ("user", f"<time>noon</time> {text_of(user(2))}"))), "context-same")
    holds(after_load(swapped(user(3), ("user", f"You were asked: {text_of(user(2))}"), user(3))), "context-same")
    holds(after_load([("system", f"{text_of(user(1))} {text_of(user(2))}"), *WHOLE]), "context-same")


def test_a_conversation_in_one_message_is_a_warning_and_beside_the_messages_an_error():
    quote = ("user", json.dumps([text_of(label) for label in WHOLE[:-1]]))
    breaks(after_load([quote, user(3)]), "context-same.quoted", warning=True)
    breaks(after_load([quote, *WHOLE]), "context-same.doubled")


def test_a_message_that_a_summary_quoted_may_come_back_as_itself():
    history = AgentHistory().turn().turn(context=[("answer", f"Earlier: {user(1).wrap('Some…')}"), answer(1), user(2)])
    holds(history.restart().load().turn(), "context-same")


def test_a_control_character_is_a_warning():
    breaks(
        after_load(swapped(user(1), part_of(user(1), "Some\0 plain words."))), "context-same.invisible", warning=True
    )


@pytest.mark.parametrize("rule", ["context-same", "instructions-kept", "permission-kept", "attachments-kept"])
def test_format_1_does_not_exercise_what_it_lacks(rule):
    history = AgentHistory(format=1).turn(tool="ok", permission=True).restart().load()
    not_exercised(history.turn(tool="ok", context=[part_of(user(1), "…"), *history.stored["main"][1:]]), rule)
    holds(history, "context-whole")


@pytest.mark.parametrize(("attachment", "kind"), [(("image", ""), "image"), (("user", "[notes.txt](x)"), "link")])
def test_the_model_keeps_attachments(attachment, kind):
    def restored(*context):
        return AgentHistory().turn(context=[user(1), attachment]).restart().load().turn(context=[*context, user(2)])

    holds(restored(attachment, user(1), answer(1)), "attachments-kept")
    breaks(restored(user(1), answer(1), attachment), f"attachments-kept.{kind}", warning=True)
    excused(restored(user(1), answer(1)).control(), "attachments-kept", "no fault")


def test_the_system_prompt_may_change_but_not_go():
    def restored(*system):
        history = AgentHistory().turn(context=[("system", "It is noon."), user(1)]).restart().load()
        return history.turn(context=[*system, user(1), answer(1), user(2)])

    holds(restored(("system", "It is one.")), "instructions-kept")
    breaks(restored(), "instructions-kept.system", warning=True)


def test_a_tool_may_be_missing_in_the_first_turn_only():
    def restored():
        return AgentHistory().turn(tool_names=["probe", "search"]).restart().load().turn(tool_names=["probe"])

    not_exercised(restored(), "instructions-kept")
    holds(restored().turn(tool_names=["search", "probe", "new"]), "instructions-kept")
    assert '"search"' in breaks(restored().turn(tool_names=["probe"]), "instructions-kept.tools", warning=True).message
    excused(restored().turn(tool_names=["probe"]).control(asked={"tool_names": ["probe"]}), "instructions-kept", "no")


def test_permission_is_still_asked_for_unless_the_agent_asks_only_once():
    def restored(permission):
        return AgentHistory().turn(tool="ok", permission=True).restart().load().turn(tool="ok", permission=permission)

    holds(restored(True), "permission-kept")
    breaks(restored(False).control(asked_permission=True), "permission-kept", warning=True)
    excused(restored(False).control(), "permission-kept", "no fault")
    not_exercised(two_turns().load().turn(tool="ok"), "permission-kept")


def with_call(fields=None, output=None):
    """A replay in which the call of turn 2 has these fields, and that text for its result."""
    history = two_turns()
    shown = history.updates.call(call_id(call(2)), "probe", {"note": text_of(call(2))}) | (fields or {})
    ending = history.updates.result(call_id(call(2)), text_of(result(2)) if output is None else output, failed=False)
    return history.load([*WHOLE[:4], shown, *ending, answer(2, 1)])


@pytest.mark.parametrize(
    ("fields", "output", "kind"),
    [
        ({"rawInput": {"command": "rm -rf build"}}, None, "arguments"),
        ({"rawInput": {"note": call(2).wrap("Other words.")}}, None, "arguments"),
        (None, text_of(result(7)), "swapped"),
        (None, result(2).wrap("Some plain plain words."), "result"),
    ],
)
def test_a_replayed_call_has_its_own_arguments_and_result(fields, output, kind):
    breaks(with_call(fields, output), f"tools-same.{kind}")


@pytest.mark.parametrize(
    ("fields", "output", "kind"),
    [
        ({"rawInput": {}}, None, "arguments"),
        ({"rawInput": json.dumps({"note": text_of(call(2))})}, None, "type"),
        ({"title": "Tool"}, None, "title"),
        (None, "[not kept]", "result"),
        (None, result(2).wrap("Some …"), "result-changed"),
    ],
)
def test_a_detail_that_is_lost_is_a_warning(fields, output, kind):
    breaks(with_call(fields, output), f"details-kept.{kind}", warning=True)


@pytest.mark.parametrize("rule", ["tools-same", "details-kept"])
def test_a_call_may_say_more_than_it_did(rule):
    more = {"title": "lab: probe", "rawInput": {"server": "lab", "arguments": {"note": text_of(call(2))}}}
    holds(with_call(more, f"```\n{text_of(result(2))}\n```"), rule)


def test_a_result_that_was_shortened_live_may_be_replayed_so_or_whole():
    short = status(call(1), "completed") | {
        "content": [{"type": "content", "content": text_block(result(1).wrap("…"))}]
    }
    for replayed in (short, result(1)):
        history = AgentHistory().prompt(tools=1).ask_model().reply(call(1)).run_tool(call(1))
        history.events.pop()
        history.show(short).ask_model().reply().end().restart()
        holds(history.load(swapped(result(1), replayed, within=history.stored["main"])), "details-kept")


def test_the_last_plan_is_replayed():
    plan = {"sessionUpdate": "plan", "entries": [{"content": "Do it.", "priority": "low", "status": "pending"}]}

    def planned(*plans):
        return AgentHistory().turn(live=[*plans, answer(1)]).restart()

    holds(planned(plan).load([user(1), plan, answer(1)]), "details-kept")
    breaks(planned(plan).load(), "details-kept.plan", warning=True)
    later = plan | {"entries": [{"content": "Do more."}]}
    breaks(planned(plan, later).load([user(1), plan, answer(1)]), "details-kept.other-plan", warning=True)
    not_exercised(planned(plan, plan | {"entries": []}).load(), "details-kept")


def test_a_thought_need_not_be_replayed_but_keeps_its_text_if_it_is():
    thought = Label("thought", 1)

    def replayed(*thoughts):
        return AgentHistory().turn(live=[thought, answer(1)]).restart().load([user(1), *thoughts, answer(1)])

    not_exercised(replayed(), "details-kept")
    holds(replayed(thought), "details-kept")
    breaks(replayed(chunk("thought", thought.wrap("Other."))), "details-kept.thought", warning=True)


def test_the_unchanged_share_of_a_request_is_a_figure():
    assert after_load(WHOLE).judged().unchanged_share == 1
    assert after_load([("system", "New."), *WHOLE]).judged().unchanged_share == 0
    assert 0.3 < after_load(without(WHOLE, user(2))).judged().unchanged_share < 0.4
