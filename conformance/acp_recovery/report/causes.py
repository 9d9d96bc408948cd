"""Findings grouped by cause: one defect shows in many scenarios, with other turn numbers, counts and words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from acp_recovery.results import Finding, Result
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.rules.levels import CORE_SCENARIOS, PLAIN_KILL, PLAIN_RESTART
from acp_recovery.rules.loss import EVERYTHING
from acp_recovery.scenario.steps import LEVELS, Level

_CORE = [scenario for groups in CORE_SCENARIOS.values() for group in groups for scenario in group]
# This rule applies those to a session whose neighbour was damaged.
_REPEATS = {"sessions-apart": ["load-succeeds", "replay-whole", "context-whole"]}


@dataclass(frozen=True)
class Cause:
    """The findings of one cause, each with its result. The first is the best to show.

    It `also` has the first finding of another rule, if the same defect breaks that.
    """

    found: list[tuple[Result, Finding]]
    also: list[Finding] = field(default_factory=list)

    @property
    def result(self) -> Result:
        return self.found[0][0]

    @property
    def first(self) -> Finding:
        return self.found[0][1]

    @property
    def scenarios(self) -> list[str]:
        return [result.scenario for result, _ in self.found]

    @property
    def level(self) -> Level | None:
        """The lowest level that it keeps the agent from, or for a warning the lowest at which it shows."""
        levels = [result.level for result, finding in self.found if finding.severity == self.first.severity]
        return min(levels, key=level_rank)

    @property
    def is_plain(self) -> bool:
        """Whether it takes no more than a clean restart, and so shows in scenarios of every level."""
        return self.result.scenario == PLAIN_RESTART

    @property
    def title(self) -> str:
        return f"{self.first.rule} {self.first.when}{', ' * bool(self.first.when)}in {self.result.scenario}"

    @property
    def harm(self) -> str:
        return rule.harm if (rule := ALL_RULES.get(self.first.rule)) else ""

    @property
    def fix(self) -> str:
        return self.first.advice or (rule.fix if (rule := ALL_RULES.get(self.first.rule)) else "")

    @property
    def reasons(self) -> list[str]:
        """What the baseline says of it."""
        findings = [*(finding for _, finding in self.found), *self.also]
        return list(dict.fromkeys(finding.known for finding in findings if finding.known))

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
    """The causes: new errors, known errors, then warnings. In each, the spec's come first, then those of low levels.

    A new error is never shown under a known one. A warning is shown with an error that has its cause.
    """
    found: dict[str, list[tuple[Result, Finding]]] = defaultdict(list)
    for result in results:
        for finding in result.findings:
            found[finding.cause or finding.rule].append((result, finding))
    causes = []
    for pairs in found.values():
        pairs.sort(key=_plainness)
        known = [pair for pair in pairs if pair[1].known is not None]
        others = [pair for pair in pairs if pair[1].known is None]
        is_new = bool(others) and others[0][1].severity == "error"
        causes += [Cause(each) for each in ((others, known) if is_new else (pairs,)) if each]
    return sorted(
        _joined(causes),
        key=lambda c: (c.word, c.first.basis != "spec", level_rank(c.level), -len(c.found), c.title),
    )


def defects_in(results: Sequence[Result]) -> list[Cause]:
    """The causes of errors, whatever the baseline knows of them."""
    return causes_of(replace(each, findings=[replace(error, known=None) for error in each.errors]) for each in results)


def defects_by_level(results: Sequence[Result]) -> dict[Level, list[Cause]]:
    """The defects, each under the lowest level at which it shows. It has each level that ran."""
    causes, levels = defects_in(results), {result.level for result in results if result.ran}
    return {level: [cause for cause in causes if cause.level == level] for level in LEVELS if level in levels}


def with_plain_causes(results: Sequence[Result], among: Sequence[Result] | None = None) -> list[Result]:
    """The results, in which a finding that shows no more than a plainer scenario does has the cause of that.

    The plainer one is sought `among` other results, or else among these.
    """
    among = results if among is None else among
    plain = [each for each in among if each.level == "restart" or each.scenario in (PLAIN_RESTART, PLAIN_KILL)]
    plainer = [(result.scenario == PLAIN_RESTART, finding) for result in plain for finding in result.findings]
    plainer.sort(key=lambda pair: (not pair[0], len(pair[1].conditions)))

    def traced(finding: Finding) -> Finding:
        for is_clean, other in plainer if finding.conditions else ():
            takes_less = is_clean or (other.conditions and set(other.conditions) < set(finding.conditions))
            if takes_less and other is not finding and _is_repeated_by(other, finding):
                other = other if is_clean else traced(other)
                return replace(finding, cause=other.cause, when=other.when, advice=other.advice)
        return finding

    return [replace(result, findings=[traced(each) for each in result.findings]) for result in results]


def _is_repeated_by(plain: Finding, finding: Finding) -> bool:
    same_way = plain.rule in _REPEATS.get(finding.rule, [finding.rule]) and plain.kind == finding.kind
    is_worse = (plain.severity, finding.severity) == ("warning", "error")
    return same_way and plain.lost in (finding.lost, EVERYTHING) and not is_worse


def _joined(causes: list[Cause]) -> list[Cause]:
    """Causes are one if they differ only in their rule, and show together in a scenario."""
    joined: list[Cause] = []
    for cause in sorted(causes, key=lambda c: (c.first.basis != "spec", -len(c.found), c.first.rule != "replay-whole")):
        alike = (each for each in joined if cause.first.conditions and _but_for_rule(each) == _but_for_rule(cause))
        if main := next((each for each in alike if set(each.scenarios) & set(cause.scenarios)), None):
            main.also.append(cause.first)
            main.found.extend([pair for pair in cause.found if pair[0].scenario not in main.scenarios])
        else:
            joined.append(cause)
    return joined


def _but_for_rule(cause: Cause) -> tuple[str, str]:
    return cause.word, cause.first.cause.removeprefix(cause.first.rule)


def _plainness(pair: tuple[Result, Finding]) -> tuple[bool, int, bool, bool, int]:
    result, finding = pair
    place = _CORE.index(result.scenario) if result.scenario in _CORE else len(_CORE)
    return finding.severity == "warning", level_rank(result.level), finding.basis != "spec", result.shared, place


def level_rank(level: Level | None) -> int:
    return LEVELS.index(level) if level else len(LEVELS)
