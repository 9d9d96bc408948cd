"""Adds the scenarios of a plan to a pytest session. The plan comes from `--acp`, from the command, or from xdist."""

from collections.abc import Generator
from contextlib import ExitStack

import msgspec
import pytest

from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.plugin.gathering import OUTCOME, PLAN_KEY, Gatherer
from acp_recovery.plugin.items import NODE, Catalogue, ScenarioItem, Worker
from acp_recovery.plugin.plan import Plan
from acp_recovery.plugin.settings import INI, options_of
from acp_recovery.report.terminal import say, summary_text
from acp_recovery.report.verdict import exit_status
from acp_recovery.run.recording import Ledger
from acp_recovery.text import harmless

WORKER = pytest.StashKey[Worker]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(INI, "the options of `acp-recovery run` that name the agent, for --acp and the acp_scenario fixture")
    purpose = f"add the recovery scenarios to the tests. OPTIONS are those of `acp-recovery run`, and add to {INI}"
    parser.getgroup(NODE).addoption("--acp", metavar="OPTIONS", nargs="?", const="", help=purpose)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "acp_recovery: a scenario of acp-recovery")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    given = [plugin.plan for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, Gatherer)]
    if PLAN_KEY in getattr(config, "workerinput", {}):
        plan = msgspec.msgpack.decode(vars(config)["workerinput"][PLAN_KEY], type=Plan)
    elif given:
        plan = given[0]
    elif config.getoption("acp") is not None:
        try:
            plan = _plan_from_options(config)
        except UsageError as error:
            raise pytest.UsageError(f"--acp: {harmless(str(error))}") from None
    else:
        return
    config.stash[WORKER] = Worker(plan)
    config.add_cleanup(config.stash[WORKER].close)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if (worker := session.config.stash.get(WORKER, None)) is not None:
        items.extend(session.genitems(Catalogue.from_parent(session, name=NODE, nodeid=NODE, worker=worker)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if isinstance(item, ScenarioItem) and item.outcome is not None:
        setattr(report, OUTCOME, item.outcome)
        item.outcome = None
    return report


def _plan_from_options(config: pytest.Config) -> Plan:
    from acp_recovery.run.plan import plan_run

    if not config.getini(INI).strip() and not config.getoption("acp"):
        raise UsageError(f'name the agent, as in --acp "-- ./my-agent", or under {INI} in pytest\'s settings.')
    folders = ExitStack()
    config.add_cleanup(folders.close)
    with options_of(config) as options:
        ledger = Ledger(options)
        summary = _Summary(plan_run(options, folders.enter_context(shared_folder()), say), ledger)
    config.pluginmanager.register(summary)
    return summary.plan


class _Summary(Gatherer):
    """In a project's own pytest, the verdict is one more section of the summary."""

    text = ""

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        if option.collectonly or getattr(option, "setuponly", False) or (self.plan.entries and not self._selected):
            return
        report = self.close()
        self.text = summary_text(report, table=False)
        if session.exitstatus == pytest.ExitCode.OK and exit_status(report) != ExitStatus.PASSED:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.text:
            terminalreporter.section(NODE)
            terminalreporter.write_line(self.text)
