"""`acp-recovery client`, as a user runs it."""

import json
import re
import sys
from pathlib import Path

import pytest

from acp_recovery.config.client_profile import ClientProfile
from acp_recovery.faults import fault_in
from acp_recovery.history import events as ev
from acp_recovery.history.events import DRIVER
from acp_recovery.history.file import read_history
from acp_recovery.protocol.schema import schema_for
from acp_recovery.rules.client import CLIENT_RULES
from acp_recovery.scenario.catalogue import client_catalogue
from acp_recovery.scenario.client_steps import ClientScenario
from acp_recovery.tomlfile import parse_toml
from clients.client_rig import VARIANTS

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/recovering-clients.md").read_text()


def test_the_reference_client_passes_every_scenario_and_exercises_every_rule(cli):
    ran = cli("client", "-n", "2")
    assert ran.status == 0, ran.stdout
    results = ran.report["results"]
    assert {result["scenario"]: result["status"] for result in results} == {
        each.id: "passed" for each in client_catalogue()
    }
    assert {rule for result in results for rule in result["exercised"]} == set(CLIENT_RULES)
    assert (ran.report["certified_level"], ran.report["run"]["kind"]) == ("none", "client")
    for scenario in client_catalogue():
        events = read_history(ran.folder / f"reports/latest/histories/{scenario.id}.jsonl").events
        landed = {event.kind for event in events if isinstance(event, ev.Fault)}
        assert landed >= {fault_in(fault.effect, fault.on) for fault in scenario.faults}
        sent = [event.message for event in events if isinstance(event, ev.Sent) and event.connection != DRIVER]
        updates = [message["params"]["update"] for message in sent if message.get("method") == "session/update"]
        assert not any(map(schema_for(scenario.protocol).update_problem, updates)), scenario.id
        assert len(updates) >= 5000 or "burst" not in scenario.id
    huge = (ran.folder / "reports/latest/histories/answer-huge-line.jsonl").read_text()
    assert max(map(int, re.findall(r"\[(\d+) bytes of padding", huge))) > 20 * 2**20 - 10


def test_a_finding_fails_the_run_is_found_again_by_check_and_can_be_a_baseline(cli, tmp_path):
    command = json.dumps([sys.executable, str(VARIANTS), "no-blind-resend"])
    (tmp_path / "my client.toml").write_bytes(f"\ufeffcommand = {command}\r\n".encode())
    words = ["client", "--client", "my client.toml", "--scenario", "die-in-prompt"]
    ran = cli(*words)
    [finding] = ran.report["results"][0]["findings"]
    assert (ran.status, ran.report["agent"]["name"], finding["rule"]) == (1, "no-blind-resend", "no-blind-resend")
    assert finding["reproduce"] == "acp-recovery client --client 'my client.toml' --scenario die-in-prompt"
    checked = cli("check", "reports/latest/histories")
    assert (checked.status, "no-blind-resend" in checked.stdout) == (1, True)
    assert cli(*words, "--baseline", "known.toml", "--update-baseline").status == 0
    assert "no-blind-resend" in (tmp_path / "known.toml").read_text()


def test_a_driver_that_does_not_start_is_reported_once(cli, tmp_path):
    (tmp_path / "c.toml").write_text('command = ["sh", "-c", "echo no module named acme >&2; exit 7"]')
    ran = cli("client", "--client", "c.toml")
    assert (ran.status, ran.report["verdict"]) == (3, "inconclusive")
    said = " ".join((ran.stdout + ran.stderr).split())
    assert (said.count("no module named acme"), said.count("status 7")) == (1, 1)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("", ["--client", "refrence"], 'Did you mean "reference"?'),
        ("", ["--client", "none.toml"], "none.toml: cannot read"),
        ("", ["--scenario", "load-nul"], 'Did you mean "load-null"?'),
        ("command = []", ["--client", "x.toml"], "x.toml: command:"),
        ('command = ["no-such-driver"]', ["--client", "x.toml"], "is not on PATH"),
        ('command = ["${pyton}"]', ["--client", "x.toml"], 'Did you mean "python"?'),
        ('command = ["sh"]\nfeatures = ["backlogs"]', ["--client", "x.toml"], 'Did you mean "backlog"?'),
        ('[[step]]\ndo = "turn"\nrepeat = 201', ["--scenario", "x.toml"], "up to 200 turns"),
        ('[[step]]\ndo = "fault"\non = "seed"\neffect = "null"', ["--scenario", "x.toml"], 'cannot suffer "null"'),
        ('step = [{do = "fault", on = "setting", effect = "die"}]', ["--scenario", "x.toml"], 'a "choose" step'),
        ('protocol = 2\nmessage_ids = false\nstep = [{do = "turn"}]', ["--scenario", "x.toml"], "has an id"),
        ('transport = "http"\nstep = [{do = "turn"}]', ["--scenario", "x.toml"], "cannot be certified over HTTP"),
        (
            'transport = "ws"\nstep = [{do = "fault", on = "restore", effect = "late"}]',
            ["--scenario", "x.toml"],
            "needs stdio",
        ),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, text, words, message):
    (tmp_path / "x.toml").write_text(text)
    ran = cli("client", *words)
    assert (ran.status, message in ran.stderr) == (2, True), ran.stderr


def test_the_manual_has_valid_examples_and_names_every_scenario():
    profile, scenario = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert "backlog" in parse_toml(profile, ClientProfile, "manual").features
    assert parse_toml(scenario, ClientScenario, "manual").faults
    assert [each.id for each in client_catalogue() if f"`{each.id}`" not in MANUAL] == []
