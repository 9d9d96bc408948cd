"""Agents behind the official Node SDK's own HTTP server, which answers a v1 load on another stream than its replay."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from certification.rig import applicable, assert_certified
from variants.registry import PROFILE, SCRIPT

SDK = "@agentclientprotocol/sdk@2.16.0"
REFERENCE = [sys.executable, "-m", "acp_recovery.reference.agent"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A function from a script and its arguments to the options that run it."""
    folder = tmp_path_factory.mktemp("node")
    shutil.copytree(SCRIPT.with_name("node"), folder, dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--prefix", folder, "--ignore-scripts", SDK], check=True)
    return lambda script, *words: ["--transport", "http", "--", "node", folder / script, "${port}", *words]


def exercised(ran):
    return {rule for result in ran.report["results"] for rule in result["exercised"]}


def test_an_agent_on_the_sdk_is_certified_and_the_report_says_what_was_not_judged(cli, node):
    ran = cli("run", *node("agent.mjs"))

    assert (ran.status, ran.report["certified_level"]) == (0, "damage"), ran.stdout
    assert "replay-before-response" not in exercised(ran)
    assert "came on two streams" in ran.stdout
    checked = cli("check", Path("reports/latest/histories/restart-clean.jsonl"))
    assert (checked.status, "came on two streams" in checked.stdout) == (0, True)


@pytest.mark.parametrize("protocol", [1, 2])
def test_the_reference_is_certified_through_the_sdk_client_and_server(cli, node, protocol):
    ran = cli("run", "--agent", PROFILE, "--protocol", protocol, *node("relay.mjs", *REFERENCE))

    assert_certified(ran, set(applicable("http", protocol)) - {"upgrade"})
    assert ("replay-before-response" in exercised(ran)) == (protocol == 2)


@pytest.mark.parametrize(
    ("defect", "rule"), [("replays-at-next-prompt", "replay-before-response"), ("never-replays", "replay-whole")]
)
def test_a_replay_that_comes_late_or_never_fails(cli, node, defect, rule):
    ran = cli("run", "--scenario", "restart-clean", *node("relay.mjs", sys.executable, SCRIPT, defect))

    assert [finding["rule"] for finding in ran.report["results"][0]["findings"]] == [rule]
