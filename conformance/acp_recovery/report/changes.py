"""What a release broke and fixed. Only a scenario that both releases ran can show either."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from acp_recovery.errors import ExitStatus
from acp_recovery.report import wording
from acp_recovery.report.causes import causes_of
from acp_recovery.report.markdown import describe_cause, escaped
from acp_recovery.report.model import Report
from acp_recovery.results import Result


@dataclass
class Changes:
    old: Report
    new: Report

    def __post_init__(self) -> None:
        before = {result.scenario: result for result in self.old.results}
        after = {result.scenario: result for result in self.new.results}
        both = [(before[name], after[name]) for name in after if name in before and before[name].ran]
        self.compared = [(was, now) for was, now in both if now.ran]
        self.broken = [_without(now, was) for was, now in self.compared]
        gone = [(_without(was, now), now) for was, now in self.compared]
        self.fixed = [_only(was, now, hidden=False) for was, now in gone]
        self.hidden = [_only(was, now, hidden=True) for was, now in gone]
        self.lost = [now for _, now in both if not now.ran]
        # A scenario that the old run never chose is listed, but cannot show that the release is worse.
        tried = [(before[name], after[name]) for name in after if name in before and not before[name].ran]
        self.newly_failed = [now for _, now in tried if now.errors]
        self.newly_inconclusive = [now for was, now in tried if (was.status, now.status) == ("skipped", "inconclusive")]
        self.not_repeated = [name for name, was in before.items() if was.ran and name not in after]
        self.first_seen = [now for name, now in after.items() if not (name in before and before[name].ran)]

    @property
    def exit_status(self) -> ExitStatus:
        # What the new run's machine could not do says nothing of the release.
        lost = [result for result in self.lost if not (result.needs_machine and result.status == "skipped")]
        if self.newly_failed or any(each.errors for each in self.broken) or any(r.status == "skipped" for r in lost):
            return ExitStatus.FAILED
        doubtful = lost or self.newly_inconclusive or self.new.problem or not self.compared
        return ExitStatus.INCONCLUSIVE if doubtful else ExitStatus.PASSED

    def render(self) -> str:
        return "\n\n".join(self._blocks()) + "\n"

    def _blocks(self) -> Iterator[str]:
        yield "## What changed"
        yield "\n".join(
            f"- {age}: {escaped(wording.verdict_line(report))} ({wording.status_counts(report)})"
            for age, report in (("Old", self.old), ("New", self.new))
        )
        yield from (f"> {escaped(report.problem, 2000)}" for report in (self.old, self.new) if report.problem)
        sections = {
            "Broke": [replace(result, findings=result.errors) for result in self.broken],
            "Fixed": self.fixed,
            "Hidden by another failure": self.hidden,
            "New warnings": [replace(r, findings=[f for f in r.findings if f not in r.errors]) for r in self.broken],
            "In scenarios that the old run did not carry out": self.first_seen,
        }
        for heading, results in sections.items():
            if causes := causes_of(results):
                yield f"### {heading}"
                yield from (describe_cause(cause, advise=results is not self.fixed) for cause in causes)
        for heading, results in (("No longer carried out", self.lost), ("Newly inconclusive", self.newly_inconclusive)):
            if results:
                yield f"### {heading}"
                yield "\n".join(f"- {escaped(r.scenario)} is {r.status}: {escaped(r.reason)}" for r in results)
        if self.not_repeated:
            yield f"Not in the new run, so not compared: {escaped(', '.join(self.not_repeated), 3000)}."
        if not self.compared:
            yield "No scenario ran in both, so nothing could be compared."
        elif self.exit_status == ExitStatus.PASSED:
            yield "Nothing broke in the scenarios that both runs carried out."


def _without(result: Result, other: Result) -> Result:
    """The result with the findings that the other lacks. A warning that became an error is one of them."""
    worst = {finding.rule: finding.severity for finding in other.findings}
    findings = [finding for finding in result.findings if worst.get(finding.rule) not in ("error", finding.severity)]
    return replace(result, findings=findings)


def _only(was: Result, now: Result, *, hidden: bool) -> Result:
    """The old findings that are fixed, or with `hidden` those whose rule a new failure kept from being exercised."""
    findings = [f for f in was.findings if (now.status == "failed" and f.rule not in now.exercised) == hidden]
    return replace(was, findings=findings)
