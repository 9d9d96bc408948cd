"""Gives a finding on an agent its cause, its advice and its evidence."""

from collections.abc import Sequence

from msgspec.structs import replace

from acp_recovery.history.agent_view import AgentView
from acp_recovery.results import Finding, cause_name
from acp_recovery.rules.explaining.advice import AFTER_DAMAGE
from acp_recovery.rules.explaining.conditions import CONDITIONS, TEXTLESS, conditions_before
from acp_recovery.rules.explaining.diagnosis import DEFECTS, diagnose
from acp_recovery.rules.explaining.store_evidence import StoreEvidence
from acp_recovery.rules.explaining.surroundings import Surroundings
from acp_recovery.rules.rule import Broken


def with_shared_loss(findings: Sequence[Finding], breaches: Sequence[Broken]) -> list[Finding]:
    """The findings of these breaches. If the model lacks only what the replay lacks too, the two have one cause."""
    losses = {each.rule: (each, breach.loss) for each, breach in zip(findings, breaches, strict=True) if breach.loss}
    if not {"replay-whole", "context-whole"} <= losses.keys():
        return list(findings)
    (replay, unseen), (context, forgotten) = losses["replay-whole"], losses["context-whole"]
    said = {label for label in forgotten.missing if label.kind in ("user", "answer")}
    if forgotten.expected is not unseen.expected or not said or not said.issubset(unseen.missing):
        return list(findings)
    cause = context.rule + replay.cause.removeprefix(replay.rule)
    same = replace(context, cause=cause, lost=replay.lost, when=replay.when, advice=replay.advice)
    return [same if each is context else each for each in findings]


def explained(finding: Finding, breach: Broken, view: AgentView, *, by_fault: bool) -> Finding:
    around = Surroundings(view, breach.at)
    refusal = "" if around.refusal in finding.message else around.refusal
    finding = replace(finding, stored=around.stored, refusal=refusal, stderr=around.stderr)
    conditions, lost = conditions_before(view, breach.at), breach.loss.part if breach.loss else ""
    if breach.lacks_text and TEXTLESS in conditions:
        # The agent passed on what it read, so this is one defect wherever that went.
        named = {"cause": cause_name(finding.rule, TEXTLESS), "when": CONDITIONS[TEXTLESS], "conditions": (TEXTLESS,)}
        return replace(finding, advice=AFTER_DAMAGE[TEXTLESS], **named)
    if not by_fault:
        return finding
    # With none of the usual conditions, the scenario itself is what brings the defect out.
    conditions = conditions or [view.header.scenario]
    diagnosis = diagnose(StoreEvidence(view, finding.rule, breach, conditions))
    name = diagnosis.name or conditions[0]
    return replace(
        finding,
        message=f"{finding.message.removesuffix('.')}. {diagnosis.seen}" if diagnosis.seen else finding.message,
        cause=cause_name(finding.cause, name, "" if diagnosis.name else lost),
        lost=lost,
        conditions=tuple(conditions),
        when=(CONDITIONS | DEFECTS).get(name, ""),
        advice=diagnosis.advice or finding.advice,
    )
