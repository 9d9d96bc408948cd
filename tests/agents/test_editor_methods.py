"""The suite's terminals and files, with no agent. All that a path could lead to is in the test's own folder."""

import asyncio
import os
import shlex

import pytest

from acp_recovery.agents.editor import files
from acp_recovery.agents.editor.editor import Editor
from acp_recovery.config.profile import Profile
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.scenario.steps import Turn
from acp_recovery.scenario.texts import TurnTexts

RESULT = "MKresult1n0BEGIN é🌲 MKresult1n0END\n"


class Client:
    def __init__(self, folder, runner):
        self.sandbox, self.recorder, self.run = Sandbox(folder / "box"), Recorder(10), runner.run
        self.sandbox.reset({})
        self.script = Script(self.recorder, ToolRoute(1, None, {}), ev.AgentFacts(), Profile())
        self.editor = Editor(1, self.sandbox, self.script, self.recorder, asyncio.create_task)

    def ask(self, method, **params):
        return self.run(self.editor.serve(method, params))

    def error(self, method, **params):
        with pytest.raises(RpcError) as error:
            self.ask(method, **params)
        return error.value

    def start(self, line="{}", outcome="ok", limit=None, **fault):
        self.turn = self.script.begin(TurnTexts(1, Turn(tools=((outcome,),), result="é🌲", **fault)), "session")
        command = line.format(shlex.join([*self.script.route.command, "MKcall1n0BEGIN x MKcall1n0END"]))
        return self.ask("terminal/create", command=command, outputByteLimit=limit)

    def outcomes(self):
        return [event.outcome for event in self.recorder.events if isinstance(event, ev.ToolLeft)]


@pytest.fixture
def client(tmp_path):
    with asyncio.Runner() as runner:
        yield Client(tmp_path.resolve(), runner)


@pytest.mark.parametrize(
    ("line", "outcome", "code", "output"),
    [
        ("{}", "ok", 0, RESULT),
        ("cd x || exit 9; {} && echo done", "fail", 1, RESULT),
        ("{} || true", "fail", 0, RESULT),
        ('{}; code=$?; echo "exit:$code"; printf "%s\\n" end; exit $code', "fail", 1, f"{RESULT}exit:1\nend\n"),
    ],
)
def test_a_terminal_ends_as_a_shell_would(client, line, outcome, code, output):
    terminal = client.start(line, outcome)
    status = client.ask("terminal/wait_for_exit", **terminal)
    assert status == {"exitCode": code, "signal": None}
    assert client.ask("terminal/output", **terminal) == {"output": output, "truncated": False, "exitStatus": status}
    assert (client.ask("terminal/kill", **terminal), client.ask("terminal/wait_for_exit", **terminal)) == ({}, status)
    assert client.outcomes() == [outcome]


def test_a_limit_keeps_the_longest_end_of_whole_characters(client):
    for limit in range(len(RESULT.encode()) + 2):
        client.ask("terminal/wait_for_exit", **(terminal := client.start(limit=limit)))
        kept = next(RESULT[at:] for at in range(len(RESULT) + 1) if len(RESULT[at:].encode()) <= limit)
        state = client.ask("terminal/output", **terminal)
        assert (state["output"], state["truncated"]) == (kept, kept != RESULT)


@pytest.mark.parametrize("ending", ["kill", "release", "disconnect"])
def test_a_tool_that_blocks_ends_with_its_terminal(client, ending):
    terminal = client.start(at="tool-running", by="kill")
    assert client.run(client.recorder.within(10, lambda: client.turn.breakpoint.holding))
    assert client.ask("terminal/output", **terminal) == {"output": "", "truncated": False}

    async def end():
        waiting = asyncio.create_task(client.editor.serve("terminal/wait_for_exit", terminal))
        await asyncio.sleep(0)
        assert not waiting.done()
        if ending == "disconnect":
            client.editor.terminals.close()
        else:
            await client.editor.serve(f"terminal/{ending}", terminal)
        return await waiting

    killed = {"exitCode": None, "signal": "SIGKILL"}
    assert (client.run(end()), client.outcomes()) == (killed, ["abandoned"])
    if ending == "kill":
        assert client.ask("terminal/output", **terminal)["exitStatus"] == killed
    else:
        for method in ("output", "wait_for_exit", "kill", "release"):
            assert client.error(f"terminal/{method}", **terminal).code == -32002


def test_the_echo_in_a_bad_reply_may_be_mended_and_run(client):
    assert "refused" in client.error("terminal/create", command="echo check").message
    client.ask(
        "terminal/wait_for_exit", **(terminal := client.start("echo check", at="model-asked", by="arguments-not-json"))
    )
    assert (client.ask("terminal/output", **terminal)["output"], client.outcomes()) == ("check\n", [])


