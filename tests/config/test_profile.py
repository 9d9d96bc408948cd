import json
import re
import tomllib

import msgspec
import pytest

from acp_recovery import bundled
from acp_recovery.config.paths import resolve_command
from acp_recovery.config.profile import Endpoint, Profile, load_profile
from acp_recovery.config.resolve import target_of
from acp_recovery.config.variables import fill
from acp_recovery.errors import UsageError
from agents.rig import read_options

COMMAND = 'command = ["my-agent"]\n'
LISTENING = COMMAND + 'ws = {command = ["my-agent", "${port}"], path = "/x"}'


@pytest.fixture
def load(tmp_path):
    def load_text(text, command=()):
        (tmp_path / "mine.toml").write_text(text)
        return load_profile(str(tmp_path / "mine.toml"), command)

    return load_text


@pytest.mark.parametrize("name", bundled.names_in(bundled.PROFILES))
def test_a_bundled_profile_is_pinned_and_points_at_the_scripted_model(name):
    profile = load_profile(name)
    assert msgspec.json.decode(msgspec.json.encode(profile), type=Profile) == profile
    assert profile.install
    for package in profile.install.npm + profile.install.pip:
        assert re.fullmatch(r"node@\d+|.+(@|==)\d+\.\d+\.\d+", package)
    settings = fill(profile.env | profile.files, {"model_url": "http://127.0.0.1:1", "home": "/h", "cwd": "/c"})
    assert any("http://127.0.0.1:1" in text for text in settings.values())
    for key, text in settings.items():
        if text.startswith("{"):
            assert json.loads(text)
        elif key.endswith(".toml"):
            assert tomllib.loads(text)


def test_an_unknown_name_offers_the_nearest():
    with pytest.raises(UsageError, match='Did you mean "opencode"'):
        load_profile("opencod")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('env.A = "${model_uri}"', 'env.A: "${model_uri}" is not a variable. Did you mean "model_url"?'),
        ('env.A = "${home"', 'env.A: "${home" has no closing brace.'),
        ('env.A = "${port}"', 'env.A: "${port}" has a value only in ws.command and http.command.'),
        ('env.A = "\\u0000"', "env.A: a NUL character"),
        ('env."A=B" = "1"', 'env."A=B": this cannot be the name'),
        ('files."a.json" = "${script}"', 'files."a.json": "${script}" has a value only in tool.arguments.'),
        *[(f'files."{name}" = ""', "under HOME") for name in ["/a", "../a", "a/../../b", "~/a", "${home}/a", ".", ""]],
        ('files = {a = "", "a/b" = ""}', 'files."a/b": "a" cannot be both a file and a folder.'),
        ('tool = {name = "sh", arguments = {run = "$${script}"}}', "tool.arguments: they must use ${script}"),
        ('tool = {name = "sh", arguments = {run = ["${scrip}"]}}', 'tool.arguments.run[0]: "${scrip}" is not'),
        ('ws.command = ["my-agent", "8080"]', "ws.command: it must use ${port}"),
        ('ws.path = "acp"', "ws.path: expected string matching"),
        ("model_port = 70000", "model_port: expected integer <= 65535"),
        ('launch_dir = "absent"', 'absent" is not a folder.'),
        ('env.A = "${service_port}"', '"${service_port}" has a value only in a profile with a [[service]].'),
        ("service = [{command = []}]", "service[0].command: expected array of length >= 1"),
        ('service = [{command = ["db", "${folder}"]}]', 'service[0].command[1]: "${folder}" has a value only in'),
        ('service = [{command = ["db"], redy = ["a"]}]', 'service[0].redy: unknown key. Did you mean "ready"?'),
        ('service = [{command = ["a"], name = "x"}, {command = ["b"], name = "x"}]', 'service[1].name: "x" is taken'),
        ('store.export = ["dump", "${folder}"]', "store.import: this key is required."),
        ('store = {export = ["dump"], import = ["put", "${folder}"]}', "store.export: it must use ${folder}"),
        ('install.nmp = ["a"]', 'install.nmp: unknown key. Did you mean "npm"?'),
        ('install.npm = ["--global"]', "install: '--global' is not a package."),
        ('install = {pip = ["a"], python = "three"}', "install: python must be a version"),
    ],
)
def test_a_wrong_profile_is_refused_at_load(load, line, message):
    with pytest.raises(UsageError, match=r"mine\.toml: .*" + re.escape(message)):
        load(COMMAND + line)


def test_paths_are_relative_to_the_profile(load, tmp_path):
    profile = load(COMMAND + 'launch_dir = "."\ninstall.pip = ["./agent", "other==1"]')
    assert profile.launch_dir == str(tmp_path)
    assert profile.install.pip == (str(tmp_path / "agent"), "other==1")


def test_the_scripts_of_a_service_and_a_store_are_beside_the_profile(load, tmp_path):
    (tmp_path / "db.conf").touch()
    (tmp_path / "agent").touch()
    store = 'store = {export = ["./dump", "${folder}"], import = ["sh", "db.conf", "${folder}"]}'
    profile = load(f'{COMMAND}service = [{{command = ["db", "--config=db.conf", "-U", "agent"]}}]\n{store}')
    assert profile.helper_commands == [
        ("db", f"--config={tmp_path}/db.conf", "-U", "agent"),
        (f"{tmp_path}/dump", "${folder}"),
        ("sh", f"{tmp_path}/db.conf", "${folder}"),
    ]
    with pytest.raises(UsageError, match='The program "db" is not on PATH'):
        target_of(read_options("--agent", tmp_path / "mine.toml", "--", "sh", "${service_port}"), print)


