"""`acp-recovery report`."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.report import json_file, publishing, scoreboard
from acp_recovery.report.changes import Changes
from acp_recovery.report.files import OutFolder, is_inside
from acp_recovery.report.merging import merge
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import say, show_summary

_COMPARISON = "comparison.md"


def main(options: Namespace) -> ExitStatus:
    folders = [given.parent if given.name == json_file.NAME else given for given in options.folders]
    reports = [json_file.read_report(folder) for folder in folders]
    if options.out and options.out.resolve() in {folder.resolve() for folder in folders}:
        raise UsageError(f"--out {options.out} is one of the folders to read. Choose another.")
    shards = [report for report in reports if report.run.shard]
    if len(reports) == 1 or len(shards) == len(reports):
        report = merge(shards) if shards else replace(reports[0], run=replace(reports[0].run, out=str(folders[0])))
        if options.out:
            report = _publish(report, list(zip(folders, reports, strict=True)), options.out)
        elif shards:
            report = replace(report, results=[replace(result, kept="") for result in report.results])
        show_summary(report)
        return report.exit_status
    if shards:
        raise UsageError("Some of these runs are shards. Merge those first, with `acp-recovery report --out DIR`.")

    text, status = scoreboard.render(reports), ExitStatus.PASSED
    if len(reports) == 2 and _identity(reports[0]) == _identity(reports[1]):
        changes = Changes(*reports)
        text, status = changes.render(), changes.exit_status
    if options.out:
        out = OutFolder(options.out, [_COMPARISON])
        out.write(_COMPARISON, text.encode())
        out.close()
        if out.problem:
            say(f"acp-recovery: {out.problem}")
            status = status or ExitStatus.INCONCLUSIVE
    print(text, end="")
    return status


def _identity(report: Report) -> tuple[object, ...]:
    """What two runs have in common when they are of two releases of one program."""
    return report.agent.name, report.run.kind, report.run.protocol, report.run.transport, report.run.model


def _publish(report: Report, sources: list[tuple[Path, Report]], given: Path) -> Report:
    out = OutFolder(given, publishing.NAMES)
    out.clear(spare=[publishing.FOUND])
    homes = {(each.scenario, each.status): folder for folder, source in reversed(sources) for each in source.results}
    results = []
    for result in report.results:
        history = _history(homes[result.scenario, result.status], result.history) if result.history else b""
        name = publishing.write_history(result.scenario, history, out) if history else ""
        # A kept sandbox stays in the folder of its own run.
        results.append(replace(result, history=name, kept=""))
    return publishing.publish(replace(report, results=results, run=replace(report.run, out=str(given))), out)


def _history(folder: Path, name: str) -> bytes:
    """The content of a history that a report names. A report may come from anywhere, so it must be in its folder."""
    path = folder / name
    readable = is_inside(name) and path.is_file() and path.resolve().is_relative_to(folder.resolve())
    return path.read_bytes() if readable else b""
