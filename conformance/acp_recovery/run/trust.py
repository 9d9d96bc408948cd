"""Decides whether a result from a group can stand, by what the run has seen in scenarios that ran alone."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from acp_recovery.report.baseline import Baseline
from acp_recovery.report.causes import with_plain_causes
from acp_recovery.report.model import Run
from acp_recovery.results import Result
from acp_recovery.run.worker import SharedResult

_LATE_WRITE = "late write"


class Trust:
    """What a run has confirmed so far. If it `keeps` sandboxes, each failed scenario must run alone to have one."""

    def __init__(self, baseline: Baseline, run: Run, *, keeps: bool) -> None:
        self._baseline, self._run, self._keeps = baseline, replace(run, partial=True), keeps
        self._alone: list[Result] = []
        self._confirmed: set[Hashable] = set()

    def note(self, alone: Result, shared: SharedResult | None) -> None:
        """Take in the result of a scenario that ran alone, and what it gave in a group."""
        self._alone.append(alone)
        self._confirmed |= _claims(alone)
        # The time that passes in a group can hide a late write, unless the agent has shown that it loses none.
        if shared is not None and shared.writes_late and _agree(shared, alone):
            self._confirmed.add(_LATE_WRITE)

    def objection(self, witnesses: Iterable[tuple[SharedResult | None, Result]]) -> str:
        """Why no result of a group can stand, given how its witnesses went there and alone."""
        for shared, alone in witnesses:
            if alone.status == "inconclusive":
                return f"{alone.scenario} was inconclusive"
            if shared is None or not _agree(shared, alone):
                return f"{alone.scenario} went differently in a shared process"
            self.note(alone, shared)
        return ""

    def doubts(self, shared: SharedResult) -> set[Hashable]:
        """What must yet be seen alone for the result to stand. Where nothing else will do, that is the scenario."""
        result = self._baseline.marked(shared.done.result)
        needs_sandbox = self._keeps and result.status == "failed"
        # A list has every session of the store, so any scenario's fault may be what broke it.
        is_of_list = any(each.rule == "list-whole" and each.known is None for each in result.findings)
        if result.status == "inconclusive" or needs_sandbox or is_of_list or self._baseline.drift(self._run, [result]):
            return {result.scenario}
        [traced] = with_plain_causes([result], self._alone)
        return (_claims(traced) | ({_LATE_WRITE} if shared.writes_late else set())) - self._confirmed


def _claims(result: Result) -> set[Hashable]:
    """The causes that no baseline has, and the reason for a skip."""
    causes: set[Hashable] = {(each.cause, each.severity) for each in result.findings if each.known is None}
    return causes | ({("skipped", result.reason)} if result.status == "skipped" else set())


def _agree(shared: SharedResult, alone: Result) -> bool:
    def outcome(result: Result) -> object:
        return result.status, {(finding.rule, finding.severity) for finding in result.findings}

    return outcome(shared.done.result) == outcome(alone)
