"""`acp-recovery check`."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.history.file import read_history
from acp_recovery.report.kept import is_kept
from acp_recovery.report.model import Program, Run
from acp_recovery.report.terminal import show_summary
from acp_recovery.report.verdict import conclude
from acp_recovery.rules.judge import judge


def main(options: Namespace) -> ExitStatus:
    # A history is many small objects with few cycles, and looking for cycles among them took a third of the time.
    gc.set_threshold(200_000)
    began, results = monotonic(), []
    names: dict[str, None] = {}
    for path in (file for given in options.histories for file in _files(given)):
        history = read_history(path)
        try:
            results.append(replace(judge(history), history=str(path)))
        except Exception as error:
            raise UsageError(f"{path} has events that no run records, and cannot be judged: {error!r}") from None
        names[history.header.facts.capabilities.name] = None
    program = Program(", ".join(filter(None, names)) or "saved histories")
    report = conclude(program, Run(kind="check", seconds=round(monotonic() - began, 2)), results)
    show_summary(report)
    return report.exit_status


def _files(given: Path) -> Iterator[Path]:
    files = [file for file in sorted(given.rglob("*.jsonl")) if not is_kept(file)] if given.is_dir() else [given]
    if not files:
        raise UsageError(f"{given} holds no history. They are the .jsonl files in the `histories` folder of a run.")
    yield from files
