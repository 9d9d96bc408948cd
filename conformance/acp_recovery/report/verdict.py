"""From the results of scenarios to the verdict and the certified level."""

from collections.abc import Sequence

from acp_recovery.report.causes import with_plain_causes
from acp_recovery.report.model import CertifiedLevel, Drift, Program, Report, Run, Verdict
from acp_recovery.results import Result
from acp_recovery.rules.levels import CORE_SCENARIOS
from acp_recovery.scenario.steps import LEVELS


def conclude(
    program: Program,
    run: Run,
    results: list[Result],
    *,
    problem: str = "",
    other_starts: int = 0,
    drift: Sequence[Drift] = (),
) -> Report:
    """The report of these results. `other_starts` counts the starts of the agent that belong to no scenario."""
    return Report(
        agent=program,
        verdict="failed" if drift else verdict_of(results, problem),
        certified_level="none" if problem else certified_level(run, results),
        agent_starts=other_starts + sum(result.agent_starts for result in results),
        problem=problem,
        drift=list(drift),
        run=run,
        results=with_plain_causes(results),
    )


def verdict_of(results: list[Result], problem: str = "") -> Verdict:
    statuses = {result.status for result in results if not result.accepted}
    if "failed" in statuses:
        return "failed"
    doubtful = problem or "inconclusive" in statuses or any(result.unjudged for result in results)
    return "inconclusive" if doubtful or not any(result.ran for result in results) else "passed"


def can_certify(run: Run) -> bool:
    return run.kind == "run" and not run.partial and run.shard is None and run.model != "own"


def certified_level(run: Run, results: list[Result]) -> CertifiedLevel:
    certified: CertifiedLevel = "none"
    if not can_certify(run):
        return certified
    passed = {result.scenario for result in results if result.status == "passed"}
    for level in LEVELS:
        clean = all(result.status in ("passed", "skipped") for result in results if result.level == level)
        if not clean or not all(passed.intersection(group) for group in CORE_SCENARIOS[level]):
            break
        certified = level
    return certified
