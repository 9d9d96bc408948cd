"""A service is there for the agent, and what goes wrong with it is never the agent's fault."""

import json
import socket
import sys

import pytest

from acp_recovery.scenario.steps import Recover, Stop, Turn
from acp_recovery.scenario.traits import scenario_of
from agents.rig import BRIEF, SHORT, Rig
from services.toys import HERE, SERVICE, set_modes, toy_options

pytestmark = pytest.mark.slow

READY = [sys.executable, "-S", "-c", f"import sys; sys.path[0] = {str(HERE)!r}; from toy_client import *; ask('read')"]


def test_it_outlives_the_agent_and_is_empty_in_each_scenario(toy_rig):
    rig = toy_rig("audits")
    for _ in range(2):
        assert rig.run(BRIEF).status == "passed"
    # The toy server reads its log as it starts. With an earlier scenario in it, a second record would be damaged.
    rig = toy_rig()
    facts = rig.preflight(test_store=True).facts
    for _ in range(2):
        assert rig.run("body-truncated", facts).status == "passed"
        assert [len(event.changes) for event in rig.history.events if getattr(event, "changes", None)] == [1]
        assert rig.history.starts == 3


@pytest.mark.parametrize(
    ("mode", "phrases"),
    [
        ("exits", ["exited with status 1 as it started", "toy: bad configuration"]),
        ("daemon", ["exited with status 0", "must stay in the foreground", "toy: starting"]),
        ("never-listens", ["was not ready in 2 s", "never listened on ${service_port}", "toy: starting"]),
    ],
)
def test_one_that_does_not_start_is_the_problem_of_the_preflight(toy_rig, mode, phrases):
    problem = toy_rig(mode).preflight(timeout=SHORT).problem
    assert problem.startswith('The service "python')
    assert [phrase for phrase in phrases if phrase not in problem] == [], problem


def test_the_command_says_it_once_and_the_doctor_too(cli, tmp_path):
    options = toy_options(tmp_path, "exits")
    ran = cli("run", *options)
    assert (ran.stdout + ran.stderr).count("toy: bad configuration") == 1
    assert (ran.status, ran.report["certified_level"], ran.report["agent_starts"]) == (3, "none", 0)
    doctor = cli("doctor", *options)
    assert (doctor.status, doctor.stdout.split()[:3]) == (3, ["no", "Services", "run"])


@pytest.mark.parametrize(
    ("prompt", "phrase"), [("Please die", "toy: out of memory"), ("Please freeze", "stopped answering")]
)
def test_one_that_fails_in_a_scenario_leaves_the_agent_unjudged(toy_rig, prompt, phrase):
    scenario = scenario_of([Turn(), Stop(), Recover(), Turn(prompt=prompt), Stop(), Recover(), Turn()])
    result = toy_rig().run(scenario, timeout=SHORT)
    assert (result.status, result.findings, result.unjudged) == ("inconclusive", [], True)
    assert phrase in result.reason


def test_a_server_that_dies_under_a_script_that_lives_on(tmp_path):
    service = {"command": ["sh", "-c", '"$@"; sleep 600', "sh", *SERVICE["command"]]}
    with Rig(*toy_options(tmp_path, service=[service])) as rig:
        result = rig.run(scenario_of([Turn(), Stop(), Recover(), Turn(prompt="Please die")]))
    assert (result.status, result.findings) == ("inconclusive", [])
    assert "stopped listening" in result.reason


def test_setup_runs_once_and_the_agent_waits_for_ready(tmp_path):
    setup = ["sh", "-c", 'echo ran >> "$TOY_OUTSIDE/setups" && mkdir "$0"', "${home}/data"]
    service = {"setup": setup, "command": [*SERVICE["command"][:-1], "${home}/data"], "ready": READY}
    with Rig(*toy_options(tmp_path, "warms-up", service=[service])) as rig:
        assert [rig.run().status for _ in range(2)] == ["passed", "passed"]
        set_modes(tmp_path, "never-listens")
        problem = rig.preflight(timeout=SHORT).problem
    assert (tmp_path / "outside/setups").read_text() == "ran\n"
    assert "`ready` command exited with status 1" in problem
    assert "ConnectionRefusedError" in problem


def test_a_setup_that_fails(tmp_path):
    service = SERVICE | {"name": "db", "setup": ["sh", "-c", "echo no room >&2; exit 4"]}
    with Rig(*toy_options(tmp_path, service=[service])) as rig:
        problem = rig.preflight().problem
    assert problem == 'The setup of the service "db" exited with status 4. The end of its output:\nno room'


def test_several_services_have_their_own_ports_homes_files_and_sockets(tmp_path):
    script = """if True:
        import json, os, socket, sys, time
        seen = [*sys.argv[1:], open(sys.argv[-1]).read(), os.listdir()]
        json.dump(seen, open(os.environ["TOY_OUTSIDE"] + "/seen", "w"))
        local = socket.create_server("first.sock", family=socket.AF_UNIX)
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        time.sleep(600)"""
    first = {"command": [sys.executable, "-c", script, "${service_port}", "${toy_port}", "${home}/first.conf"]}
    finds_socket = ["sh", "-c", 'test -S "$HOME/first.sock" && exec "$@"', "sh", *SERVICE["command"][:2]]
    options = toy_options(
        tmp_path,
        env={"TOY_PORT": "${toy_port}"},
        service=[first, SERVICE | {"name": "toy"}],
        files={"first.conf": "port ${service_port}", "agent.conf": ""},
    )
    with Rig(*options, "--", *finds_socket, HERE / "toy_agent.py") as rig:
        assert rig.run().status == "passed"
    own, other, _, settings, files = json.loads((tmp_path / "outside/seen").read_text())
    assert own != other
    assert (settings, files) == (f"port {own}", ["first.conf"])


def test_the_previous_release_has_the_same_database(cli, tmp_path):
    previous = f"env TOY_PORT=${{service_port}} {sys.executable} {HERE / 'toy_agent.py'}"
    ran = cli("run", *toy_options(tmp_path), "--scenario", "upgrade", "--previous", previous)
    assert [result["status"] for result in ran.report["results"]] == ["passed"]


def test_nothing_is_started_or_imported_for_an_agent_that_is_already_running(tmp_path):
    missing = {"export": ["no-such-export", "${folder}"], "import": ["no-such-import", "${folder}"]}
    options = toy_options(tmp_path, service=[{"command": ["no-such-server"]}], store=missing)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Rig(*options, "--url", f"ws://127.0.0.1:{unused.getsockname()[1]}/acp") as rig:
            assert "Check that the agent is running" in rig.preflight(test_store=True).problem
