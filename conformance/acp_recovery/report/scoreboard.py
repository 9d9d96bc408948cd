"""Several runs side by side, as Markdown that can be committed: in neutral words, and with no path of a machine's."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from acp_recovery.report import wording
from acp_recovery.report.causes import causes_of, defects_by_level, defects_in
from acp_recovery.report.markdown import code, escaped, table
from acp_recovery.report.model import Report
from acp_recovery.results import Result
from acp_recovery.scenario.steps import LEVELS
from acp_recovery.text import counted

_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/~}-])(?:file://)?(?:/[^\s/\"']+)+/([^\s/\"']+)")
_MARKS = {"passed": "✓", "failed": "✗", "skipped": "-", "inconclusive": "?"}
_PREAMBLE = (
    "What acp-recovery observed in these versions. A finding on the basis `spec` is a MUST of ACP that was not met. "
    "One on the basis `recovery` is this suite's own requirement, where ACP is silent or says SHOULD. "
    "A defect is one cause of errors, however many scenarios it fails, and counts at the lowest level where it shows."
)
_LEGEND = "✓ passed, ✓! passed with a warning, ✗ failed, - skipped (does not apply), ? inconclusive, empty: not run."


def render(reports: Sequence[Report]) -> str:
    blocks = ["# Scoreboard", _PREAMBLE]
    for heading, clients in (("Agents", False), ("Clients", True)):
        if columns := _named([report for report in reports if (report.run.kind == "client") == clients]):
            blocks += [f"## {heading}", _overview(columns, levels=not clients), _LEGEND, _matrix(columns)]
            blocks += [block for name, report in columns.items() for block in _findings(name, report)]
    releases = sorted({report.run.versions.get("acp-recovery", "unknown") for report in reports})
    return "\n\n".join([*blocks, f"Made with acp-recovery {escaped(', '.join(releases))}."]) + "\n"


def _named(reports: Sequence[Report]) -> dict[str, Report]:
    """Short names for the columns, with a version or a number only where they would be alike."""
    short = [_short_name(report) for report in reports]
    names = [f"{n} {r.agent.version}".strip() if short.count(n) > 1 else n for n, r in zip(short, reports, strict=True)]
    seen: Counter[str] = Counter()
    columns = {}
    for name, report in zip(names, reports, strict=True):
        seen[name] += 1
        columns[escaped(name, 80) + (f" ({seen[name]})" if names.count(name) > 1 else "")] = report
    return columns


def _short_name(report: Report) -> str:
    run = report.run
    ways = {f"v{run.protocol}": run.protocol > 1, run.transport: run.transport != "stdio"}
    ways["own model"] = run.model == "own"
    name = PurePosixPath(run.profile).stem or report.agent.name.removeprefix("acp-recovery-")
    return " ".join([name, *(way for way, used in ways.items() if used)])


def _overview(columns: dict[str, Report], *, levels: bool) -> str:
    rows = []
    for name, report in columns.items():
        totals: Counter[str] = Counter(result.status for result in report.results)
        standing = report.certified_level if levels else report.verdict
        counts = [*_defects(report, levels=levels), *(str(totals[status]) for status in _MARKS)]
        rows.append([name, escaped(str(report.agent), 120), standing, *counts])
    standings = ["Certified level", *(f"Defects: {level}" for level in LEVELS)] if levels else ["Verdict", "Defects"]
    return table(["Run", "Version", *standings, *map(str.capitalize, _MARKS)], rows)


def _defects(report: Report, *, levels: bool) -> list[str]:
    if not levels:
        return [str(len(defects_in(report.results)))]
    found = defects_by_level(report.results)
    return [str(len(found[level])) if level in found else "" for level in LEVELS]


def _matrix(columns: dict[str, Report]) -> str:
    by_name = [{result.scenario: result for result in report.results} for report in columns.values()]
    scenarios = dict.fromkeys(name for results in sorted(by_name, key=len, reverse=True) for name in results)
    rows = ([escaped(name), *(_mark(results.get(name)) for results in by_name)] for name in scenarios)
    return table(["Scenario", *columns], rows)


def _mark(result: Result | None) -> str:
    if result is None:
        return ""
    return _MARKS[result.status] + "!" * (result.status == "passed" and bool(result.findings))


def _findings(name: str, report: Report) -> Iterator[str]:
    lines = [f"- {_plain(note, 400)}" for note in (report.problem, *report.run.limits) if note]
    for cause in causes_of(report.results):
        first = cause.first
        kind = f"{first.basis}{', warning' * (first.severity == 'warning')}"
        again = f" {code(_pathless(first.reproduce))}" if first.reproduce else ""
        where = counted(len(cause.scenarios), "scenario")
        rules = ", ".join(finding.rule for finding in (first, *cause.also))
        title = f"**{escaped(rules)}** {escaped(first.when)}".strip()
        lines.append(f"- {title} ({kind}; {where}): {_plain(first.message, 240)}{again}")
    for status, reason, scenarios in wording.not_carried_out(report):
        if status != "skipped" and not report.problem:
            lines.append(f"- Inconclusive ({escaped(', '.join(scenarios))}): {_plain(reason, 240)}")
    if lines:
        yield f"### {name}"
        yield "\n".join(lines)


def _plain(text: str, limit: int) -> str:
    return escaped(_pathless(text[: limit * 8]), limit)


def _pathless(text: str) -> str:
    return _ABSOLUTE_PATH.sub(r".../\1", text)
