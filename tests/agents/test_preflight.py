"""An agent that cannot be tested gets one message that says what to do."""

import socket

import pytest

from acp_recovery.config.resolve import target_of
from acp_recovery.errors import UsageError
from agents.rig import SHORT, Rig, broken, fake, read_options


def test_a_sound_agent_has_no_problem(agent):
    preflight = agent().preflight()
    assert preflight.problem == ""
    assert preflight.facts.tool_works


@pytest.mark.parametrize(
    ("quirks", "phrases"),
    [
        (["initialize:die"], ["before it answered initialize", "--acp", "status 1", "usage: fake"]),
        (["initialize:fail_as_a_shim"], ["version manager's shim", "No version is set"]),
        (["RefusesInitialize"], ["refused initialize", "Invalid params"]),
        (["SpeaksTheFuture"], ["answered protocolVersion 7"]),
        (["WantsLogin"], ["wants a login", "auth_method", "It offers: token"]),
        (["WantsKey"], ["mentions a key or a login", "dummy key", "No API key is set"]),
        (["ClaimsNothing"], ["neither session/load nor session/resume"]),
        (["session/new:die"], ["before it opened a session", "usage: fake"]),
        (["OwnModel"], ["never called the scripted model", "${model_url}", "--model own"]),
        (["OwnModel", "session/prompt:post_elsewhere"], ["never called the scripted model", "POST /api/generate"]),
    ],
    ids=lambda value: value[0],
)
def test_the_problem_is_named_with_what_to_do(agent, quirks, phrases):
    preflight = agent(*quirks).preflight()
    assert [phrase for phrase in phrases if phrase not in preflight.problem] == [], preflight.problem


@pytest.mark.parametrize(
    ("quirk", "phrase"),
    [
        ("initialize:hang", "never answered initialize"),
        ("StringIds", "a response to no open request (id '1')"),
        ("session/new:hang", "did not answer session/new"),
        ("session/prompt:hang", "did not answer the prompt of turn 1"),
    ],
)
def test_silence_costs_one_timeout(agent, quirk, phrase):
    preflight = agent(quirk).preflight(timeout=SHORT)
    assert phrase in preflight.problem
    assert "raise --timeout" in preflight.problem
    assert preflight.agent_starts == 1


def test_an_agent_that_does_not_speak_v2_is_told_which_version_to_ask_for(tmp_path):
    with Rig("--protocol", 2, "--", *fake(tmp_path)) as rig:
        assert "The agent answered in ACP v1, not v2. Run with --protocol 1." in rig.preflight().problem
        fake(tmp_path, "EchoesVersion")
        assert "echoed protocolVersion 2, but answered in ACP v1" in rig.preflight().problem


def test_a_command_that_never_listens_on_its_port(tmp_path):
    with Rig("--", *fake(tmp_path), "${port}") as rig:
        problem = rig.preflight(timeout=SHORT / 2).problem
    assert "Check that the command serves ACP over WebSocket on ${port}" in problem
    assert "could not connect" in problem


def test_a_script_whose_interpreter_is_missing(tmp_path):
    (tmp_path / "agent").write_text("#!/no/such/python\n")
    (tmp_path / "agent").chmod(0o755)
    with Rig("--", tmp_path / "agent") as rig:
        assert "Check the #! line" in rig.preflight().problem


def test_auth_method_logs_in_at_each_start(tmp_path):
    (tmp_path / "profile.toml").write_text('auth_method = "token"')
    with Rig("--agent", tmp_path / "profile.toml", "--", *fake(tmp_path, "WantsLogin")) as rig:
        result = rig.run()
    assert (result.status, result.agent_starts, broken(result)) == ("passed", 2, {})


def test_the_command_says_it_once_and_passes_nothing(cli, tmp_path):
    ran = cli("run", "--", *fake(tmp_path, "WantsLogin"))
    assert ran.status == 3
    assert (ran.stdout + ran.stderr).count("wants a login") == 1
    assert (ran.report["verdict"], ran.report["certified_level"], ran.report["agent_starts"]) == (
        "inconclusive",
        "none",
        1,
    )
    assert {result["status"] for result in ran.report["results"]} == {"inconclusive"}


def test_a_command_that_does_not_exist_is_wrong_usage(cli):
    ran = cli("run", "--", "no-such-agent")
    assert ran.status == 2
    assert (
        ran.stderr == 'acp-recovery: The program "no-such-agent" is not on PATH. Install it, or correct the command.\n'
    )


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--timeout", "0"], "not a number of seconds"),
        (["--timeout", "nan"], "not a number of seconds"),
        (["--shard", "3/2"], "not I/N"),
        (["--protocol", "3"], "invalid choice"),
        (["--seed", "x"], "invalid int"),
        (["--"], "must be followed by the command"),
        (["--url", ""], "must look like ws://"),
        (["--url", "ftp://127.0.0.1/acp"], "must look like ws://"),
        (["--url", "http://127.0.0.1/acp", "--transport", "ws"], "does not go with"),
        (["--transport", "http", "--", "sh"], "under [http] in a profile"),
        (["--url", "ws://127.0.0.1:99999/acp"], "must look like ws://"),
        (["--url", "ws://a..b/acp"], "must look like ws://"),
        (["--url", "ws://127.0.0.1/acp", "--", "sh"], "takes no command"),
        (["--transport", "ws", "--", "sh"], "listens on ${port}"),
        (["--pass-env", "NO_SUCH_VARIABLE"], "Export it first"),
        (["--pass-env", "KEY=secret"], "--pass-env KEY: no such variable is set. Give only its name"),
        (["--pass-env", "HOME"], "your real sessions"),
        (["--previous", "'unclosed"], "not a command"),
        (["--agent", "."], "no bundled profile"),
        (["--", "sh", "caf\udce9"], "not valid UTF-8"),
    ],
    ids=ascii,
)
def test_a_bad_option_is_refused_before_anything_starts(words, phrase, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(UsageError) as refusal:
        target_of(read_options(*words), print)
    assert phrase in str(refusal.value)


def test_a_model_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (tmp_path / "profile.toml").write_text(f'command = ["sh"]\nmodel_port = {taken.getsockname()[1]}')
        with pytest.raises(UsageError, match="cannot listen on model_port"):
            target_of(read_options("--agent", tmp_path / "profile.toml"), print)
