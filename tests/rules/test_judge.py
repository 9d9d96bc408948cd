"""From the outcomes of rules to a status, and to causes."""

import re
from pathlib import Path

import pytest

from acp_recovery.history import events as ev
from acp_recovery.history.controls import controls_in
from acp_recovery.rules.judge import ALL_RULES
from rules.builder import (
    EARLIER,
    AgentHistory,
    answer,
    breaks,
    error,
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


def test_a_finding_in_a_racy_scenario_is_a_warning():
    history = AgentHistory(racy=True).turn().restart().load([user(1)])
    breaks(history, "replay-whole.missing", warning=True)
    assert history.judged().status == "passed"


def test_a_finding_points_at_the_first_breach_and_counts_them_all():
    history = AgentHistory().turn().turn().restart().load([answer(1), user(1), answer(2), user(2)])
    finding = breaks(history, "replay-ordered")
    assert (finding.times, answer(1).begin in str(history.events[finding.event])) == (2, True)


@pytest.mark.parametrize(
    ("one", "other", "causes"),
    [
        (error(message="No session 6cf99126-6689 in /tmp/a/b"), error(message="No session ses_0a1 in /var/c/d"), 1),
        (error(-32603), error(-32002), 2),
        (error(message="no body"), error(message="locked"), 2),
    ],
)
def test_the_agents_own_words_tell_causes_apart_but_its_ids_and_paths_do_not(one, other, causes):
    findings = [breaks(two_turns().restore().respond(error=each), "load-succeeds") for each in (one, other)]
    assert len({finding.cause for finding in findings}) == causes


def test_which_messages_are_missing_is_no_part_of_a_cause():
    assert (
        len({breaks(two_turns().load(left), "replay-whole").cause for left in ([user(1)], [user(1), answer(1)])}) == 1
    )


def test_a_control_counts_a_turn_only_if_it_ran_before_any_recovery():
    history = AgentHistory().turn().turn(tool="ok").restart().load().turn()
    controls = controls_in(ev.History(history.header, history.events), 4)
    assert [(each.answered, each.tools_ran) for each in controls] == [
        (True, False),
        (True, True),
        *[(False, False)] * 2,
    ]
    assert controls[1].context == [end for label in EARLIER[:3] for end in (label.begin, label.end)]
