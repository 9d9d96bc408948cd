"""From the options of `acp-recovery client` to its plan."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acp_recovery.cli.options import DEFAULT_TIMEOUT
from acp_recovery.clients.job import Job, setup_for
from acp_recovery.config.client_profile import prepare
from acp_recovery.config.install import installed
from acp_recovery.errors import UsageError
from acp_recovery.history import events as ev
from acp_recovery.history.client_events import DRIVER
from acp_recovery.history.file import parse_history
from acp_recovery.plugin.plan import Entry, Plan
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.report.model import Subject
from acp_recovery.rules.rule import excerpt
from acp_recovery.run.plan import new_run
from acp_recovery.run.worker import Lab, LabFailed
from acp_recovery.scenario.client_steps import Scenario, Turn, choose

FIRST_CONTACT = Scenario(id="first-contact", step=(Turn(),))


def plan_client(options: Namespace, shared: Path, say: Callable[[str], None], begin: Callable[[], None]) -> Plan:
    """`begin` is called once the options have proved right, before the driver first starts."""
    if sys.platform == "win32":
        raise UsageError("Windows lacks the signals and processes that acp-recovery needs. Run it under WSL.")
    chosen, name = choose(options.scenario), options.client or "reference"
    profile = prepare(name, may_install=options.install, say=say)
    job = Job(profile, FIRST_CONTACT, options.timeout or DEFAULT_TIMEOUT, Subject(Path(name).stem))
    begin()
    client, problem, isolation = _make_contact(job, shared)
    if problem and profile.install and not installed(profile.install):
        problem += "\nAdd --install to install the client's packages."
    run = new_run(
        kind="client",
        command=_command_line(options, options.scenario),
        profile=name,
        packages=[*profile.install.npm, *profile.install.pip],
        timeout=job.timeout,
        isolation=isolation,
        partial=bool(options.scenario),
        planned=[scenario.id for scenario, _ in chosen],
        custom=[scenario.id for scenario, selector in chosen if selector != scenario.id],
    )
    entries = []
    for scenario, selector in sorted(chosen, key=lambda pair: not _is_long(pair[0])):
        task = replace(job, scenario=scenario, client=client, reproduce=_command_line(options, [selector]))
        entries.append(Entry(scenario.id, scenario.title, None, msgspec.msgpack.encode(task)))
    return Plan(setup=setup_for(shared), entries=entries, subject=client, run=run, problem=problem, agent_starts=1)


def _make_contact(job: Job, shared: Path) -> tuple[Subject, str, str]:
    """One turn with no fault. Returns the client's name, why no scenario could run, and the isolation."""
    try:
        with Lab(setup_for(shared)) as lab:
            outcome = lab.run(replace(job, first_contact=True))
    except LabFailed as failure:
        return job.client, str(failure), ""
    events = parse_history(outcome.history).events
    replies = (e.message for e in events if isinstance(e, ev.Received) and e.connection == DRIVER)
    opened = next((message["result"] for message in replies if "result" in message), None)
    client = Subject(excerpt(dig(opened, "name") or job.client.name, 80), excerpt(dig(opened, "version") or "", 80))
    problem = next((event.reason for event in events if isinstance(event, ev.Abandoned)), "")
    return client, problem, outcome.isolation


def _command_line(options: Namespace, selectors: list[str]) -> str:
    words = ["--client", options.client] if options.client else []
    words += ["--install"] if options.install else []
    words += ["--timeout", f"{options.timeout:g}"] if options.timeout else []
    return shlex.join(["acp-recovery", "client", *words, *(w for each in selectors for w in ("--scenario", each))])


def _is_long(scenario: Scenario) -> bool:
    many_turns = any(isinstance(step, Turn) and step.repeat > 10 for step in scenario.step)
    return many_turns or any(fault.effect in ("hang", "slow", "huge-line") for fault in scenario.faults)
