"""Runs the fake agent in a lab, as `acp-recovery run` would, without the cost of starting pytest."""

import json
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from acp_recovery.agents.facts import make_contact
from acp_recovery.cli.options import Parser, add_run_options
from acp_recovery.config.resolve import target_of
from acp_recovery.history.events import Facts
from acp_recovery.history.file import parse_history
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.run.worker import Lab
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import choose
from acp_recovery.subject import job_for, setup_for

# For where a timeout is the expected outcome, and the steps before it must still fit on a busy machine.
SHORT = 2.0
BRIEF = steps.Scenario(id="brief", step=(steps.Turn(), steps.Stop(by="kill"), steps.Recover(), steps.Turn()))
_FACTS = Facts(capabilities=Capabilities(version=1, load=True, resume=True))


def fake(folder, *quirks):
    """The command of the fake agent. Calling it again changes the quirks of the agent's later starts."""
    (folder / "quirks").write_text(" ".join(quirks))
    return [sys.executable, "-S", str(Path(__file__).with_name("quirks.py")), str(folder)]


def noted(folder, name):
    return json.loads((folder / name).read_text())


def read_options(*words):
    parser = Parser()
    add_run_options(parser)
    return parser.read([str(word) for word in words])


class Rig(ExitStack):
    def __init__(self, *words):
        super().__init__()
        options = read_options(*words)
        self.target = target_of(options, print)
        self.shared = self.enter_context(shared_folder())
        self.lab = self.enter_context(Lab(setup_for(self.target, self.shared, network=options.network)))

    def contact(self, *, timeout=60, test_store=False):
        return make_contact(self.lab, self.target, self.shared, timeout=timeout, test_store=test_store)

    def run(self, scenario=BRIEF, facts=_FACTS, *, timeout=None):
        """The result. Its history is left in `history`."""
        scenario = choose([scenario], "damage")[0][0] if isinstance(scenario, str) else scenario
        outcome = self.lab.run(replace(job_for(scenario, self.target, facts), timeout=timeout))
        self.history = parse_history(outcome.history)
        return outcome.result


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
