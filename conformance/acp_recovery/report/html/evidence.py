"""What the page shows of one scenario's history."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from acp_recovery.history import events as ev
from acp_recovery.history.events import Change
from acp_recovery.history.file import parse_history
from acp_recovery.report.html.sides import Sides, sides_of
from acp_recovery.report.html.timeline import LANES, TimelineEntry, timeline
from acp_recovery.results import Finding, Result
from acp_recovery.text import excerpt

_LONGEST_EVENT = 600
_MOST_CHANGES = 3


@dataclass
class Evidence:
    """A scenario's part of the page. `offences` has the findings and the JSON of each event that a finding names."""

    lanes: tuple[str, ...] = ()
    steps: list[TimelineEntry] = field(default_factory=list)
    steps_after: int = 0
    offences: dict[int, tuple[list[Finding], str]] = field(default_factory=dict)
    sides: list[Sides] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    trouble: str = ""


def evidence_for(result: Result, folder: Path) -> Evidence:
    """The evidence for a result. If its history cannot be drawn, the rest of the page is still written."""
    evidence = Evidence()
    try:
        history = parse_history((folder / result.history).read_bytes(), lenient=True)
        for finding in (finding for finding in result.findings if 0 <= finding.event < len(history.events)):
            raw = msgspec.json.encode(history.events[finding.event])[: _LONGEST_EVENT * 4].decode(errors="ignore")
            shown = excerpt(raw, _LONGEST_EVENT, keep_lines=True)
            findings, _ = evidence.offences.setdefault(finding.event, ([], shown))
            findings.append(finding)
        evidence.lanes = LANES[history.header.subject]
        evidence.steps, evidence.steps_after = timeline(history, evidence.offences)
        faults = (event for event in history.events if isinstance(event, ev.Fault))
        evidence.changes = [change for fault in faults for change in fault.changes][:_MOST_CHANGES]
        evidence.sides = sides_of(history, result.findings)
    except Exception as error:
        evidence.trouble = f"Part of this history could not be drawn: {type(error).__name__}."
    return evidence
