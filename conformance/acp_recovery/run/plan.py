"""From the options of a run to its plan: the agent is found and contacted, and the scenarios are put in order."""

import os
import platform
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acp_recovery.agents.applicability import needs_store
from acp_recovery.agents.facts import Contact, make_contact
from acp_recovery.config.resolve import command_line, target_of
from acp_recovery.config.target import Target
from acp_recovery.isolation.cleanup import shared_folder as shared_folder
from acp_recovery.plugin.plan import Entry, Plan
from acp_recovery.report.model import Run, Subject
from acp_recovery.run.worker import Lab
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import choose
from acp_recovery.subject import job_for, setup_for

# Long enough for a first start on a busy machine, and soon enough for a command that will never answer.
_CONTACT_SECONDS = 30.0
# With fewer scenarios, proving that a copy of the sandbox holds the whole store costs more starts than copies save.
_WORTH_COPYING = 4


def plan_run(
    options: Namespace, shared: Path, say: Callable[[str], None], begin: Callable[[], None] = lambda: None
) -> Plan:
    """`begin` is called when the options have proved right, before the agent is first started."""
    chosen = choose(options.scenario, options.level)
    planned = [scenario.id for scenario, _ in chosen]
    custom = [scenario.id for scenario, selector in chosen if selector != scenario.id]
    # Dealt out longest first, so that shards and workers finish together.
    chosen.sort(key=lambda pair: -_cost(pair[0]))
    if options.shard is not None:
        chosen = chosen[options.shard[0] - 1 :: options.shard[1]]
    target = target_of(options, say)
    begin()
    actions = [action for scenario, _ in chosen for action in scenario.actions()]
    test_store = len(chosen) >= _WORTH_COPYING or needs_store(actions)
    plan, _ = plan_contact(options, target, shared, test_store=test_store)
    entries = []
    for scenario, selector in chosen:
        job = job_for(scenario, target, plan.facts, command_line(options, "--scenario", selector))
        entries.append(Entry(scenario.id, scenario.title, scenario.level, msgspec.msgpack.encode(job)))
    selection = [word for pattern in options.scenario for word in ("--scenario", pattern)]
    selection += [] if options.level == "damage" else ["--level", options.level]
    run = replace(
        plan.run,
        command=command_line(options, *selection),
        level=options.level,
        shard=options.shard,
        partial=bool(options.scenario),
        planned=planned,
        custom=custom,
    )
    return replace(plan, entries=entries, run=run)


def plan_contact(options: Namespace, target: Target, shared: Path, *, test_store: bool = True) -> tuple[Plan, Contact]:
    """A plan with no scenario yet."""
    run = new_run(
        profile=options.agent or "",
        packages=[*target.profile.install.npm, *target.profile.install.pip],
        protocol=target.protocol,
        transport=target.transport,
        model=target.model,
        seed=target.seed,
        timeout=target.timeout,
    )
    setup = setup_for(target, shared, network=options.network)
    with Lab(setup) as lab:
        contact = make_contact(lab, target, shared, timeout=options.timeout or _CONTACT_SECONDS, test_store=test_store)
    can = contact.facts.capabilities
    plan = Plan(
        setup=setup,
        entries=[],
        subject=Subject(can.name or _name(options.agent, options.command), can.release),
        run=replace(run, isolation=contact.isolation, limits=[] if contact.problem else [*_limits(target, contact)]),
        facts=contact.facts,
        problem=contact.problem,
        agent_starts=contact.agent_starts,
    )
    return plan, contact


def new_run(**fields: object) -> Run:
    versions = {name: metadata.version(name) for name in ("acp-recovery", "agent-client-protocol")}
    versions |= {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    return replace(Run(versions=versions, started=datetime.now(UTC).isoformat(timespec="milliseconds")), **fields)


def _name(profile: str | None, command: Sequence[str]) -> str:
    return Path(profile).stem if profile else os.path.basename(command[0]) if command else "agent"


def _limits(target: Target, contact: Contact) -> Iterator[str]:
    if target.model == "own":
        yield "The agent kept its own model, so this covers the wire only: the context rules were not exercised."
    if not contact.facts.capabilities.load:
        yield "The agent offers resume and no load. Recovery was by resume, so the replay rules were not exercised."
    if target.url:
        yield "The agent was already running, so faults that need its process or its files were skipped."


def _cost(scenario: steps.Scenario) -> float:
    """A guess at its length, in turns."""
    actions = scenario.actions()
    turns = [action for action in actions if isinstance(action, steps.Turn)]
    stops = sum(isinstance(action, steps.Stop) or bool(getattr(action, "by", None)) for action in actions)
    return sum(turn.repeat * (1 + turn.largest / 50_000 + 10 * bool(turn.at)) for turn in turns) + 10 * stops
