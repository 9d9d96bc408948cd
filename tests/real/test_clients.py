"""Real clients against the faulty agent, and the reference client against a real agent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from acp_recovery.config.install import install
from acp_recovery.config.profile import load_profile
from acp_recovery.scenario.catalogue import client_catalogue
from clients.client_rig import rules_broken, run_client, variant, variant_names

BROKEN = {
    "acpx": {"no-silent-amnesia"},
    "band": {"seed-survives-failure", "seed-keeps-newest", "replay-not-live", "replay-not-stored", "open-call-ended"},
}
FINE = ("passed", "skipped")
SPREAD = ("miss-with-backlog", "die-in-seed", "load-fails-half-way", "v2-die-in-prompt")


@pytest.mark.parametrize("client", BROKEN)
def test_the_verdict_on_a_real_client(cli, client):
    ran = cli("client", "--client", client, "--install", "-n", "2")
    results = ran.report["results"]
    assert ran.status == 1
    assert {finding["rule"] for result in results for finding in result["findings"]} == BROKEN[client]
    assert "inconclusive" not in {result["status"] for result in results}


@pytest.mark.parametrize("name", variant_names("CORRECT"))
def test_a_correct_variant_gets_no_finding_in_the_whole_catalogue(name):
    results = [run_client(variant(name), scenario) for scenario in client_catalogue()]
    assert [(each.scenario, each.reason, each.findings) for each in results if each.status not in FINE] == []


@pytest.mark.parametrize("name", variant_names("DEFECTS"))
def test_a_defect_breaks_no_other_rule_in_other_scenarios(name):
    results = [run_client(variant(name), scenario) for scenario in SPREAD]
    assert rules_broken(*results) <= {name.partition(":")[0]}


def test_a_client_that_waits_for_ever_is_caught():
    result = run_client(variant("turn-settles:waits"), "restore-hangs", timeout=36)
    assert (rules_broken(result), "never ended" in result.findings[0].message) == ({"turn-settles"}, True)


def test_the_conversation_survives_a_real_agent_whose_home_is_wiped(tmp_path):
    install(load_profile("opencode").install, print)
    script = Path(__file__).with_name("wiped_home.py")
    done = subprocess.run([sys.executable, script, "opencode", tmp_path / "box"], stdout=subprocess.PIPE, check=True)
    before, after = json.loads(done.stdout)
    assert before["session"] != after["session"]
    assert ("8443" in before["context"], "heron-7" in before["context"]) == (True, False)
    assert [after["context"].count(text) for text in ("8443", "heron-7", "Which port and which host?")] == [1, 1, 1]
