"""Runs the fake agent in a worker, as `acp-recovery run` would, without the cost of the command."""

import json
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from msgspec import structs

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.cli.options import Parser, add_run_options
from acp_recovery.config.options import Config
from acp_recovery.history.events import AgentFacts
from acp_recovery.history.file import parse_history
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.run.pool import open_pool
from acp_recovery.run.preflight import run_preflight
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import choose

# For where a timeout is the expected outcome, and the steps before it must still fit on a busy machine.
SHORT = 2.0
BRIEF = steps.Scenario(id="brief", step=(steps.Turn(), steps.Stop(by="kill"), steps.Recover(), steps.Turn()))
_FACTS = AgentFacts(capabilities=Capabilities(version=1, load=True, resume=True))


def fake(folder, *quirks):
    """The command of the fake agent. Calling it again changes the quirks of the agent's later starts."""
    (folder / "quirks").write_text(" ".join(quirks))
    return [sys.executable, "-S", str(Path(__file__).with_name("quirks.py")), str(folder)]


def with_notes(folder, *quirks):
    """The words that run the fake agent, and let it write to its folder."""
    return ["--writable", str(folder), "--", *fake(folder, *quirks)]


def noted(folder, name):
    return json.loads((folder / name).read_text())


def read_options(*words):
    parser = Parser()
    add_run_options(parser)
    return Config.of(vars(parser.read([str(word) for word in words])))


class Rig(ExitStack):
    def __init__(self, *words):
        super().__init__()
        self.subject = AgentSubject(read_options(*words), print)
        self.pool = self.enter_context(open_pool(self.subject))
        self.target, self.shared = self.subject.target, self.pool.shared

    def preflight(self, *, timeout=60, test_store=False):
        self.subject.config = structs.replace(self.subject.config, timeout=timeout)
        return run_preflight(self.pool, None if test_store else [])

    def run(self, scenario=BRIEF, facts=_FACTS, *, timeout=60):
        """The result. Its history is left in `history`."""
        scenario = choose([scenario], "damage")[0][0] if isinstance(scenario, str) else scenario
        done = self.pool.run(replace(self.subject.job(scenario, facts), timeout=timeout))
        self.history = parse_history(done.history)
        return done.result


def broken(result):
    return {finding.rule: finding.message for finding in result.findings if finding.severity == "error"}


def processes_of(folder):
    """The living processes that name the folder in their command or their environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process != psutil.Process() and str(folder) in " ".join(
                [*process.cmdline(), *process.environ().values()]
            ):
                found.append(process)
    return found


def eventually(condition):
    """For what another process does, and tells nobody."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
