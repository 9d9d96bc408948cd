"""Findings grouped by cause: one defect shows in many scenarios, with other turn numbers, counts and ids."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from acp_recovery.results import Finding, Result
from acp_recovery.rules.judge import ALL_RULES


@dataclass
class Cause:
    """The findings of one cause: the `first` of them, each scenario that has one, and the baseline's reasons."""

    first: Finding
    harm: str
    fix: str
    scenarios: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    @property
    def word(self) -> str:
        return "WARNING" if self.first.severity == "warning" else "FAILED" if self.first.known is None else "KNOWN"

    @property
    def heading(self) -> str:
        """The title of its section in a report. `causes_of` keeps the causes of one section together."""
        if self.word == "FAILED":
            return "Broken MUSTs of ACP" if self.first.basis == "spec" else "Broken recovery requirements"
        return "Known to the baseline" if self.word == "KNOWN" else "Warnings"


def causes_of(results: Iterable[Result]) -> list[Cause]:
    """The causes: new errors, known errors, then warnings. In each, the spec's come first, then the most frequent."""
    causes: dict[tuple[object, ...], Cause] = {}
    for result in results:
        for finding in result.findings:
            key = (finding.severity, finding.known is None, finding.basis, finding.rule, finding.cause)
            rule = ALL_RULES.get(finding.rule)
            cause = causes.setdefault(key, Cause(finding, rule.harm if rule else "", rule.fix if rule else ""))
            cause.scenarios.append(result.scenario)
            if finding.known and finding.known not in cause.reasons:
                cause.reasons.append(finding.known)
    return sorted(causes.values(), key=lambda c: (c.word, c.first.basis != "spec", -len(c.scenarios), c.first.rule))
