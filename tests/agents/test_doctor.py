import pytest
from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.agents.tool_advice import shell_among
from acp_recovery.config.profile import OwnTool, Profile, load_profile
from acp_recovery.config.target import Target
from acp_recovery.doctor.checks import checks_of
from acp_recovery.doctor.starter import write_starter
from acp_recovery.doctor.tools import plan_among, subagent_among
from acp_recovery.errors import UsageError
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import ToolsOffered
from agents.rig import fake


def checks_by_title(rig):
    preflight = rig.preflight(test_store=True)
    return {check.title: check for check in checks_of(AgentView(preflight.history), preflight.facts, rig.target)}


def test_a_sound_agent_gets_yes_throughout(agent):
    checks = checks_by_title(agent())
    assert {check.answer for check in checks.values()} == {"yes"}
    assert checks["Calls the model"].detail == "in the chat dialect"
    assert checks["Store found"].detail.startswith("home/sessions/")
    assert checks["Store found"].detail.endswith(".jsonl (json-lines)")


@pytest.mark.parametrize(
    ("quirk", "title", "phrase"),
    [
        ("initialize:fail_as_a_shim", "Starts", "RUSTUP_HOME"),
        ("SpeaksTheFuture", "Speaks ACP", "--protocol"),
        ("ClaimsNothing", "Claims recovery", "Implement one of them"),
        ("WantsLogin", "Opens a session", "auth_method"),
        ("OwnModel", "Calls the model", "${model_url}"),
        ("BlocksTheTool", "Runs the test tool", "Denied by policy."),
        ("Forgets", "Brings a session back", "restart-clean"),
        ("WritesUtf16", "Store found", "add [store]"),
        ("StoresOutside", "Store found", "under ${home}"),
    ],
    ids=lambda value: value.split()[0],
)
def test_one_cause_is_one_no_with_its_advice(agent, quirk, title, phrase):
    checks = checks_by_title(agent(quirk))
    assert [check.title for check in checks.values() if check.answer == "no"] == [title]
    assert phrase in checks[title].advice


def test_what_does_not_stop_a_run_is_a_note(agent):
    checks = checks_by_title(agent("session/prompt:post_elsewhere", "initialize:send_invalid_utf8"))
    assert {title for title, check in checks.items() if check.answer != "yes"} == {"Stray requests", "Not JSON-RPC"}
    assert checks["Stray requests"].answer == "note"
    assert "POST /api/generate" in checks["Stray requests"].detail


@pytest.mark.parametrize(
    ("offer", "profile", "phrases"),
    [
        ({}, Profile(), ["no tool of that name", "tool search", 'cmd = "${script}"']),
        ({"listed": False}, Profile(), ["without having listed", "run_shell looks like a shell"]),
        ({"schemas": {"read_file": {}}}, Profile(), ["name it in a [tool] table", "read_file"]),
        ({}, Profile(tool=OwnTool("run-shell", {})), ["no tool named run-shell", 'Did you mean "run_shell"?']),
    ],
)
def test_the_advice_for_a_missing_tool_follows_from_what_was_offered(agent, offer, profile, phrases):
    preflight = agent("HidesTheTool").preflight()
    events = [replace(e, **offer) if isinstance(e, ToolsOffered) else e for e in preflight.history.events]
    checks = checks_of(AgentView(replace(preflight.history, events=events)), preflight.facts, Target(profile=profile))
    said = next(f"{check.detail} {check.advice}" for check in checks if check.answer == "no")
    assert [phrase for phrase in phrases if phrase not in said] == [], said


def test_the_starter_profile_fixes_a_missing_tool_and_is_never_overwritten(cli, tmp_path):
    first = cli("doctor", "--write-profile", "mine.toml", "--", *fake(tmp_path, "HidesTheTool"))
    assert first.status == 3
    assert 'name = "run_shell"' in first.stdout
    written = (tmp_path / "mine.toml").read_text()

    second = cli("doctor", "--agent", "mine.toml")
    assert second.status == 0, second.stdout
    assert "through its tool run_shell" in second.stdout
    assert "Ready: acp-recovery run --agent mine.toml" in second.stdout

    third = cli("doctor", "--write-profile", "mine.toml")
    assert (third.status, (tmp_path / "mine.toml").read_text()) == (2, written)
    assert "never overwritten" in third.stderr


