"""The controller's side of a run: hands the plan to the workers, and gathers what they find."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from acp_recovery.plugin.items import NODE
from acp_recovery.plugin.plan import Plan
from acp_recovery.report.model import Report, Result
from acp_recovery.run.recording import Ledger
from acp_recovery.run.worker import Outcome
from acp_recovery.text import counted

PLAN_KEY = "acp_recovery_plan"
OUTCOME = "acp_recovery_outcome"


class Gatherer:
    def __init__(self, plan: Plan, ledger: Ledger, on_result: Callable[[Result], None] = lambda _: None) -> None:
        self.plan = replace(plan, baseline=ledger.baseline, run=replace(plan.run, update_baseline=ledger.updating))
        self._ledger, self._on_result = ledger, on_result
        self._entries = {f"{NODE}::{entry.scenario}": entry for entry in plan.entries}
        self._selected = list(self._entries)
        # A remote worker's machine may isolate less than this one.
        self._isolations = {plan.run.isolation: None}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN_KEY] = msgspec.msgpack.encode(self.plan)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._selected = [nodeid for nodeid in ids if nodeid in self._entries]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (entry := self._entries.get(report.nodeid)) is None:
            return
        if (encoded := vars(report).pop(OUTCOME, None)) is not None:
            outcome = msgspec.msgpack.decode(encoded, type=Outcome)
            self._isolations[outcome.isolation] = None
            self._add(outcome.result, outcome.history)
        elif report.failed:
            reason = f"The suite's worker failed, so the agent was not judged: {report.longreprtext[-1000:]}"
            self._add(entry.not_run(reason))

    def _add(self, result: Result, history: bytes = b"") -> None:
        result = self._ledger.add(result, history)
        self._ledger.note_progress(self.plan.subject, self.plan.run, self._waiting())
        self._on_result(result)

    def _waiting(self) -> list[Result]:
        selected = (self._entries[nodeid] for nodeid in self._selected)
        return [entry.not_run("Not run.") for entry in selected if entry.scenario not in self._ledger.results]

    def close(self, interruption: str = "") -> Report:
        """What was selected and has no result is inconclusive."""
        plan = self.plan
        run = replace(plan.run, isolation=" / ".join(filter(None, self._isolations)))
        selected = [self._entries[nodeid] for nodeid in self._selected]
        unfinished = [self._ledger.add(result) for result in self._waiting()]
        if len(selected) < len(plan.entries):
            names = {entry.scenario for entry in selected}
            run = replace(run, partial=True, planned=[name for name in run.planned if name in names])
        left = counted(len(unfinished), "scenario")
        stopped = f"{interruption or 'The run stopped'} with {left} left." if unfinished else ""
        return self._ledger.close(plan.subject, run, problem=plan.problem or stopped, other_starts=plan.agent_starts)
