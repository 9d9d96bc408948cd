"""Writes a report in every format."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.report import badge, json_file, junit, markdown
from acp_recovery.report.files import OutFolder
from acp_recovery.report.html import page
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import say

_FORMATS: dict[str, Callable[[Report, Path], str]] = {
    "report.md": lambda report, _: markdown.render(report),
    "junit.xml": lambda report, _: junit.render(report),
    "badge.svg": lambda report, _: badge.render(report),
    "report.html": page.render,
}
NAMES = (json_file.NAME, *_FORMATS)
FOUND = "found"


def write_json(report: Report, folder: OutFolder) -> None:
    folder.write(json_file.NAME, json_file.render(report).encode())


def write_history(scenario: str, history: bytes, folder: OutFolder) -> str:
    return folder.write(f"histories/{file_stem(scenario)}.jsonl", history)


def publish(report: Report, folder: OutFolder) -> Report:
    """Write every format, and return the report as it then stands: one that the folder did not take is no pass."""
    _write_formats(report, folder)
    if folder.problem:
        problem = f"{report.problem} {folder.problem} The reports there are not complete.".strip()
        verdict = "failed" if report.verdict == "failed" else "inconclusive"
        run = replace(report.run, out="")
        report = replace(report, verdict=verdict, certified_level="none", problem=problem, run=run)
        folder.remove(NAMES)
        _write_formats(report, folder)
    folder.close()
    return report


def _write_formats(report: Report, folder: OutFolder) -> None:
    """JSON comes first. A format that cannot be drawn costs neither the others nor the verdict."""
    write_json(report, folder)
    for name, render in _FORMATS.items():
        try:
            folder.write(name, render(report, folder.path).encode())
        except Exception as error:
            say(f"acp-recovery: could not write {os.path.join(report.run.out, name)}: {error!r}")


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.+ -]", "_", name)