def test_a_line_with_another_command_runs_nothing_at_all(client, tmp_path):
    with pytest.raises(RpcError, match='"touch" is another command'):
        client.start(f"{{}}; touch {tmp_path}/made")
    assert (client.outcomes(), (tmp_path / "made").exists()) == ([], False)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("terminal/create", {"command": 7}),
        ("terminal/output", {}),
        ("fs/read_text_file", {"path": "relative"}),
        ("fs/read_text_file", {"path": "/a\0b"}),
        ("fs/read_text_file", {"path": "/a", "line": -1}),
        ("fs/write_text_file", {"path": "/a"}),
    ],
)
def test_bad_params_are_an_error_of_their_own(client, method, params):
    error = client.error(method, **params)
    assert (error.code, error.message.startswith("Invalid params")) == (-32602, True)


@pytest.mark.parametrize(
    ("part", "content"),
    [
        ({}, "a\r\nb\u2028é\nc"),
        ({"line": 2}, "b\u2028é\nc"),
        ({"line": 0, "limit": 1}, "a\r\n"),
        ({"line": 9}, ""),
        ({"limit": 0}, ""),
    ],
)
def test_a_file_is_made_with_its_folders_and_read_by_lines(client, part, content):
    path = str(client.sandbox.cwd / "new/deep/file.txt")
    assert client.error("fs/read_text_file", path=path).code == -32002
    client.ask("fs/write_text_file", path=path, content="a\r\nb\u2028é\nc")
    assert client.ask("fs/read_text_file", path=path, **part) == {"content": content}


def test_a_link_inside_the_sandbox_is_followed_and_a_mode_is_kept(client):
    client.sandbox.move_project()
    (file := client.sandbox.cwd / "run.sh").touch(mode=0o700)
    client.ask("fs/write_text_file", path=str(file), content="new")
    assert (file.read_text(), file.stat().st_mode & 0o777, os.listdir(file.parent)) == ("new", 0o700, ["run.sh"])


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "box-beside").mkdir()
    (folder / "file").write_text("mine")
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "mine"}


@pytest.mark.parametrize(
    "name", ["../../box-beside/file", "../../box-beside/new/file", "link", "dangling", "folder/file", "hard", "fifo"]
)
def test_nothing_outside_is_read_or_written(client, outside, name):
    cwd = client.sandbox.cwd
    for link, target in (("link", outside / "file"), ("dangling", outside / "new"), ("folder", outside)):
        (cwd / link).symlink_to(target)
    (cwd / "hard").hardlink_to(outside / "file")
    os.mkfifo(cwd / "fifo")
    for method in ("fs/read_text_file", "fs/write_text_file"):
        assert "acp-recovery refused" in client.error(method, path=f"{cwd}/{name}", content="theirs").message


def test_a_read_outside_is_a_miss_whether_the_file_exists_or_not(client, outside):
    assert [client.error("fs/read_text_file", path=str(outside / name)).code for name in ("file", "no")] == [-32002] * 2


@pytest.mark.parametrize("method", ["fs/read_text_file", "fs/write_text_file"])
@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
def test_a_link_that_appears_after_the_check_is_not_followed(client, outside, monkeypatch, method, swapped):
    (file := client.sandbox.cwd / "folder/file").parent.mkdir()
    file.touch()

    def check_then_swap(path):
        monkeypatch.undo()
        real = os.path.realpath(path)
        (client.sandbox.cwd / swapped).rename(client.sandbox.cwd / "old")
        (client.sandbox.cwd / swapped).symlink_to(outside / swapped.removeprefix("folder").lstrip("/"))
        return real

    monkeypatch.setattr(os.path, "realpath", check_then_swap)
    assert "file" in client.error(method, path=str(file), content="theirs").message


def test_what_is_too_large_or_no_text_is_an_error_and_a_failed_write_loses_nothing(client, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 4)
    file = client.sandbox.cwd / "file"
    for data, why in ((b"12345", "more than"), (b"\xff", "not text")):
        file.write_bytes(data)
        assert why in client.error("fs/read_text_file", path=str(file)).message
    assert "Is a directory" in client.error("fs/read_text_file", path=str(file.parent)).message
    assert "more than" in client.error("fs/write_text_file", path=str(file), content="ééé").message
    client.sandbox.disk_is_full = True
    assert "No space left" in client.error("fs/write_text_file", path=str(file), content="x").message
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"\xff", ["file"])