def taking(**types):
    return {"properties": {name: {"type": kind} for name, kind in types.items()}}


@pytest.mark.parametrize(
    ("schemas", "expected"),
    [
        ({"run_task": taking(command="string"), "Bash": taking(command="string")}, ("Bash", {"command": "${script}"})),
        ({"exec_command": taking(tty="boolean", cmd="string")}, ("exec_command", {"cmd": "${script}"})),
        ({"shell": taking(command="ARRAY")}, ("shell", {"command": ["sh", "-c", "${script}"]})),
        (
            {"terminal": taking(command="string", args="array")},
            ("terminal", {"command": "sh", "args": ["-c", "${script}"]}),
        ),
        ({"str_replace_editor": taking(command="string"), "run_typescript": taking(script="string")}, None),
        ({"bash": {"properties": 7}}, None),
    ],
)
def test_the_shell_among_the_tools(schemas, expected):
    assert shell_among(schemas) == (expected and OwnTool(*expected))


@pytest.mark.parametrize("name", bundled.names_in(bundled.PROFILES))
def test_a_starter_made_from_a_profile_loads_as_that_profile(tmp_path, name):
    target = Target(profile=load_profile(name))
    write_starter(tmp_path / "mine.toml", target, None, target.secrets)
    assert load_profile(str(tmp_path / "mine.toml")) == load_profile(name)


@pytest.mark.parametrize("text", ["one\ntwo\n", "\nfirst", "a\r\nb", 'a\n"""\\\n"', "\x1b[0m\n\x7f"])
def test_a_starter_keeps_the_text_of_a_file(tmp_path, text):
    profile = Profile(command=("sh",), files={"config": text, "plain": "one\ntwo"})
    write_starter(tmp_path / "mine.toml", Target(profile=profile), None, [])
    assert load_profile(str(tmp_path / "mine.toml")).files == profile.files
    assert "one\ntwo" in (tmp_path / "mine.toml").read_text()


def test_a_starter_holds_no_secret_and_follows_no_link(tmp_path):
    (tmp_path / "given.toml").write_text('launch_dir = "."\nws.headers.Authorization = "Bearer abcdefgh"')
    target = Target(profile=load_profile(str(tmp_path / "given.toml")), url="ws://127.0.0.1/acp", transport="ws")
    (tmp_path / "inner").mkdir()
    write_starter(tmp_path / "inner/mine.toml", target, None, [])
    assert "abcdefgh" not in (tmp_path / "inner/mine.toml").read_text()
    assert load_profile(str(tmp_path / "inner/mine.toml")).launch_dir == str(tmp_path)

    (tmp_path / "link.toml").symlink_to(tmp_path / "absent")
    with pytest.raises(UsageError, match="File exists"):
        write_starter(tmp_path / "link.toml", Target(profile=Profile(command=("sh",))), None, [])


def takes(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_the_tools_of_a_subagent_and_of_a_plan_are_suggested():
    text, status = {"type": "string"}, {"enum": ["pending", "done"]}
    offered = {
        "close_agent": takes(message=text),
        "spawn_agent": takes(description=text, message=text),
        "exit_plan_mode": takes(text=text),
        "todo_write": takes(merge={"type": "boolean"}, todos={"items": takes(content=text, status=status)}),
    }
    assert subagent_among(offered) == OwnTool("spawn_agent", {"message": "${prompt}"})
    assert plan_among(offered) == OwnTool("todo_write", {"todos": [{"content": "${text}", "status": "pending"}]})
    assert subagent_among({"task": takes(id=text)}) is plan_among({"todo": {"properties": None}}) is None
