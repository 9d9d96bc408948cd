"""Progress and results for a terminal or a CI log."""

import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TextIO

lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
lazy from rich.text import Text

from acp_recovery.report import wording
from acp_recovery.report.causes import Cause, causes_of, level_rank
from acp_recovery.report.evidence import evidence_of, kept_readme
from acp_recovery.report.model import Drift, Report
from acp_recovery.results import Result
from acp_recovery.rules.levels import PLAIN_RESTART
from acp_recovery.text import excerpt, harmless

_WIDTH = 116
_LONGEST_TEXT = 5000
_STYLES = {
    r"^(FAILED|STALE|LOST) ": "bold red",
    r"^(WARNING|INCONCLUSIVE) ": "bold yellow",
    r"^(KNOWN |SKIPPED |EXCUSED$|BY LEVEL$)": "bold",
    r"^\S+ +(?P<green>passed) ": "",
    r"^\S+ +(?P<red>failed)[ ,]": "",
    r"^\S+ +(?P<yellow>inconclusive)[ ,]": "",
    r"^\S+ +skipped .*": "dim",
    r"^    \| .*": "dim",
    r"^  (Again|Kept): .*": "cyan",
}


def say(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal, with a line for each scenario that needs a look. In a log, a line for every scenario."""
    if not _is_terminal(sys.stderr):
        done = count(1)

        def log(result: Result) -> None:
            line = f"[{next(done):{len(str(total))}}/{total}] {result.status:12} {result.scenario}"
            if not result.needs_other_options:
                say(line)

        yield log
        return
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)

        def show(result: Result) -> None:
            bar.advance(task)
            if result.status in ("failed", "inconclusive") and not result.accepted:
                line = harmless(f"{result.status:12} {result.scenario}")
                console.print(line, style="red" if result.status == "failed" else "yellow")

        yield show


def describe_result(result: Result) -> str:
    if result.status != "failed":
        return _block(f"{result.status}: {result.scenario}", [result.reason])
    return "\n\n".join(map(describe_cause, causes_of([result])))


def describe_cause(cause: Cause, out: str = "", shown: dict[str, Cause] | None = None) -> str:
    """The block of a cause. A known one has no evidence, and what an earlier error has `shown` is not repeated."""
    first, shown = cause.first, {} if shown is None else shown
    lines = [first.message, *wording.also_broken(cause), *(f"Reason: {reason}" for reason in cause.reasons)]
    for name, text in evidence_of(first) if cause.word != "KNOWN" else ():
        earlier = shown.setdefault(text, cause) if cause.word == "FAILED" else cause
        lines.append(_labelled(name, text) if earlier is cause else f"{name}: as above, for {earlier.title}.")
    lines += [cause.harm, cause.fix and f"Fix: {cause.fix}"] if cause.word != "KNOWN" else []
    lines += [first.reproduce and f"Again: {first.reproduce}", _kept(cause.result, out)]
    title = f"{cause.word} {cause.result.scenario}   {first.rule} ({first.basis}) {first.when}".strip()
    return _block(title, [*lines, _listed("Also in: ", wording.also_in(cause))])


def describe_drift(drift: Drift) -> str:
    title = f"{drift.kind.upper()} {drift.scenario}   {drift.rule}".rstrip()
    stale = "The baseline is stale. " if drift.kind == "stale" else ""
    return _block(title, [drift.message, stale + wording.drift_advice(drift)])


def summary_text(report: Report, *, table: bool = True) -> str:
    run, blocks, causes = report.run, [], causes_of(report.results)
    shown: dict[str, Cause] = {}
    results = {result.scenario: result for result in report.results}
    # A problem that kept every scenario from running is said once.
    if any(not report.problem or result.history or not result.unjudged for result in report.results):
        blocks += [_table(report)] if table else [wording.other_options(report)]
        blocks += [_exercised(report)] if any(result.exercised for result in report.results) else []
        blocks += [_block("EXCUSED", excuses)] if (excuses := wording.excuses(report)) else []
        blocks += [
            _block(
                f"{status.partition(',')[0].upper()} {first}",
                [reason, _kept(results[first], run.out), _listed("Also: ", others)],
            )
            for status, reason, (first, *others) in wording.not_carried_out(report)
            if not (table and status == "skipped")
        ]
        blocks += [describe_cause(cause, run.out, shown) for cause in sorted(causes, key=_reading_order)]
        blocks += map(describe_drift, report.drift)
        levels = [
            "\n  ".join([f"{level}: {count}", *titles]) for level, (count, titles) in wording.defects(report).items()
        ]
        blocks += [_block("BY LEVEL", levels)] if levels else []
    cache = wording.prompt_cache(report)
    closing = [
        *wording.notes(report),
        cache and f"Prompt cache: {cache}",
        run.isolation and f"Isolation: {run.isolation}",
    ]
    closing.append(run.out and f"Reports: {os.path.join(run.out, 'report.html')}, with JSON, JUnit and Markdown")
    verdict = f"{excerpt(wording.verdict_line(report), 300)} ({wording.status_counts(report)}) in {run.seconds:.1f} s"
    blocks += [report.problem, "\n".join(filter(None, closing)), verdict]
    return harmless("\n\n".join(filter(None, blocks)))


def show_summary(report: Report) -> None:
    text = f"\n{summary_text(report)}"
    if not _is_terminal(sys.stdout):
        print(text)
        return
    styled = Text(text)
    for pattern, style in _STYLES.items():
        styled.highlight_regex(f"(?m){pattern}", style)
    colour = {"passed": "green", "failed": "red", "inconclusive": "yellow"}[report.verdict]
    styled.stylize(f"bold {colour}", text.rindex("\n"))
    Console().print(styled, soft_wrap=True)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _block(title: str, lines: Iterable[str]) -> str:
    """A title and an indented body. The indent keeps an agent's line from passing for a heading or a verdict."""
    body = "\n".join(excerpt(line, _LONGEST_TEXT, keep_lines=True) for line in lines if line)
    return harmless(title).replace("\n", " ") + "\n" + textwrap.indent(harmless(body), "  ")


def _listed(lead: str, names: list[str]) -> str:
    text = lead + ", ".join(names) if names else ""
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)


