"""From the outcomes of rules to a status, and to causes."""

import re
from pathlib import Path

import pytest

from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.controls import controls_for
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.scenario.steps import SECOND_TRY
from rules.builder import (
    EARLIER,
    AgentHistory,
    ClientHistory,
    answer,
    breaks,
    call,
    error,
    holds,
    two_turns,
    user,
)


@pytest.mark.parametrize("rule", ALL_RULES)
def test_every_rule_is_named_by_a_test_in_this_folder(rule):
    assert any(re.search(rf'"{rule}[".]', path.read_text()) for path in Path(__file__).parent.glob("test_*.py"))


def test_a_history_that_only_shows_a_valid_wire_is_no_pass():
    assert AgentHistory().turn().judged().status == "inconclusive"
    assert AgentHistory().turn().restart().restore().show(user(1)).restart().judged().status == "inconclusive"


@pytest.mark.parametrize("ending", ["skipped", "inconclusive"])
def test_an_abandoned_scenario_cannot_pass_but_can_fail(ending):
    abandoned = ev.Abandoned(status=ending, reason="Why.")
    judged = two_turns().load().add(abandoned).judged()
    assert (judged.status, judged.reason) == (ending, "Why.")
    assert two_turns().load([]).add(abandoned).judged().status == "failed"


def test_a_rule_that_crashes_leaves_the_scenario_inconclusive(monkeypatch):
    monkeypatch.setattr(ALL_RULES["no-rerun"], "check", lambda _: 1 / 0)
    judged = two_turns().load().judged()
    assert (judged.status, "no-rerun crashed" in judged.reason) == ("inconclusive", True)


def test_racy_softens_only_the_findings_about_the_turn_in_flight():
    def replayed(*items):
        return AgentHistory(racy=True).turn().turn_until_tool().restart().load(items)

    assert "Timing" in breaks(replayed(*EARLIER, call(2)), "nothing-pending", warning=True).message
    breaks(replayed(user(1)), "replay-whole.missing")
    breaks(AgentHistory(racy=True).turn().turn_until_tool().restart().restore().respond(error=error()), "load-succeeds")


def retried_after(first):
    return two_turns().load().turn().add(ev.FirstAttempt(events=first.events))


def test_a_hang_that_did_not_repeat_is_a_warning_and_one_that_did_an_error():
    hung = two_turns().restore().time_out()
    breaks(retried_after(hung), "no-hang.once", warning=True)
    breaks(two_turns().restore().time_out().add(ev.FirstAttempt(events=hung.events)), "load-succeeds.timeout")
    holds(two_turns().load(), "no-hang")


def test_the_other_findings_of_a_first_attempt_stand():
    history = retried_after(two_turns().load([]).prompt().time_out())
    finding = breaks(history, "replay-whole.missing", "no-hang.once")
    assert (finding.message.startswith("In the first attempt"), finding.event) == (True, len(history.events) - 1)


def test_a_client_that_hung_once_gets_a_warning():
    hung = ClientHistory().begin().add(ev.TimedOut(connection=0, waiting_for="turn 1", seconds=60))
    breaks(ClientHistory().turn().add(ev.FirstAttempt(events=hung.events)), "turn-settles.once", warning=True)


def test_a_defect_of_the_previous_release_is_named_as_such_and_covers_no_more_than_it_lost():
    def upgraded(*replayed):
        history = AgentHistory().turn().turn().restart().load(replayed)
        return history.add(ev.PreviousBreach(rule="replay-whole", kind="missing", turns=[2]))

    assert "previous release" in breaks(upgraded(*EARLIER[:3]), "replay-whole.missing", warning=True).message
    breaks(upgraded(), "replay-whole.missing")
    breaks(upgraded(user(1), user(1), *EARLIER[1:]), "replay-once.message")


def test_an_upgrade_is_skipped_if_the_previous_release_cannot_load_its_own_session():
    history = two_turns().restore().respond(error=error())
    assert history.add(ev.PreviousBreach(rule="load-succeeds", kind="timeout", turns=[])).judged().status == "skipped"


@pytest.mark.parametrize(("scenario", "status"), [("restart-clean", "inconclusive"), ("long-history", "passed")])
def test_a_level_cannot_be_earned_with_excuses(scenario, status):
    history = AgentHistory(scenario=scenario).turn().restart().resume().turn(context=[user(2)]).control([user(2)])
    judged = history.judged()
    assert (judged.status, [each.rule for each in judged.excuses]) == (status, ["context-whole"])


def test_a_core_scenario_needs_a_replay_only_of_an_agent_that_has_one():
    assert AgentHistory(scenario="restart-clean").turn().restart().resume().turn().judged().status == "passed"
    assert AgentHistory(scenario="restart-clean").turn().restart().load().judged().status == "inconclusive"


def read_control(scenario, control):
    view = AgentView(ev.History(scenario.header, scenario.events))
    return [(each.turn, each.answered) for each in controls_for(view, ev.History(control.header, control.events))]


def test_a_control_speaks_for_the_turns_after_the_fault_that_it_played_and_for_later_ones():
    scenario = AgentHistory().turn().restart().load().turn().turn()
    assert read_control(scenario, AgentHistory().turn().turn().turn().turn()) == [(2, True), (3, True), (4, True)]
    assert read_control(scenario, AgentHistory().turn().turn()) == [(2, True), (3, False)]
    assert read_control(scenario, AgentHistory().turn().turn().restart().load().turn()) == [(2, True), (3, False)]


def test_a_control_that_played_a_turn_twice_proves_nothing_from_there_on():
    control = AgentHistory().turn()
    control.number = SECOND_TRY
    control.turn().number = 1
    assert read_control(AgentHistory().turn().restart().load().turn(), control.turn()) == [(2, False)]


def test_a_finding_points_at_the_first_breach_and_counts_them_all():
    history = AgentHistory().turn().turn().restart().load([answer(1), user(1), answer(2), user(2)])
    finding = breaks(history, "replay-ordered")
    assert (finding.times, answer(1).begin in str(history.events[finding.event])) == (2, True)
