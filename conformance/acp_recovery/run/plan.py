"""What a run is to do, as it is known after the preflight."""

import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata

from acp_recovery.config.masking import masked, masked_evident
from acp_recovery.report.model import Program, Run
from acp_recovery.run.pool import WorkerPool
from acp_recovery.run.preflight import run_preflight
from acp_recovery.scenario.catalogue import AnyScenario, Chosen
from acp_recovery.subject import Job, Preflight, Subject


@dataclass(frozen=True)
class Plan[S: AnyScenario]:
    """The jobs of a run, in the order in which to start them. If the preflight has a problem, none is started."""

    subject: Subject[S]
    preflight: Preflight
    jobs: list[Job[S]]
    program: Program
    run: Run

    def job(self, scenario: S, reproduce: str = "") -> Job[S]:
        """A job for a scenario that was not known when the plan was made."""
        return self.subject.job(scenario, self.preflight.facts, reproduce)


def make_plan[S: AnyScenario](pool: WorkerPool[S], chosen: Chosen[S] | None = None) -> Plan[S]:
    """Run the preflight, and plan the chosen scenarios. With None the plan has no jobs, and is fit for any."""
    subject, config = pool.subject, pool.subject.config
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    # Longest first, so that shards and workers finish together. Shortest first finds a failure soonest.
    index, shards = config.shard or (1, 1)
    share = sorted(chosen or [], key=lambda pair: -subject.cost(pair[0]))[index - 1 :: shards]
    if config.fail_fast:
        share.reverse()
    preflight = run_preflight(pool, None if chosen is None else [scenario for scenario, _ in share])
    versions = {name: metadata.version(name) for name in ("acp-recovery", "agent-client-protocol")}
    run = Run(
        kind=config.kind,
        command=config.command_line(),
        profile=subject.profile_name,
        packages=[masked_evident(name) for name in (*subject.packages.npm, *subject.packages.pip)],
        protocol=config.protocol,
        transport=subject.transport,
        model=config.model,
        level=config.level,
        seed=config.seed,
        timeout=subject.timeout,
        isolation=preflight.isolation,
        shard=config.shard,
        partial=bool(config.scenario),
        planned=[scenario.id for scenario, _ in chosen or []],
        custom=[scenario.id for scenario, selector in chosen or [] if selector != scenario.id],
        limits=[*preflight.limits],
        versions=versions
        | {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"},
        started=started,
    )
    jobs = [subject.job(scenario, preflight.facts, config.command_for(selector)) for scenario, selector in share]
    named = preflight.facts.capabilities
    program = masked(Program(named.name or subject.name, named.release), subject.secrets)
    return Plan(subject, preflight, jobs, program, run)