def _reading_order(cause: Cause) -> tuple[bool, int, bool]:
    """A terminal shows the end, so what fails the run comes last, in the order in which to mend it."""
    return cause.word == "FAILED", level_rank(cause.level), not cause.is_plain


def _labelled(name: str, text: str) -> str:
    """Evidence under its name. The bar keeps an agent's line from passing for one of the suite's."""
    return f"{name}:\n" + textwrap.indent(harmless(text.expandtabs(4)), "  | ")


def _kept(result: Result, out: str) -> str:
    return result.kept and f"Kept: {kept_readme(result, out)}"


def _table(report: Report) -> str:
    results = [result for result in report.results if not result.needs_other_options]
    width = max((len(result.scenario) for result in results), default=0)
    status_width = max((len(wording.status_of(result)) for result in results), default=0)
    plain = {finding.cause for each in results if each.scenario == PLAIN_RESTART for finding in each.findings}
    rows = []
    for result in results:
        own = [finding for finding in result.findings if finding.cause not in plain or result.scenario == PLAIN_RESTART]
        rules = [f"{f.rule}{' (warning)' if f.severity == 'warning' else ''}" for f in own]
        rules += [f"(as {PLAIN_RESTART})"] * any(error not in own for error in result.errors)
        note = ", ".join(rules) or excerpt(result.reason)
        status = wording.status_of(result)
        rows.append(f"{result.scenario:{width}}  {status:{status_width}} {result.seconds:6.1f} s  {note}".rstrip())
    return "\n".join(filter(None, [*rows, wording.other_options(report)]))


def _exercised(report: Report) -> str:
    counts = wording.exercised(report)
    used = _listed("Times exercised: ", [f"{rule}={times}" for rule, times in counts.items() if times])
    return f"{used}\n{_listed('Not exercised: ', [rule for rule, times in counts.items() if not times])}".rstrip()
