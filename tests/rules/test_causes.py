"""What tells causes apart, and what stands beside a finding."""

import pytest

from acp_recovery.faults import OVERWRITTEN
from acp_recovery.history import events as ev
from acp_recovery.history.stored import BadLine, StoredBytes, StoredFile
from acp_recovery.rules.explaining import advice
from acp_recovery.scenario.markers import Label
from rules.builder import AgentHistory, answer, breaks, call, chunk, error, result, two_turns, user, without

ALL = [label for turn in (1, 2, 3, 4) for label in (user(turn), answer(turn))]


def four_turns(**header):
    return AgentHistory(**header).turn().turn().turn().turn()


def damaged(how, kind="damage", label=None):
    change = ev.Change("store", "json-lines", "line 4", "", [label or answer(2)], "whole", "wh")
    return four_turns().restart("close").add(ev.Fault(kind=kind, changes=[change], how=how))


def failed_load(history, **said):
    return breaks(history.restore().respond(error=error(**said)), "load-succeeds")


def read(*messages, **fields):
    return ev.StoreRead(files=[StoredFile("store", "json-lines", list(messages), **fields)])


def test_the_agents_words_do_not_tell_causes_apart():
    ways = [("truncated", "Unterminated string"), ("garbled", "Unexpected token 'L'"), ("nuls", "Unexpected token")]
    assert len({failed_load(damaged(how), message=words).cause for how, words in ways}) == 1
    assert failed_load(damaged("half", "tear")).cause == failed_load(damaged("nuls")).cause


def test_the_same_words_after_unlike_faults_are_unlike_causes():
    histories = [*map(damaged, ["truncated", "body-null", "removed", "duplicated"]), four_turns().restart("kill")]
    histories.append(four_turns().turn_until_tool().restart("kill"))
    assert len({failed_load(history).cause for history in histories}) == len(histories)


def test_another_error_code_is_another_cause():
    assert failed_load(two_turns(), code=-32603).cause != failed_load(two_turns(), code=-32002).cause


def test_an_agent_that_outlives_its_input_was_not_killed():
    history = four_turns(scenario="mine").add(ev.Fault(kind="close")).restart("terminate")
    assert failed_load(history).conditions == ("mine",)


def test_a_rule_with_one_fix_has_one_cause_after_any_fault():
    histories = (AgentHistory().turn().turn_until_tool().restart(fault).load() for fault in ("kill", "drop-stdin"))
    assert {breaks(history, "nothing-pending").cause for history in histories} == {"nothing-pending"}


@pytest.mark.parametrize(
    ("lost", "part"),
    [
        (ALL, "all"),
        (ALL[::2], "prompts"),
        (ALL[-1:], "answers"),
        (ALL[:3], "start"),
        (ALL[-2:], "end"),
        (ALL[2:4], "middle"),
    ],
)
def test_what_was_lost_is_part_of_a_cause(lost, part):
    assert breaks(four_turns().restart().load(without(ALL, *lost)), "replay-whole").cause.endswith(f".kill.{part}")


@pytest.mark.parametrize(("forgotten", "same"), [(ALL[2:4], True), (ALL[2:6], False)])
def test_what_the_model_lacks_has_the_replays_cause_only_if_the_replay_lacks_it_too(forgotten, same):
    history = four_turns().restart().load(ALL[4:]).turn(context=[*without(ALL, *forgotten), user(5)])
    replay, context = (finding.cause.partition(".")[2] for finding in history.judged().findings)
    assert (replay == context) == same


def test_how_much_of_the_start_was_lost_is_not():
    assert len({breaks(four_turns().restart().load(ALL[n:]), "replay-whole").cause for n in (2, 3, 6)}) == 1


@pytest.mark.parametrize("stop", ["kill", "close"])
def test_a_last_turn_that_was_not_written_by_the_end_came_late(stop):
    finding = breaks(four_turns().restart(stop).add(read(*ALL[:-2])).load(ALL[:-2]), "replay-whole.missing.late-write")
    assert finding.advice == advice.WRITE_FIRST


def test_a_turn_was_not_merely_late_if_a_later_one_of_another_session_was_stored():
    history = AgentHistory().turn().turn().turn("other").restart().add(read(*ALL[:2], *ALL[4:6])).load(ALL[:2])
    assert breaks(history, "replay-whole.missing.kill").advice == advice.STORE_IT


@pytest.mark.parametrize("fails", [False, True], ids=["the turn ends well", "the turn fails"])
def test_an_agent_that_stops_writing_after_a_full_disk_was_not_late(fails):
    history = AgentHistory().turn().add(ev.Fault(kind="disk-full"))
    history = history.prompt().respond(error=error()) if fails else history.turn()
    history.add(ev.Fault(kind="disk-freed")).turn()
    breaks(history.restart("close").add(read(*ALL[:2])).load(ALL[:2]), "replay-whole.missing.failed-write")


