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
from acp_recovery.report.causes import Cause, causes_of
from acp_recovery.report.model import Drift, Report
from acp_recovery.results import Result
from acp_recovery.text import excerpt, harmless

_WIDTH = 116
_LONGEST_TEXT = 4000
_STYLES = {
    r"^(FAILED|STALE|LOST) ": "bold red",
    r"^(WARNING|INCONCLUSIVE) ": "bold yellow",
    r"^(KNOWN |SKIPPED |EXCUSED$)": "bold",
    r"^\S+ +(?P<green>passed) ": "",
    r"^\S+ +(?P<red>failed)[ ,]": "",
    r"^\S+ +(?P<yellow>inconclusive)[ ,]": "",
    r"^\S+ +skipped .*": "dim",
    r"^  Again: .*": "cyan",
}


def say(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal, with a line for each scenario that needs a look. In a log, a line for every scenario."""
    if not _is_terminal(sys.stderr):
        done = count(1)
        yield lambda result: say(f"[{next(done):{len(str(total))}}/{total}] {result.status:12} {result.scenario}")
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


def describe_cause(cause: Cause) -> str:
    first, (scenario, *others) = cause.first, cause.scenarios
    lines = [first.message, cause.harm, cause.fix and f"Fix: {cause.fix}"]
    if first.known is not None:
        lines = [first.message, *(f"Reason: {reason}" for reason in cause.reasons)]
    lines += [first.reproduce and f"Again: {first.reproduce}", _listed("Also in: ", others)]
    return _block(f"{cause.word} {scenario}   {first.rule} ({first.basis})", lines)


def describe_drift(drift: Drift) -> str:
    title = f"{drift.kind.upper()} {drift.scenario}   {drift.rule}".rstrip()
    stale = "The baseline is stale. " if drift.kind == "stale" else ""
    return _block(title, [drift.message, stale + wording.drift_advice(drift)])


def summary_text(report: Report, *, table: bool = True) -> str:
    run, blocks = report.run, []
    # A problem that kept every scenario from running is said once.
    if any(not report.problem or result.history or not result.unjudged for result in report.results):
        blocks += [_table(report.results)] if table else []
        blocks += [_exercised(report)] if any(result.exercised for result in report.results) else []
        blocks += [_block("EXCUSED", excuses)] if (excuses := wording.excuses(report)) else []
        blocks += [
            _block(f"{status.partition(',')[0].upper()} {scenarios[0]}", [reason, _listed("Also: ", scenarios[1:])])
            for status, reason, scenarios in wording.not_carried_out(report)
            if not (table and status == "skipped")
        ]
        blocks += [*map(describe_cause, causes_of(report.results)), *map(describe_drift, report.drift)]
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


def _table(results: list[Result]) -> str:
    width = max(len(result.scenario) for result in results)
    status_width = max(len(wording.status_of(result)) for result in results)
    rows = []
    for result in results:
        rules = [f"{f.rule}{' (warning)' if f.severity == 'warning' else ''}" for f in result.findings]
        note = ", ".join(rules) or excerpt(result.reason)
        status = wording.status_of(result)
        rows.append(f"{result.scenario:{width}}  {status:{status_width}} {result.seconds:6.1f} s  {note}".rstrip())
    return "\n".join(rows)


def _exercised(report: Report) -> str:
    counts = wording.exercised(report)
    used = _listed("Times exercised: ", [f"{rule}={times}" for rule, times in counts.items() if times])
    return f"{used}\n{_listed('Not exercised: ', [rule for rule, times in counts.items() if not times])}".rstrip()
