"""The facts and sentences that every format shares. They may hold an agent's text: each format escapes its own way."""

from collections import Counter, defaultdict
from typing import get_args

from acp_recovery.report.causes import Cause, defects_by_level
from acp_recovery.report.model import Drift, Report
from acp_recovery.report.verdict import can_certify
from acp_recovery.results import Result, Status
from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.rules.levels import PLAIN_RESTART
from acp_recovery.text import counted, listed

_MOST_NAMED = 3


def status_of(result: Result) -> str:
    return f"{result.status}, known" if result.accepted else result.status


def certifies(report: Report) -> bool:
    """Whether the run could have earned a level. "Level none" would read as a failure of one that could not."""
    return can_certify(report.run)


def status_counts(report: Report) -> str:
    """The counts of statuses, such as "42 passed, 15 failed (3 known), 9 skipped"."""
    if report.run.kind == "explore":
        failed = [result for result in report.results if result.status == "failed"]
        known = sum(result.accepted for result in failed)
        return f"{counted(len(failed), 'cause')} of failure" + (f" ({known} known)" if known else "")
    totals = Counter(result.status for result in report.results)
    accepted = Counter(result.status for result in report.results if result.accepted)
    remarks = {status: f" ({times} known)" for status, times in accepted.items()}
    if warned := sum(result.status == "passed" and bool(result.findings) for result in report.results):
        remarks["passed"] = f" ({warned} with a warning)"
    parts = [f"{totals[status]} {status}{remarks.get(status, '')}" for status in get_args(Status) if totals[status]]
    return ", ".join(parts) or "no scenario ran"


def verdict_line(report: Report) -> str:
    level = f", certified level {report.certified_level}" if certifies(report) else ""
    return f"{report.agent}: {report.verdict}{level}"


def notes(report: Report) -> list[str]:
    """What limits the verdict or the level."""
    run, notes = report.run, list(report.run.limits)
    if not report.problem and not any(result.ran for result in report.results):
        notes.append("Nothing was exercised, so this cannot be a pass.")
    notes += [f"{result.scenario}: {result.reason}" for result in report.results if result.unjudged and result.ran]
    if run.kind == "run" and run.shard:
        notes.append(f"This is shard {run.shard[0]}/{run.shard[1]}. `acp-recovery report` merges and certifies them.")
    elif run.kind == "run" and run.partial:
        notes.append("A run of chosen scenarios certifies no level.")
    if unable := [result.scenario for result in report.results if result.needs_machine]:
        notes.append(f"This machine could not run {', '.join(unable)}, so the result does not cover that.")
    if run.update_baseline:
        notes.append(f"The baseline {run.baseline} is now up to date with this run.")
    return notes


def drift_advice(drift: Drift) -> str:
    if drift.kind == "stale":
        return "Remove the entry, or run again with --update-baseline."
    return "If that is meant, run again with --update-baseline."


def not_carried_out(report: Report) -> list[tuple[str, str, list[str]]]:
    """The scenarios that did not run, grouped as (status, reason, scenarios), the inconclusive first."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in report.results:
        if not (result.ran or result.needs_other_options):
            groups[status_of(result), result.reason].append(result.scenario)
    return [(status, reason, scenarios) for (status, reason), scenarios in sorted(groups.items())]


def other_options(report: Report) -> str:
    """One sentence for all scenarios that are for another transport or version."""
    reasons = Counter(result.reason for result in report.results if result.needs_other_options)
    needs = [f"{reason.removeprefix('It needs ').rstrip('.')} ({times})" for reason, times in sorted(reasons.items())]
    return f"Skipped {counted(reasons.total(), 'scenario')} for other options: {', '.join(needs)}." if needs else ""


def defects(report: Report) -> dict[str, tuple[str, list[str]]]:
    """For each level, how many defects it found beyond those below it, and which. It is empty if there are none."""
    levels = defects_by_level(report.results)
    if report.run.kind == "explore" or sum(result.ran for result in report.results) < 2 or not any(levels.values()):
        return {}
    said: dict[str, tuple[str, list[str]]] = {}
    below = False
    for level, causes in levels.items():
        titles = [cause.title for cause in sorted(causes, key=lambda cause: not cause.is_plain)]
        count = counted(len(causes), "more defect" if below else "defect")
        said[level] = count if causes else "nothing more" if below else "no defect", titles
        below = below or bool(causes)
    return said


def also_broken(cause: Cause) -> list[str]:
    return [f"The same defect breaks {each.rule}{'.' if each.lost else f': {each.message}'}" for each in cause.also]


def also_in(cause: Cause) -> list[str]:
    """Its other scenarios. Those of a cause that takes no fault say nothing, so they are only counted."""
    others = cause.scenarios[1:]
    return [counted(len(others), "more scenario")] if cause.is_plain and len(others) > _MOST_NAMED else others


def exercised(report: Report) -> dict[str, int]:
    """How many things each rule looked at, with the rules that looked at none."""
    totals: Counter[str] = Counter()
    for result in report.results:
        totals.update(result.exercised)
        totals.update(dict.fromkeys((finding.rule for finding in result.findings), 0))
    of_client = report.run.kind == "client" or (bool(totals) and totals.keys().isdisjoint(AGENT_RULES))
    rules = [rule for rule in ALL_RULES if (rule in AGENT_RULES) != of_client]
    return {rule: totals[rule] for rule in (*rules, *totals)}


def excuses(report: Report) -> list[str]:
    """A sentence for each reason why a rule was not held against the program."""
    times: Counter[tuple[str, str]] = Counter()
    scenarios: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in report.results:
        for excuse in result.excuses:
            times[excuse.rule, excuse.reason] += excuse.times
            scenarios[excuse.rule, excuse.reason].append(result.scenario)
    return [
        f"{rule}, {counted(times[rule, reason], 'time')} in {listed(names)}: {reason}"
        for (rule, reason), names in scenarios.items()
    ]


def prompt_cache(report: Report) -> str:
    """How much of a request a provider's cache can still serve after a clean restart."""
    share = next((result.unchanged_share for result in report.results if result.scenario == PLAIN_RESTART), None)
    return (
        "" if share is None else f"{share:.0%} of the request to the model is unchanged from its start after a restart"
    )


def record(report: Report) -> dict[str, str]:
    """What it takes to repeat the run."""
    run = report.run
    facts = {
        "Command": run.command,
        "Profile": run.profile,
        "Packages": ", ".join(run.packages),
        "Protocol": "" if run.kind == "client" else f"ACP v{run.protocol} over {run.transport}",
        "Model": "" if run.kind == "client" else run.model,
        "Seed": "" if run.kind == "client" else str(run.seed),
        "Timeout": f"{run.timeout:g} s",
        "Isolation": run.isolation,
        "Baseline": run.baseline,
        "Versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
        "Started": run.started,
        "Took": f"{run.seconds:.1f} s, {counted(report.agent_starts, 'agent start')}",
    }
    return {name: value for name, value in facts.items() if value}