def test_an_agent_that_stored_the_turn_is_not_told_to_flush():
    finding = breaks(four_turns().restart().add(read(*ALL)).load(ALL[:-2]), "replay-whole.missing.kill")
    assert (finding.advice, finding.message.endswith("stored whole in store.")) == (advice.REPLAY_IT, True)


@pytest.mark.parametrize(
    "history",
    [
        four_turns().restart(),
        four_turns().restart().add(read(user(1), user(2))),
        four_turns(facts=ev.AgentFacts(opaque_store=True, store_in_sandbox=True)).restart().add(read(*ALL[:-2])),
        four_turns().restart().add(read(*ALL[:-2], compressed=True, is_read=False)),
        AgentHistory().turn().turn().turn().add(read(*ALL[:-2])).turn().restart(),
    ],
    ids=["not read", "a history of prompts", "opaque", "not read to its end", "read too early"],
)
def test_nothing_is_said_of_a_store_that_the_suite_may_not_have_seen(history):
    finding = breaks(history.load(ALL[:-2]), "replay-whole")
    assert (finding.advice, finding.message.endswith("the answer of turn 4.")) == ("", True)


def test_a_log_that_has_the_lost_messages_does_not_clear_the_writing():
    files = [StoredFile("debug.jsonl", "json-lines", ALL), StoredFile("store", "json-lines", ALL[:-2])]
    finding = breaks(four_turns().restart().add(ev.StoreRead(files=files)).load(ALL[:-2]), "replay-whole")
    assert (finding.advice, "debug" in finding.message) == ("", False)


def test_a_crash_that_tears_a_log_and_an_index_names_both():
    torn = [("store", "the last record"), ("index.json", OVERWRITTEN)]
    changes = [ev.Change(path, "json-lines", "", action, [answer(4)], "", "") for path, action in torn]
    history = four_turns().restart().add(ev.Fault(kind="tear", how="half", changes=changes))
    finding = failed_load(history.add(read(*ALL[:-1], bad_lines=[BadLine(8, 7)])))
    assert ("Line 8 of store" in finding.message, "all of index.json" in finding.message) == (True, True)
    assert finding.advice == f"{advice.EACH_LINE} {advice.RENAME}"


def test_a_record_that_is_damaged_in_a_file_and_in_a_database_is_not_blamed_on_the_file_alone():
    places = [("store", "json-lines"), ("state.db", "sqlite")]
    changes = [ev.Change(path, shape, "line 4", "", [answer(2)], "whole", "wh") for path, shape in places]
    history = four_turns().restart("close").add(ev.Fault(kind="damage", how="truncated", changes=changes))
    finding = failed_load(history.add(read(*without(ALL, answer(2)), bad_lines=[BadLine(4, 3)])))
    assert (finding.stored.where, finding.advice.endswith("each row.")) == (
        "line 4. The fault also changed state.db",
        True,
    )


def test_a_bad_line_in_a_log_does_not_explain_a_load_that_fails_after_a_kill():
    assert "JSON" not in failed_load(four_turns().restart().add(read(*ALL, bad_lines=[BadLine(3, 2)]))).message


@pytest.mark.parametrize(
    ("replay", "fields", "name"),
    [
        (ALL[:3], {}, "stops-at-bad-record"),
        (ALL[:3], {"parent_key": "parent"}, "stops-at-bad-record"),
        (ALL[4:], {}, "starts-behind-bad-record"),
        (ALL[4:], {"parent_key": "parent"}, "broken-chain"),
        ([], {"parent_key": "parent"}, "textless-record"),
    ],
)
def test_the_side_of_the_damage_that_was_lost_names_the_defect(replay, fields, name):
    history = damaged("body-null").add(read(*without(ALL, answer(2)), **fields)).load(replay)
    assert history.judged().findings[0].cause.split(".")[2] == name


def test_a_breach_of_the_first_attempt_is_explained_from_that_attempt():
    first = four_turns().restart().add(read(*ALL[:-2])).load(ALL[:-2]).prompt().time_out()
    history = four_turns().restart().add(read(*ALL)).load().turn().add(ev.FirstAttempt(events=first.events))
    assert history.judged().findings[0].cause == "replay-whole.missing.late-write"


