"""What the agent's bench is asked to do."""

from pathlib import Path

import msgspec

from acp_recovery.config.target import Target
from acp_recovery.history.events import Facts, Header
from acp_recovery.run.worker import Setup
from acp_recovery.scenario.steps import Scenario

SUITE_FAILED = "acp-recovery itself failed, so the agent was not judged. Please report this:"


class Job(msgspec.Struct, frozen=True):
    """A `first_contact` is run once and not second-guessed. With `then_wipe` it ends by testing the store."""

    header: Header
    scenario: Scenario
    first_contact: bool = False
    then_wipe: bool = False
    timeout: float | None = None


def job_for(scenario: Scenario, target: Target, facts: Facts, reproduce: str = "") -> Job:
    header = Header(
        scenario=scenario.id,
        title=scenario.title,
        level=scenario.level,
        racy=scenario.racy,
        protocol=target.protocol,
        transport=target.transport,
        model=target.model,
        reproduce=reproduce,
        facts=facts,
    )
    return Job(header, scenario)


def setup_for(target: Target, shared: Path, *, network: bool) -> Setup:
    return Setup(
        "acp_recovery.agents.executor", msgspec.msgpack.encode(target), str(shared), network or bool(target.url)
    )
