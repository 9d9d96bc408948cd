"""`--acp`: adds the scenarios to a pytest session. The controller plans them, and each xdist worker gets the plan."""

import pickle
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.errors import UsageError
from acp_recovery.plugin.items import JOB_RESULT, NODE, Catalogue, ScenarioItem
from acp_recovery.plugin.settings import INI, config_of, names_agent
from acp_recovery.plugin.summary import Summary
from acp_recovery.report.baseline import Baseline
from acp_recovery.report.kept import is_kept
from acp_recovery.report.terminal import say
from acp_recovery.run.collector import ResultCollector
from acp_recovery.run.failed import only_failed
from acp_recovery.run.plan import Plan, make_plan
from acp_recovery.run.pool import WorkerPool, open_pool
from acp_recovery.run.recording import RunRecorder
from acp_recovery.scenario.steps import Scenario
from acp_recovery.text import harmless

_Planned = tuple[Plan[Scenario], Baseline, WorkerPool[Scenario]]
_PLANNED = pytest.StashKey[_Planned]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(INI, "the options of `acp-recovery run` that name the agent, for --acp and the acp_scenario fixture")
    purpose = f"add the recovery scenarios to the tests. OPTIONS are those of `acp-recovery run`, and add to {INI}"
    parser.getgroup(NODE).addoption("--acp", metavar="OPTIONS", nargs="?", const="", help=purpose)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "acp_recovery: a scenario of acp-recovery")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """An agent may have written files into its sandbox that look like tests."""
    return is_kept(collection_path) or None


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if NODE in (given := getattr(config, "workerinput", {})):
        plan, baseline, shared = pickle.loads(given[NODE])
        pool = WorkerPool(plan.subject, Path(shared))
        config.add_cleanup(pool.close)
        config.stash[_PLANNED] = plan, baseline, pool
    elif config.getoption("acp") is not None:
        try:
            config.stash[_PLANNED] = _plan(config)
        except UsageError as error:
            raise pytest.UsageError(f"--acp: {harmless(str(error))}") from None


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    if planned := node.config.stash.get(_PLANNED, None):
        plan, baseline, pool = planned
        node.workerinput[NODE] = pickle.dumps((plan, baseline, str(pool.shared)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if planned := session.config.stash.get(_PLANNED, None):
        plan, baseline, pool = planned
        catalogue = Catalogue.from_parent(session, name=NODE, nodeid=NODE, plan=plan, baseline=baseline, pool=pool)
        items.extend(session.genitems(catalogue))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if isinstance(item, ScenarioItem) and item.encoded_result is not None:
        setattr(report, JOB_RESULT, item.encoded_result)
        item.encoded_result = None
    return report


def _stop_at_first_failure(config: pytest.Config) -> None:
    config.option.maxfail = 1
    # xdist has read the option by now.
    if distributor := config.pluginmanager.get_plugin("dsession"):
        distributor.maxfail = 1


def _plan(pytest_config: pytest.Config) -> _Planned:
    if not names_agent(pytest_config):
        raise UsageError(f'name the agent, as in --acp "-- ./my-agent", or under {INI} in pytest\'s settings.')
    cleanup = ExitStack()
    pytest_config.add_cleanup(cleanup.close)
    with config_of(pytest_config) as given:
        config, rerun = only_failed(given, AgentSubject.choose)
        if config.fail_fast:
            _stop_at_first_failure(pytest_config)
        recorder, chosen = RunRecorder(config, repeats=bool(rerun.due)), AgentSubject.choose(config)
        pool = cleanup.enter_context(open_pool(AgentSubject(config, say)))
        plan = make_plan(pool, chosen)
    pytest_config.pluginmanager.register(Summary(ResultCollector(plan, recorder, rerun)))
    return plan, recorder.baseline, pool