def test_the_stderr_of_the_failing_request_stands_beside_it():
    history = four_turns().add(ev.Stderr(process=1, text="of the last process\n")).restart()
    history.add(ev.Stderr(process=2, text="banner\n")).restore()
    history.add(ev.Stderr(process=2, text="\x1b[31mSyntaxError\x1b[0m: bad\n   ^^^\n    at re"))
    history.respond(error=error()).add(ev.Stderr(process=2, text="ad (agent.js:7)\n"))
    history.open("other").prompt("other").add(ev.Stderr(process=2, text="of a later turn\n", t=1.0)).ask_model()
    finding = history.reply().end().judged().findings[0]
    assert finding.stderr == "SyntaxError: bad\n    at read (agent.js:7)"


def stderr_of(*lines):
    said = ev.Stderr(process=2, text="\n".join(lines))
    return breaks(two_turns().restore().add(said).respond(error=error()), "load-succeeds").stderr.splitlines()


def test_long_stderr_keeps_both_ends_of_what_speaks_of_trouble():
    lines = stderr_of(*["routine"] * 20, "Traceback:", *[f"frame {'x' * 999}"] * 98, "KeyError: text")
    assert [*lines[:2], lines[7], lines[-1]] == [
        "[20 earlier lines]",
        "Traceback:",
        "[88 more lines]",
        "KeyError: text",
    ]
    assert max(map(len, lines)) < 300


def test_of_a_routine_log_only_the_end_is_kept():
    assert stderr_of(*(f"phase {n}" for n in range(20))) == ["[17 earlier lines]", "phase 17", "phase 18", "phase 19"]


def test_the_models_refusal_stands_beside_a_finding_that_does_not_quote_it():
    history = four_turns().restart().load().prompt().ask_model([*ALL[2:], user(5)], refused=["Text must not be empty."])
    findings = {finding.rule: finding.refusal for finding in history.respond(error=error()).judged().findings}
    assert findings == {"context-whole": "Text must not be empty.", "context-accepted": ""}


def test_the_bytes_are_those_of_the_last_fault_before_the_breach():
    later = StoredBytes("store", "line 4", "whole", "wh", "wh{next}")
    other = ev.Change("other", "json-lines", "line 1", "", [Label("user", 9)], "a", "b")
    history = damaged("truncated").restore().respond(error=error())
    assert history.judged().findings[0].stored == StoredBytes("store", "line 4", "whole", "wh")
    history.add(ev.StoreChanged(stored=later)).restart().add(ev.Fault(kind="damage", changes=[other]))
    assert history.judged().findings[0].stored == later


@pytest.mark.parametrize(
    ("context", "words"),
    [([call(2)], "outcome unknown"), ([result(2)], "whose call is gone"), ([call(2), result(2), result(2)], "has two")],
)
def test_each_way_to_unpair_a_call_has_its_own_fix(context, words):
    history = two_turns().load().prompt().ask_model(context, unpaired=["unpaired"]).respond(error=error())
    assert words in next(each.advice for each in history.judged().findings if each.rule == "context-paired")


@pytest.mark.parametrize(
    ("how", "cause"), [("body-null", "textless-record"), ("removed", "agent_message_chunk-content-text")]
)
def test_a_message_with_no_text_is_blamed_on_the_record_only_if_that_lost_its_text(how, cause):
    history = damaged(how).load([*ALL[:3], chunk("agent", "x") | {"content": {"type": "text", "text": None}}, *ALL[4:]])
    assert history.judged().findings[0].cause == f"wire-valid.{cause}"


def test_a_refusal_of_a_long_context_is_shown_as_the_agent_got_it():
    history = AgentHistory().turn()
    for _ in range(2):
        history.prompt().ask_model().add(ev.Fault(kind="context-too-long"), ev.ModelRefused(body='{"code": "long"}'))
        history.respond(error=error())
    assert breaks(history, "context-shortened", warning=True).refusal == '400 {"code": "long"}'


def test_an_explanation_that_crashes_costs_no_verdict(monkeypatch):
    monkeypatch.setattr("acp_recovery.rules.explaining.findings.diagnose", lambda _: 1 / 0)
    assert "ZeroDivisionError" in failed_load(two_turns()).advice


def test_a_turn_that_fails_with_no_load_before_it_gets_no_advice_on_loads():
    live = AgentHistory().turn().prompt().ask_model().respond(error=error())
    loaded = two_turns().load().prompt().ask_model().respond(error=error())
    assert [breaks(each, "session-continues").advice[:14] for each in (live, loaded)] == ["However a turn", ""]


def test_a_turn_that_fails_after_damage_gets_the_advice_for_that():
    history = damaged("body-null").load(without(ALL, answer(2))).prompt().respond(error=error())
    assert history.judged().findings[0].advice == advice.AFTER_DAMAGE["textless-record"]


def test_a_load_that_fails_on_awkward_text_gets_advice_on_line_breaks():
    assert "U+2028" in failed_load(four_turns(scenario="awkward-text").restart("close")).advice
