"""What `doctor` says of a broken agent is what it saw, and no guess that the evidence does not point to."""

import pytest

from acp_recovery.agents.complaints import complaint_in, shows_usage
from acp_recovery.doctor.checks import checks_of
from acp_recovery.history.agent_view import AgentView
from agents.rig import SHORT, Rig, fake

pytestmark = pytest.mark.slow

# Each may be said only where a case names it.
CLAIMS = (
    "--acp", "[[service]] in", "login", "version manager", "PYTHONPATH", "environment variable", "${model_url}",
    "--protocol", "the model called it", "--timeout", "saves sessions only", "no other host",
)  # fmt: skip
START, SESSION, MODEL, TURNS = "Starts", "Opens a session", "Calls the model", "Finishes its turns"
TOOL, RETURN = "Runs the test tool", "Brings a session back"
CASES = [
    ("initialize:miss_the_database", START, ["loopback of its own", "[[service]] in", "--network", "status 1"]),
    ("initialize:miss_a_module", START, ["PYTHONPATH", "no_such_module"]),
    ("initialize:miss_a_variable", START, ["environment variable", "MY_WORKSPACE"]),
    ("initialize:have_a_syntax_error", START, ["exited with status 1", "SyntaxError"]),
    ("initialize:crash", START, ["exited with status 1", "AttributeError"]),
    ("initialize:crash_after_a_banner", START, ["AttributeError", "not JSON: Welcome!"]),
    ("initialize:die_of_a_signal", START, ["ended by SIGUSR1"]),
    ("initialize:reject_the_key", START, ["mentions a key or a login", "invalid API key"]),
    ("initialize:fail_quietly", START, ["status 3"]),
    ("initialize:leave_quietly", START, ["status 0", "such as --acp"]),
    ("initialize:print_help", START, ["its usage", "such as --acp"]),
    ("initialize:greet_and_wait", START, ["such as --acp", "--timeout", "Type a question."]),
    ("initialize:fail_with_details", "Speaks ACP", ["refused initialize", "[[service]] in", "127.0.0.1:5432"]),
    ("initialize:ask_for_a_login", "Speaks ACP", ["refused initialize", "wants a login"]),
    ("session/new:crash", SESSION, ["exited with status 1 before it opened a session", "AttributeError"]),
    ("session/new:fail_as_any_server", SESSION, ["The database is locked"]),
    ("WantsKey", MODEL, ["mentions a key or a login", "${model_url}"]),
    ("OwnModel", MODEL, ["ended its turn normally", "by my count", "${model_url}"]),
    ("session/prompt:crash", MODEL, ["before it called the scripted model"]),
    ("session/prompt:miss_the_host", MODEL, ["no other host", "${model_url}"]),
    ("DropsThePrompt", TURNS, ["No request to the model held the first prompt"]),
    ("ShowsNoAnswer", TURNS, ["did not show the client that answer"]),
    ("CrashesInTheTool", TURNS, ["It finished 1 turn.", "AttributeError"]),
    ("OffersNoTools", TOOL, ["offered no tool at all"]),
    ("IgnoresMcp", TOOL, ["without having listed", "It offered: read_file"]),
    ("BlocksTheTool", TOOL, ["the model called it, and it never ran", "Denied by policy."]),
    ("AsksAboutAnotherCommand", TOOL, ["the model called it", "did not give the permission"]),
    ("StartsOnlyOnce", RETURN, ["a second time", "Another instance holds the lock."]),
    ("session/load:crash", RETURN, ["session/load was not answered"]),
    ("session/load:fail_with_details", RETURN, ["session/load failed", "[[service]] in"]),
    ("Forgets", RETURN, ["No such session", "saves sessions only"]),
    ("CrashesAfterALoad", RETURN, ["succeeded, and the next turn never ended", "exited with status 1"]),
]


def the_one_no(rig, **options):
    preflight = rig.preflight(**options)
    checks = checks_of(AgentView(preflight.history), preflight.facts, rig.target)
    [no] = [check for check in checks if check.answer == "no"]
    return no.title, f"{no.detail} {no.advice}"


@pytest.mark.parametrize(("quirk", "title", "phrases"), CASES, ids=[case[0] for case in CASES])
def test_it_says_what_it_saw_and_guesses_nothing_else(agent, quirk, title, phrases):
    failed, said = the_one_no(agent(quirk), timeout=SHORT if "--timeout" in phrases else 60, test_store=True)
    assert (failed, [phrase for phrase in phrases if phrase not in said]) == (title, []), said
    assert [claim for claim in CLAIMS if claim in said and claim not in " ".join(phrases)] == [], said


def test_a_command_that_has_the_flag_is_not_told_to_add_it(tmp_path):
    with Rig("--", *fake(tmp_path, "initialize:leave_quietly"), "--acp") as rig:
        assert "--acp" not in the_one_no(rig)[1]


def test_a_server_that_crashes_is_not_told_to_check_its_port():
    with Rig("--", "sh", "-c", "echo 'Error: bad settings' >&2; exit 1", "${port}") as rig:
        said = the_one_no(rig)[1]
    assert "bad settings" in said
    assert "Check that" not in said


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Error: connect ECONNREFUSED ::1:6379\n    at login (/app/auth.js:1:1)\nNode.js v26.0.0", "refused"),
        ("Error: no pool\n\nCaused by:\n    Connection refused (os error 111)", "refused"),
        ("Error: Cannot find module 'left-pad'", "node-module"),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", "offline"),
        ("KeyError: 'MISTRAL_API_KEY'", "login"),
        ("Not logged in", "login"),
        ("Error: DATABASE_URL is not set", "variable"),
        ("mise ERROR No version is set for shim: node", "shim"),
        ('  File "/app/shims/a.py", line 1\n    raise Missing("no api_key")\nMissing: 7', None),
        ("TypeError: x is not a function\n    at /home/me/.nvm/shims/a.js:1:1", None),
        ("Authenticated as a guest.\nKeyError: 'name'", None),
        ("2027-01-01 WARNING metrics: connection refused", None),
    ],
)
def test_the_complaint_in_a_text(text, complaint):
    assert complaint_in(text) == complaint


def test_a_count_of_tokens_is_no_usage_text():
    assert shows_usage("error: unknown option '--acp'")
    assert shows_usage("Commands:\n  agent acp  start the server\n")
    assert not shows_usage("usage 120 tokens\nTypeError: f() got an unexpected keyword argument")
