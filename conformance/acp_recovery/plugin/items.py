"""Scenarios as pytest items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from acp_recovery.plugin.plan import Entry, Plan
from acp_recovery.report.model import Result
from acp_recovery.report.terminal import describe_drift, describe_result
from acp_recovery.run.worker import Lab, LabFailed, Outcome
from acp_recovery.text import harmless

NODE = "acp-recovery"


class Worker:
    """Carries out jobs in this process's lab, which starts with the first job and again after it has died."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._lab: Lab | None = None

    def run(self, entry: Entry) -> Outcome:
        self._lab = self._lab or Lab(self.plan.setup)
        try:
            return self._lab.run(entry.job)
        except LabFailed as failure:
            self.close()
            return Outcome(entry.not_run(str(failure)), b"")

    def close(self) -> None:
        if self._lab is not None:
            self._lab.close()
        self._lab = None


def end_test(result: Result) -> None:
    """Returns only if the scenario passed. What the baseline accepts is an expected failure."""
    __tracebackhide__ = True
    if result.status == "skipped":
        pytest.skip(harmless(result.reason))
    if result.accepted and not result.unjudged:
        pytest.xfail(f"known: {', '.join(finding.rule for finding in result.errors) or result.status}")
    if result.status != "passed":
        pytest.fail(describe_result(result), pytrace=False)


class Catalogue(pytest.Collector):
    def __init__(self, *, worker: Worker, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._worker = worker

    def collect(self) -> Iterator[pytest.Item]:
        for entry in self._worker.plan.entries:
            yield ScenarioItem.from_parent(self, name=entry.scenario, entry=entry, worker=self._worker)


class ScenarioItem(pytest.Item):
    """`outcome` is in MessagePack, and goes with the item's report: so it reaches the controller from any worker."""

    def __init__(self, *, entry: Entry, worker: Worker, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outcome: bytes | None = None
        self._entry, self._worker = entry, worker
        self.add_marker("acp_recovery")

    def runtest(self) -> None:
        if (plan := self._worker.plan).problem:
            pytest.skip("The agent could not be tested: see the acp-recovery summary.")
        outcome = self._worker.run(self._entry)
        self.outcome = msgspec.msgpack.encode(outcome)
        run, baseline, results = replace(plan.run, partial=True), plan.baseline, [outcome.result]
        if run.update_baseline:
            baseline = baseline.updated(run, results)
        if drift := baseline.drift(run, results):
            failure = [describe_result(baseline.marked(outcome.result))] if outcome.result.errors else []
            pytest.fail("\n\n".join([*failure, *map(describe_drift, drift)]), pytrace=False)
        end_test(baseline.marked(outcome.result))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
