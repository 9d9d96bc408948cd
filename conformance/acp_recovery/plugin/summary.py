"""The controller's side of `--acp`: collects the items' results, writes the reports, and adds the verdict."""

from collections.abc import Sequence

import msgspec
import pytest

from acp_recovery.errors import ExitStatus
from acp_recovery.plugin.items import JOB_RESULT, NODE
from acp_recovery.report.terminal import summary_text
from acp_recovery.run.collector import ResultCollector
from acp_recovery.run.worker import JobResult


class Summary:
    def __init__(self, collector: ResultCollector) -> None:
        self._collector, self._text = collector, ""
        self._jobs = {f"{NODE}::{job.header.scenario}": job for job in collector.plan.jobs}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collector.selected = [self._jobs[nodeid] for nodeid in ids if nodeid in self._jobs]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (encoded := vars(report).pop(JOB_RESULT, None)) is not None:
            self._collector.add(msgspec.msgpack.decode(encoded, type=JobResult))
        elif report.failed and (job := self._jobs.get(report.nodeid)):
            reason = f"The pytest worker failed, so the agent was not judged: {report.longreprtext[-1000:]}"
            self._collector.add(JobResult(job.not_run(reason)))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        if option.collectonly or getattr(option, "setuponly", False) or (self._jobs and not self._collector.selected):
            return
        report = self._collector.close()
        self._text = summary_text(report, table=False)
        if session.exitstatus == pytest.ExitCode.OK and report.exit_status != ExitStatus.PASSED:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._text:
            terminalreporter.section(NODE)
            terminalreporter.write_line(self._text)
