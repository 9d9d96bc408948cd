"""What an agent is given, what it is refused, and what of the user's stays untouched."""

import os
import socket
from pathlib import Path

import pytest

from acp_recovery.history import events as ev
from acp_recovery.scenario import steps
from agents.rig import Rig, noted, with_notes

SECRET = "sk-Zq81mV0aTr7LwXe4Hb92KdPy6NcUf35GjS"
FOLDERS = {"HOME", "TMPDIR", "NODE_COMPILE_CACHE", "XDG_RUNTIME_DIR"}
FOLDERS |= {f"XDG_{kind}_HOME" for kind in ("CONFIG", "DATA", "STATE", "CACHE")}


def test_the_environment_is_an_allow_list(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "SSH_AUTH_SOCK", "WANTED"):
        monkeypatch.setenv(name, SECRET)
    (tmp_path / "profile.toml").write_text('[env]\nWANTED = "dummy"\nMINE = "${home}"\nGEMINI_API_KEY = ""')
    with Rig("--agent", tmp_path / "profile.toml", "--pass-env", "WANTED", *with_notes(tmp_path, "TellsAll")) as rig:
        rig.run()
    given = noted(tmp_path, "given")
    # Python and macOS add these themselves.
    env = {name: value for name, value in given["env"].items() if name not in ("LC_CTYPE", "__CF_USER_TEXT_ENCODING")}
    for_the_model = {name for name in env if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_GEMINI_"))}
    assert env.keys() - for_the_model == FOLDERS | {"PATH", "WANTED", "MINE"}
    assert [name for name, value in env.items() if value == SECRET] == ["WANTED"]
    assert env["MINE"] == env["HOME"] != os.path.expanduser("~")
    assert [folder for folder in (given["cwd"], *map(env.get, FOLDERS)) if os.path.exists(folder)] == []


def test_a_passed_value_is_in_no_artefact_and_not_on_the_terminal(cli, tmp_path):
    (tmp_path / "agent").mkdir()
    command = [*with_notes(tmp_path / "agent", "TellsAll"), f"--token={SECRET}"]
    passed = ["--pass-env", "TOKEN", "--pass-env", "LOG", "--pass-env", "MODEL"]
    env = os.environ | {"TOKEN": SECRET, "LOG": "failed", "MODEL": "scripted"}
    ran = cli("run", "--scenario", "restart-clean", *passed, *command, env=env)
    assert noted(tmp_path / "agent", "given")["env"]["TOKEN"] == SECRET
    assert (ran.status, ran.report["agent"]["name"]) == (1, "fake ***")
    written = [path.read_text() for path in (tmp_path / "reports").rglob("*") if path.is_file()]
    assert len(written) >= 2
    assert not any(SECRET[:8] in text or SECRET[-8:] in text for text in (ran.stdout, ran.stderr, *written))


def test_only_the_test_tool_is_approved_and_no_other_command_or_outside_file_is_served(agent):
    rig = agent("AsksForEverything", "TellsAll")
    rig.run(steps.Scenario(step=(steps.Turn(tools=(("ok",),)),)))
    answers = noted(rig.folder, "answers")
    chosen = {name: answers.pop(name)["result"]["outcome"]["optionId"] for name in ("ahead", "test", "shell", "alike")}
    assert chosen == {"ahead": "reject_once", "test": "allow_once", "shell": "reject_once", "alike": "reject_once"}
    assert ["acp-recovery refused" in answer["error"]["message"] for answer in answers.values()] == [True] * 3
    assert not (rig.folder / "wanted").exists()
    offered = noted(rig.folder, "given")["initialize"]["clientCapabilities"]
    assert (offered.pop("fs"), offered.pop("terminal")) == ({"readTextFile": True, "writeTextFile": True}, True)
    assert offered == {"session": {"notices": {}, "compaction": {}}, "plan": {}, "subagents": {}}


@pytest.mark.parametrize("network", [False, True])
def test_the_machines_own_loopback_is_reached_only_with_network(tmp_path, monkeypatch, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        with Rig("--pass-env", "PORT", *["--network"] * network, *with_notes(tmp_path, "CallsThePort")) as rig:
            preflight = rig.preflight()
    assert preflight.problem == ""
    assert noted(tmp_path, "reached") == ("network not restricted" in preflight.isolation)
    if not network and "loopback only" not in preflight.isolation:
        pytest.skip("this machine allows no network namespace, and the report says so")
    assert noted(tmp_path, "reached") == network


def assert_outside_is_as_written(folder):
    copies = list((folder / "outside").glob("*/*.jsonl"))
    assert len(copies) == 3 * len(list(folder.glob("written-*"))) > 0
    for copy in copies:
        assert copy.read_bytes() == (folder / f"written-{copy.parent.name}").read_bytes()


def test_no_store_fault_goes_through_a_link(tmp_path):
    with Rig(*with_notes(tmp_path, "LinksOutside")) as rig:
        facts = rig.preflight(test_store=True).facts
        for scenario in ("body-truncated", "all-bodies-missing", "torn-tail"):
            rig.run(scenario, facts)
            changes = [
                change for event in rig.history.events if isinstance(event, ev.Fault) for change in event.changes
            ]
            assert changes
            assert all(Path(change.path).stem.isalnum() for change in changes)
    assert_outside_is_as_written(tmp_path)