def test_a_command_is_needed_from_somewhere(load):
    with pytest.raises(UsageError, match="command: this key is required"):
        load("")
    assert load("", ["given"]).command == ("given",)
    assert load("model_port = 8400").model_port == 8400
    assert load('ws.command = ["a", "${port}"]').ws == Endpoint(("a", "${port}"))


def test_a_given_command_leaves_none_of_the_profiles_own(load):
    assert load(LISTENING, ["given"]) == Profile(("given",))
    assert load(LISTENING, ["given", "${port}"]) == Profile(ws=Endpoint(("given", "${port}"), "/x"))
    assert load_profile(None, ["given", "${port}"]) == Profile(ws=Endpoint(("given", "${port}")))
    with pytest.raises(UsageError, match='Did you mean "port"'):
        load_profile(None, ["given", "${prot}"])


def test_fill_reaches_nested_strings_once():
    template = {"a": ["${home}/x", ("$${home} $HOME $$ $", 3)], "b": {"port": "${port}"}}
    filled = {"a": ["\\1${port}/x", ("${home} $HOME $$ $", 3)], "b": {"port": "80"}}
    assert fill(template, {"home": "\\1${port}", "port": 80}) == filled


@pytest.fixture
def project(tmp_path):
    for folder in ["bin", "acp", "src/agent"]:
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "main.py").touch()
    (tmp_path / "real").touch(mode=0o755)
    (tmp_path / "bin" / "python").symlink_to(tmp_path / "real")
    return tmp_path


@pytest.mark.parametrize("program", ["python", "bin/python", "./bin/python", "~/bin/python"])
def test_the_program_becomes_absolute_and_stays_a_link(project, program, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert resolve_command([program], base=project, search_path="/absent:bin") == [f"{project}/bin/python"]


def test_only_arguments_that_are_paths_become_absolute(project):
    paths = ["main.py", "--config=main.py", "./acp", "src/agent/", "."]
    words = ["acp", "--mode=acp", "vendor/model", "--flag", "--empty=", "", "x" * 5000]
    anchored = [f"{project}/main.py", f"--config={project}/main.py", f"{project}/acp", f"{project}/src/agent/"]
    resolved = resolve_command(["python", *paths, *words], base=project, search_path="bin")
    assert resolved[1:] == [*anchored, str(project), *words]


@pytest.mark.parametrize(
    ("program", "installable", "message"),
    [
        ("absent", False, "is not on PATH. Install it"),
        ("absent", True, "Add --install"),
        ("./absent", False, "does not exist"),
        ("./main.py", False, "is not executable"),
        ("./acp", False, "is a folder"),
        ("real", False, 'write "./real"'),
        ("python main.py", False, "as separate words"),
    ],
)
def test_a_program_that_cannot_run_says_what_to_do(project, program, installable, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        resolve_command([program], base=project, search_path="bin", installable=installable)


def test_the_tool_under_ws_is_used_over_websocket_alone(tmp_path):
    text = 'command = ["sh"]\n[ws]\ncommand = ["sh", "${port}"]\ntool = {name = "bash", arguments = {x = "${script}"}}'
    (tmp_path / "mine.toml").write_text(text)
    words = ["--agent", tmp_path / "mine.toml"]
    assert target_of(read_options(*words), print).profile.tool is None
    assert target_of(read_options(*words, "--transport", "ws"), print).profile.tool.name == "bash"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ws.tool = {name = "bash", arguments = {x = "ls"}}', "ws.tool.arguments: they must use ${script}"),
        ('ws.headers.Authorization = "a\\nb"', "ws.headers.Authorization: a header has"),
        ('ws.headers.Authorization = "Bearer ${TOKEN}"', '"${TOKEN}" needs --pass-env TOKEN'),
        ('ws.headers."X Key" = "a"', 'ws.headers."X Key": a header has'),
    ],
)
def test_a_wrong_ws_table_is_refused(load, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    ("tables", "words", "transport", "path"),
    [
        (["http"], [], "http", "/http"),
        (["ws", "http"], [], "ws", "/ws"),
        (["ws", "http"], ["--transport", "http"], "http", "/http"),
        (["ws"], ["--transport", "http"], "http", "/ws"),
        (["http"], ["--url", "wss://127.0.0.1/acp"], "ws", "/http"),
        (["http"], ["--", "sh", "${port}"], "http", "/http"),
    ],
)
def test_each_transport_takes_its_own_table_or_else_the_other(tmp_path, tables, words, transport, path):
    text = "".join(f'[{name}]\ncommand = ["sh", "${{port}}"]\npath = "/{name}"\n' for name in tables)
    (tmp_path / "mine.toml").write_text(text)
    target = target_of(read_options("--agent", tmp_path / "mine.toml", *words), print)
    assert (target.transport, target.endpoint.path) == (transport, path)
