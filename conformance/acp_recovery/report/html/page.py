"""Fills the templates. Every value is made harmless, cut to size and escaped on its way in."""

from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from acp_recovery.report import wording
from acp_recovery.report.causes import causes_of
from acp_recovery.report.evidence import evidence_of, kept_readme
from acp_recovery.report.html.evidence import evidence_for
from acp_recovery.report.model import Report
from acp_recovery.results import Result
from acp_recovery.scenario.steps import LEVELS
from acp_recovery.text import counted, excerpt, harmless

# With the rest of the page, which is bounded by the next two, this stays under 5 MB.
EVIDENCE_BYTES = 3_000_000
MOST_CAUSES = 80
_LONGEST_TEXT = 2000


def render(report: Report, folder: Path) -> str:
    causes = causes_of(report.results)
    places = {result.scenario: place for place, result in enumerate(report.results)}
    sections = _sections(report, folder, places)
    return (
        _environment()
        .get_template("page.html.jinja")
        .render(
            report=report,
            headings=[(name, list(group)) for name, group in groupby(causes[:MOST_CAUSES], lambda c: c.heading)],
            more_causes=len(causes[MOST_CAUSES:]),
            exercised=wording.exercised(report),
            levels=LEVELS,
            sections=sections,
            anchors={scenario: f"s{places[scenario]}" for scenario in sections},
            undrawn=sum(map(_has_evidence, report.results)) - len(sections),
        )
    )


def _has_evidence(result: Result) -> bool:
    return bool(result.history) and (bool(result.findings) or result.status == "inconclusive")


def _sections(report: Report, folder: Path, places: dict[str, int]) -> dict[str, str]:
    """The evidence for as many scenarios as fit. New failures come first, so they are the last to be left out."""
    sections: dict[str, str] = {}
    room = EVIDENCE_BYTES
    for result in sorted(filter(_has_evidence, report.results), key=lambda result: (result.accepted, result.status)):
        template = _environment().get_template("evidence.html.jinja")
        section = template.render(
            result=result, anchor=f"s{places[result.scenario]}", evidence=evidence_for(result, folder)
        )
        if (room := room - len(section.encode())) < 0:
            break
        sections[result.scenario] = Markup(section)
    return sections


@cache
def _environment() -> jinja2.Environment:
    def as_text(value: Any) -> Any:
        plain = isinstance(value, str) and not hasattr(value, "__html__")
        return excerpt(harmless(value[: _LONGEST_TEXT + 1]), _LONGEST_TEXT, keep_lines=True) if plain else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, counted=counted, evidence_of=evidence_of, kept_readme=kept_readme)
    return environment
