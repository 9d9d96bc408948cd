"""From a history to the result of its scenario."""

from typing import Any

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.client_view import ClientView
from acp_recovery.history.events import Abandoned, History, Remark
from acp_recovery.results import Finding, Result, Status, cause_name
from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.client import CLIENT_RULES
from acp_recovery.rules.rule import Broken, Rule, View
from acp_recovery.text import excerpt, generalized

ALL_RULES: dict[str, Rule[Any]] = {**AGENT_RULES, **CLIENT_RULES}


def judge(history: History) -> Result:
    if history.header.subject == "client":
        return apply_rules(CLIENT_RULES, ClientView(history.events), history)
    return apply_rules(AGENT_RULES, AgentView(history), history)


def apply_rules(rules: dict[str, Rule[View]], view: View, history: History) -> Result:
    """The result of a history. A broken rule fails it even if it was abandoned later."""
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
        agent_starts=history.starts,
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
        cause=cause_name(rule.id, first.kind, generalized(excerpt(first.quote))),
    )
