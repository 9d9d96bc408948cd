"""Runs a plan through pytest for a command, apart from whatever pytest settings the user's project has."""

import os
from pathlib import Path
from unittest.mock import patch

import pytest

from acp_recovery.plugin.gathering import Gatherer
from acp_recovery.plugin.plan import Plan
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import progress
from acp_recovery.run.recording import Ledger

_MOST_AUTOMATIC_WORKERS = 8


def drive(plan: Plan, ledger: Ledger, workers: int | None) -> Report:
    with progress(len(plan.entries)) as show:
        gatherer = Gatherer(plan, ledger, show)
        if plan.problem or not plan.entries:
            return gatherer.close()
        try:
            status = _run_pytest(gatherer, automatic_workers() if workers is None else workers)
        except KeyboardInterrupt:
            status = pytest.ExitCode.INTERRUPTED
        return gatherer.close("The run was interrupted" if status == pytest.ExitCode.INTERRUPTED else "")


def automatic_workers() -> int:
    """One more than the cores, because an agent spends part of each scenario waiting."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, _MOST_AUTOMATIC_WORKERS)


def _run_pytest(gatherer: Gatherer, workers: int) -> int:
    empty = Path(gatherer.plan.setup.shared) / "pytest"
    empty.mkdir(exist_ok=True)
    words = [str(empty), "-c", os.devnull, f"--rootdir={empty}", "--noconftest", "--assert=plain", "--capture=no"]
    words.append(f"--basetemp={empty.with_name('pytest-temp')}")
    for plugin in ("acp_recovery.plugin.hooks", "no:terminal", "no:cacheprovider", "no:faulthandler"):
        words += ["-p", plugin]
    if (workers := min(workers, len(gatherer.plan.entries))) > 1:
        words += ["-p", "xdist.plugin", f"-n{workers}", "--maxschedchunk=1"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with patch.dict(os.environ, environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, clear=True):
        return pytest.main(words, plugins=[gatherer])
