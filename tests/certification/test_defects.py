import shlex

import pytest

from acp_recovery.rules.agent import AGENT_RULES
from certification.rig import skip_if_no_disk_can_be_filled
from variants import DEFECTS

pytestmark = pytest.mark.slow

NEED_A_REPLAY = {"nothing-pending", "replay-whole", "tools-replayed", "replay-ordered", "roles-kept", "loss-reported"}


def test_every_rule_has_an_agent_that_breaks_it_and_no_other():
    alone = {rule for agent in DEFECTS.values() if len(agent.breaks) == 1 for rule in agent.breaks}
    assert alone == set(AGENT_RULES)


@pytest.mark.parametrize("agent", DEFECTS.values(), ids=DEFECTS)
def test_a_defect_breaks_exactly_its_rules(run_variant, agent):
    [(result, history)] = run_variant(agent)
    skip_if_no_disk_can_be_filled(result)

    expected = {rule: AGENT_RULES[rule].severity for rule in agent.breaks}
    expected |= dict.fromkeys(agent.warns, "warning")
    assert {finding.rule: finding.severity for finding in result.findings} == expected, result.reason
    assert result.status == ("failed" if "error" in expected.values() else "passed")
    assert all(0 <= finding.event < len(history.events) for finding in result.findings)


def test_a_failed_load_is_one_finding_which_its_own_command_repeats(cli):
    ran = cli("run", "--scenario", "body-missing", *DEFECTS["throws-on-bodiless"].options)

    [result] = ran.report["results"]
    [finding] = result["findings"]
    assert (ran.status, ran.report["verdict"], finding["rule"]) == (1, "failed", "load-succeeds")
    assert "has no body" in finding["message"]
    assert "load-succeeds" in result["exercised"]
    assert result["exercised"].keys().isdisjoint({*NEED_A_REPLAY, "session-continues", "context-whole"})

    again = cli(*shlex.split(finding["reproduce"])[1:])
    assert (again.status, again.report["results"][0]["findings"][0]["message"]) == (1, finding["message"])
