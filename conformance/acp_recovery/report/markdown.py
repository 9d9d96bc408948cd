"""Markdown for a pull request or a job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from acp_recovery.report import wording
from acp_recovery.report.causes import Cause, causes_of
from acp_recovery.report.evidence import evidence_of
from acp_recovery.report.model import Report
from acp_recovery.text import counted, excerpt, harmless

# GitHub refuses a comment of over 65,536 characters.
MAX_CHARACTERS = 60_000

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )")
# Hosts turn these into mentions, references, links and pictures, escaped or not. A word joiner stops that.
_LINKED = re.compile(r"@(?=\w)|#(?=\d)|:(?=//|[\w+-]+:)|(?i:\bwww(?=\.)|\bGH(?=-\d))")


def escaped(text: str, limit: int = 600) -> str:
    """The text as one line of Markdown that shows literally, also in a table."""
    text = _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), harmless(excerpt(text, limit)))
    return _LINKED.sub(lambda match: f"{match[0]}&#8288;", text)


def code(text: str) -> str:
    """A code span, for use outside tables."""
    text = harmless(text).replace("\n", "\\n")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are already Markdown."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def render(report: Report) -> str:
    blocks, size = [], 0
    for block in _blocks(report):
        if (size := size + len(block) + 2) > MAX_CHARACTERS:
            blocks.append("The rest is in report.html.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield f"## acp-recovery: {report.verdict}"
    level = f", certified level **{report.certified_level}**" if wording.certifies(report) else ""
    yield f"{escaped(str(report.agent), 200)}{level}: {wording.status_counts(report)}."
    yield from (f"> {escaped(note, 2000)}" for note in (report.problem, *wording.notes(report)) if note)
    if report.drift:
        yield "### The baseline is stale"
        for drift in report.drift:
            yield f"- **{escaped(drift.scenario)}**: {escaped(drift.message)} {wording.drift_advice(drift)}"
    if defects := wording.defects(report):
        levels = ([level, count, escaped("; ".join(titles), 3000)] for level, (count, titles) in defects.items())
        yield table(["Level", "Found", "Defects"], levels)
    for heading, causes in groupby(causes_of(report.results), key=lambda cause: cause.heading):
        yield f"### {heading}"
        yield from map(describe_cause, causes)
    if left := wording.not_carried_out(report):
        yield "### Not carried out"
        rows = ([status, escaped(reason), escaped(", ".join(names), 3000)] for status, reason, names in left)
        yield table(["Status", "Why", "Scenarios"], rows)
    if skipped := wording.other_options(report):
        yield escaped(skipped)
    if excuses := wording.excuses(report):
        yield "### Excused"
        yield "\n".join(f"- {escaped(excuse)}" for excuse in excuses)
    if cache := wording.prompt_cache(report):
        yield f"Prompt cache: {cache}."
    rules = ([escaped(rule), str(times or "not exercised")] for rule, times in wording.exercised(report).items())
    yield _folded("How often each rule was exercised", table(["Rule", "Times"], rules))
    facts = (f"- {name}: {code(value)}" for name, value in wording.record(report).items())
    yield _folded("How to repeat this run", "\n".join(facts))


def describe_cause(cause: Cause, *, advise: bool = True) -> str:
    first = cause.first
    title = f"**{escaped(first.rule)}** ({first.basis}) {escaped(first.when)}".strip()
    title += f", in {counted(len(cause.scenarios), 'scenario')}"
    lines = [f"{title}: {escaped(' '.join([first.message, *wording.also_broken(cause)]))}", ""]
    lines += [f"- {escaped(cause.harm)} Fix: {escaped(cause.fix)}"] if advise and cause.word != "KNOWN" else []
    lines += [f"- Reason: {escaped(reason)}" for reason in cause.reasons]
    lines += [f"- In: {escaped(', '.join([cause.result.scenario, *wording.also_in(cause)]), 3000)}"]
    lines += [f"- Again: {code(first.reproduce)}"] if first.reproduce else []
    for name, text in evidence_of(first) if advise and cause.word == "FAILED" else ():
        lines += [f"- {name}:", *(f"  - {code(line.strip())}" for line in text.splitlines())]
    return "\n".join(lines)


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
