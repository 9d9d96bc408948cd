"""Scenarios as pytest items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from acp_recovery.report.baseline import Baseline
from acp_recovery.report.terminal import describe_drift, describe_result
from acp_recovery.results import Result
from acp_recovery.run.plan import Plan
from acp_recovery.run.pool import WorkerPool
from acp_recovery.scenario.steps import Scenario
from acp_recovery.subject import Job
from acp_recovery.text import harmless

NODE = "acp-recovery"
# The attribute of an item's report that holds its JobResult, so that it reaches the controller from any xdist worker.
JOB_RESULT = "acp_recovery_job_result"


def end_test(result: Result) -> None:
    """Skip or fail the current test unless the scenario passed. What the baseline accepts is an expected failure."""
    __tracebackhide__ = True
    if result.status == "skipped":
        pytest.skip(harmless(result.reason))
    if result.accepted and not result.unjudged:
        pytest.xfail(f"known: {', '.join(finding.rule for finding in result.errors) or result.status}")
    if result.status != "passed":
        pytest.fail(describe_result(result), pytrace=False)


class Catalogue(pytest.Collector):
    """The jobs of a plan. Its items need the baseline to know whether to fail, but the verdict is the summary's."""

    def __init__(self, *, plan: Plan[Scenario], baseline: Baseline, pool: WorkerPool[Scenario], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan, self.baseline, self.pool = plan, baseline, pool

    def collect(self) -> Iterator[pytest.Item]:
        return (ScenarioItem.from_parent(self, name=job.header.scenario, job=job) for job in self.plan.jobs)


class ScenarioItem(pytest.Item):
    parent: Catalogue

    def __init__(self, *, job: Job[Scenario], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job
        self.encoded_result: bytes | None = None
        self.add_marker("acp_recovery")

    def runtest(self) -> None:
        plan, baseline = self.parent.plan, self.parent.baseline
        if plan.preflight.problem:
            pytest.skip("The agent could not be tested: see the acp-recovery summary.")
        done = self.parent.pool.run(self.job)
        self.encoded_result = msgspec.msgpack.encode(done)
        run, results = replace(plan.run, partial=True), [done.result]
        if plan.subject.config.update_baseline:
            baseline = baseline.updated(run, results)
        result = baseline.marked(done.result)
        if drift := baseline.drift(run, results):
            failure = [describe_result(result)] if result.errors else []
            pytest.fail("\n\n".join([*failure, *map(describe_drift, drift)]), pytrace=False)
        end_test(result)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
