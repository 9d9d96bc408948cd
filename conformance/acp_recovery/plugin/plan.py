"""What a run is to do. It is made once, and is all that a worker is told."""

from msgspec import Struct

from acp_recovery.history.events import Facts
from acp_recovery.report.baseline import Baseline
from acp_recovery.report.model import Result, Run, Subject
from acp_recovery.run.worker import Setup
from acp_recovery.scenario.steps import Level


class Entry(Struct, frozen=True):
    """One scenario. `job` is for the lab's bench, in MessagePack."""

    scenario: str
    title: str
    level: Level | None
    job: bytes

    def not_run(self, reason: str) -> Result:
        return Result(
            scenario=self.scenario,
            title=self.title,
            level=self.level,
            status="inconclusive",
            reason=reason,
            unjudged=True,
        )


class Plan(Struct, frozen=True, kw_only=True):
    """`entries` are in the order in which to start them. With a `problem`, none is started.

    Workers have the `baseline` so that an item can tell whether to fail. The verdict is the ledger's.
    """

    setup: Setup
    entries: list[Entry]
    subject: Subject
    run: Run
    facts: Facts = Facts()
    problem: str = ""
    agent_starts: int = 0
    baseline: Baseline = Baseline()
