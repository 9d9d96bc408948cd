"""The manual's recipes stop in a debugger during the failing load."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from acp_recovery.agents.kept import snapshot
from acp_recovery.isolation import killing
from acp_recovery.report.kept import RESERVED_BYTES
from agents.keeping import NODE_AGENT, PYTHON_AGENT, keep, place_of, send
from agents.rig import eventually

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
SEND = "sh reports/latest/kept/record-garbled/send.sh"


class Terminal:
    """A command of the manual, on a terminal of its own."""

    def __init__(self, command, folder, pid=""):
        assert f"\n{command}\n" in MANUAL
        self.screen, theirs = os.openpty()
        os.set_blocking(self.screen, False)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # The first terminal that the leader of a session opens becomes its /dev/tty.
        shell = ["sh", "-c", f"exec {command.replace('PID', pid)} <>{os.ttyname(theirs)} >&0 2>&0"]
        env = os.environ | {"PATH": path, "TERM": "dumb"}
        self.process = subprocess.Popen(shell, cwd=folder, env=env, start_new_session=True)
        self.theirs, self.unread = theirs, ""

    def type(self, line):
        os.write(self.screen, f"{line}\n".encode())

    def expect(self, pattern):
        def shown():
            try:
                text = os.read(self.screen, 65536).decode(errors="replace")
            except BlockingIOError:
                text = ""
            print(end=text)
            self.unread += text
            return re.search(pattern, self.unread)

        eventually(shown)
        found = re.search(pattern, self.unread)
        self.unread = self.unread[found.end() :]
        return found

    def close(self):
        if self.process.poll() is None:
            killing.kill(killing.process_tree(self.process.pid))
        self.process.wait()
        os.close(self.screen)
        os.close(self.theirs)


@pytest.fixture
def terminal(tmp_path):
    with ExitStack() as stack:

        def start(command, pid=""):
            stack.callback((opened := Terminal(command, tmp_path, pid)).close)
            return opened

        yield start


def ends_with_the_failure(first, kept):
    first.expect("Cannot parse the store")
    assert (first.process.wait(), place_of(kept).exists()) == (1, False)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_node_stops_where_the_error_is_thrown(cli, tmp_path, terminal):
    _, kept = keep(cli, tmp_path, "--", *NODE_AGENT)
    assert send(kept, "GUARDED=1").returncode == 0
    # The inspector's usual port may be that of somebody else's program.
    if any(each.laddr[1:] == (9229,) and each.status == psutil.CONN_LISTEN for each in psutil.net_connections()):
        pytest.skip("port 9229 is taken")
    first = terminal(f"{SEND} --pause")
    second = terminal("node inspect -p PID", first.expect(r"pid (\d+): ")[1])
    second.expect("debug> ")
    second.type("breakOnException")
    second.expect(r"breakOnException\s[\s\S]*debug> ")
    first.type("")
    second.expect(r"exception in \S*unguarded.mjs[\s\S]*debug> ")
    second.type("bt")
    second.expect(r"session/load[\s\S]*debug> ")
    second.type("exec line")
    shown = second.expect(r"'(\S{20})")[1]
    assert shown in next(kept.glob("sandbox/home/*.jsonl")).read_text()
    second.type(".exit")
    ends_with_the_failure(first, kept)


def may_attach():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return sys.platform == "linux" and (not scope.exists() or scope.read_text().strip() == "0")


@pytest.mark.skipif(not may_attach(), reason="needs the right to trace a process")
def test_pdb_attaches_and_stops_in_the_load(cli, tmp_path, terminal):
    _, kept = keep(cli, tmp_path, "--", *PYTHON_AGENT)
    line = 1 + Path(PYTHON_AGENT[-1]).read_text().splitlines().index(" " * 20 + "message = json.loads(line)")
    first = terminal(f"{SEND} --pause")
    second = terminal("python -m pdb -p PID", first.expect(r"pid (\d+): ")[1])
    # pdb says nothing until the agent runs again. It has asked the agent to connect once it waits for that.
    debugger = psutil.Process(second.process.pid)
    eventually(lambda: debugger.net_connections() and debugger.status() == psutil.STATUS_SLEEPING)
    first.type("")
    for typed in (f"break unguarded.py:{line}", "continue", "where"):
        second.expect(r"\(Pdb\) ")
        second.type(typed)
    second.expect(r"load\(\)[\s\S]*\(Pdb\) ")
    second.type("p line")
    second.expect("MKuser1")
    second.type("clear 1")
    second.expect(r"\(Pdb\) ")
    second.type("continue")
    ends_with_the_failure(first, kept)


def test_pdb_stops_on_the_terminal_at_a_line_in_the_agent(cli, tmp_path, terminal):
    shutil.copy(Path(PYTHON_AGENT[-1]).with_name("fake_agent.py"), tmp_path)
    agent = Path(shutil.copy(PYTHON_AGENT[-1], tmp_path))
    _, kept = keep(cli, tmp_path, "--", sys.executable, agent)
    stop, ahead = re.search(r"import pdb; .*", MANUAL)[0], "os.replace("
    agent.write_text(agent.read_text().replace(ahead, f"{stop}; {ahead}"))
    first = terminal(SEND)
    first.expect(r"\(Pdb\) ")
    first.type("p error")
    first.expect(r"JSONDecodeError[\s\S]*\(Pdb\) ")
    first.type("continue")
    ends_with_the_failure(first, kept)


def test_the_manual_has_the_limits_of_the_code():
    assert f"over {snapshot.MAX_BYTES >> 20} MiB, or over {snapshot.MAX_ENTRIES:,} files" in MANUAL
    assert f"less than {RESERVED_BYTES >> 20} MiB" in MANUAL
