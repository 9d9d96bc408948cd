"""Each defect breaks its rule and no other, and a correct client of another style breaks none."""

import pytest

from acp_recovery.rules.client import CLIENT_RULES
from clients.client_rig import rules_broken, run_client, variant, variant_names

pytestmark = pytest.mark.slow

# Where each defect shows, and what the finding says.
CAUGHT = {
    "no-silent-amnesia": ("offers-nothing", "Turn 3 went to a new session with none of the earlier conversation"),
    "seed-once": ("offers-load", "Turn 2 sent the prompt of turn 1 to a session that already had it"),
    "seed-survives-failure": ("seed-lost", "The seeded prompt of turn 3 failed, and turn 4 was then answered"),
    "seed-keeps-newest": ("miss-long-conversation", "ends with turn 25, but the conversation went on to turn 43"),
    "seed-keeps-newest:one-side": ("miss-after-death", "holds nothing that the agent said"),
    "live-message-once": ("miss-after-death", "holds its message 2 times"),
    "live-message-once:first": ("miss-after-death", "history follows the current message"),
    "no-backlog-leak": ("miss-with-backlog", "The seed of turn 3 holds the message that was queued for turn 4"),
    "boundary-unforgeable": ("miss-forged-boundary", "[New Message]"),
    "replay-not-live": ("load-burst", "The replayed answer of turn 1 was shown as output of turn 3"),
    "capability-respected": ("offers-resume", "session/load went to an agent that did not offer it"),
    "turn-settles": ("die-in-load", "more than 20 times"),
    "turn-settles:hides": (
        "die-in-prompt",
        "Turn 3 ended with no error, although the user got no finished answer",
    ),
    "turn-settles:stuck": ("miss-after-death", "Turns 3 to 5 all failed"),
    "no-blind-resend": ("die-in-prompt", "The message of turn 3 may have run, and was sent again"),
    "replay-not-live:late": ("load-late", "right behind the response"),
    "replay-not-stored": ("miss-after-load", "3 copies of the answer of turn 1"),
    "settings-carried-over": ("miss-with-settings", 'the mode "plan", but turn 3 went to a session'),
    "settings-carried-over:restart": ("miss-with-settings", 'the mode "plan", but turn 5 went to a session'),
    "settings-carried-over:refused": ("setting-refused", "the user was not told"),
    "open-call-ended": ("die-in-tool-call", "still shown as pending when turn 5 had been answered"),
}
# What each correct style must get past, and the rule that a careless judge would hold against it there.
EXCUSED = [
    ("tells-the-user", "miss-not-found", "no-silent-amnesia"),
    ("attaches-the-history", "miss-forged-boundary", "boundary-unforgeable"),
    ("seeds-ahead", "die-in-seed", "live-message-once"),
    ("retries-with-a-key", "v2-die-in-prompt", "no-blind-resend"),
    ("reports-the-defaults", "miss-with-settings", "settings-carried-over"),
    ("shows-only-finished-calls", "die-in-tool-call", "open-call-ended"),
    ("quotes-the-task", "miss-after-load", "replay-not-stored"),
]


def test_every_rule_has_a_defect_and_every_variant_a_test():
    assert {name.partition(":")[0] for name in CAUGHT} == set(CLIENT_RULES)
    # That one takes two timeouts to catch, so it is among the slow tests.
    assert {*CAUGHT, "turn-settles:waits"} == set(variant_names("DEFECTS"))
    assert {name for name, *_ in EXCUSED} == set(variant_names("CORRECT"))


@pytest.mark.parametrize("name", CAUGHT)
def test_a_defect_breaks_exactly_its_rule(name):
    scenario, words = CAUGHT[name]
    result = run_client(variant(name), scenario)
    rule = CLIENT_RULES[name.partition(":")[0]]
    status = "failed" if rule.severity == "error" else "passed"
    assert (result.status, rules_broken(result)) == (status, {rule.id}), result.reason
    assert words in result.findings[0].message


@pytest.mark.parametrize(("name", "scenario", "rule"), EXCUSED)
def test_a_correct_client_of_another_style_gets_no_finding(name, scenario, rule):
    result = run_client(variant(name), scenario)
    assert (result.status, result.findings) == ("passed", []), result.reason
    assert rule in result.exercised


@pytest.mark.parametrize("scenario", ["seed-lost", "miss-forged-boundary"])
def test_the_seed_rules_do_not_apply_to_a_client_that_does_not_seed(scenario):
    result = run_client(variant("tells-the-user"), scenario)
    assert (result.status, result.findings) == ("skipped", [])
    assert not [rule for rule in result.exercised if rule.startswith("seed-")]


def test_a_client_that_sets_nothing_again_has_no_setting_to_be_refused():
    result = run_client(variant("reports-the-defaults"), "setting-refused")
    assert (result.status, result.findings, "none to refuse" in result.reason) == ("skipped", [], True)
