"""From a history to the result of its scenario."""

from typing import Any, TypeVar

from acp_recovery.history.agent_view import Story
from acp_recovery.history.events import Abandoned, History, Remark, Started
from acp_recovery.protocol.schema import schema_for
from acp_recovery.report.model import Finding, Result, Status
from acp_recovery.rules.agent import AGENT_RULES, Case
from acp_recovery.rules.client import CLIENT_RULES, ClientStory
from acp_recovery.rules.rule import Broken, Rule, Rulebook

View = TypeVar("View")

ALL_RULES: dict[str, Rule[Any]] = {**AGENT_RULES, **CLIENT_RULES}


def judge(history: History) -> Result:
    if history.header.subject == "client":
        return apply_rules(CLIENT_RULES, ClientStory(history.events), history)
    return apply_rules(AGENT_RULES, Case(Story.of(history), schema_for(history.header.protocol)), history)


def apply_rules(rules: Rulebook[View], view: View, history: History) -> Result:
    """A broken rule fails the scenario even if it was then abandoned. A rule that crashes leaves it inconclusive."""
    header = history.header
    findings, exercised = [], {}
    endings = [event for event in history.events if isinstance(event, Abandoned)]
    for rule in rules.values():
        try:
            outcomes = list(rule.check(view))
        except Exception as error:
            reason = f"The rule {rule.id} crashed, which is a bug in acp-recovery: {error!r}"
            endings.append(Abandoned(status="inconclusive", reason=reason))
            continue
        if outcomes:
            exercised[rule.id] = len(outcomes)
        if broken := [outcome for outcome in outcomes if outcome is not None]:
            findings.append(_finding(rule, broken, history))
    status: Status = "passed"
    reason = " ".join(dict.fromkeys(event.text for event in history.events if isinstance(event, Remark)))
    if endings:
        status, reason = endings[0].status, endings[0].reason
    elif not exercised.keys() - {"wire-valid"}:
        status, reason = "inconclusive", "No rule had anything to look at. A scenario needs a turn, then a recovery."
    if any(finding.severity == "error" for finding in findings):
        status = "failed"
    return Result(
        scenario=header.scenario,
        title=header.title,
        level=header.level,
        status=status,
        reason=reason,
        findings=sorted(findings, key=lambda finding: finding.severity),
        exercised=exercised,
        agent_starts=sum(isinstance(event, Started) and not event.restored for event in history.events),
        seconds=history.events[-1].t if history.events else 0.0,
    )


def _finding(rule: Rule[View], broken: list[Broken], history: History) -> Finding:
    first = min(broken, key=lambda breach: (breach.only_a_warning, breach.at))
    return Finding(
        rule=rule.id,
        severity="warning" if history.header.racy or first.only_a_warning else rule.severity,
        basis=rule.basis(history.header),
        message=first.message,
        reproduce=history.header.reproduce,
        event=first.at,
        times=len(broken),
    )
