"""The `acp_scenario` fixture: a project's own scenario, run on its agent and judged by the same rules."""

import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.errors import UsageError
from acp_recovery.history.events import History
from acp_recovery.history.file import parse_history
from acp_recovery.history.outline import outline
from acp_recovery.plugin.items import end_test
from acp_recovery.plugin.settings import INI, config_of, names_agent
from acp_recovery.report.terminal import say
from acp_recovery.results import Result
from acp_recovery.run.plan import Plan, make_plan
from acp_recovery.run.pool import WorkerPool, open_pool
from acp_recovery.scenario.catalogue import load_scenario
from acp_recovery.scenario.steps import Scenario, Step
from acp_recovery.text import harmless

_Agent = tuple[Plan[Scenario], WorkerPool[Scenario]]


@dataclass(frozen=True)
class Trial:
    """How a scenario went. `history_file` is for `acp-recovery check`."""

    result: Result
    history_file: Path

    @cached_property
    def history(self) -> History:
        return parse_history(self.history_file.read_bytes())

    @property
    def replay(self) -> str:
        """What each recovery showed, with nothing in it that changes from run to run."""
        return outline(self.history)


@dataclass
class ScenarioRunner:
    _plan: Plan[Scenario]
    _pool: WorkerPool[Scenario]
    _request: pytest.FixtureRequest
    _folders: pytest.TempPathFactory

    def __call__(self, *steps: Step | Scenario | str | os.PathLike[str], check: bool = True) -> Trial:
        """Takes steps, a Scenario, or the path of a scenario file from the test's own folder.

        The test fails unless the scenario passes, and is skipped if it does not apply. Without `check`, it goes on.
        """
        __tracebackhide__ = True
        try:
            scenario = self._scenario(steps)
        except (UsageError, msgspec.ValidationError, TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"This is not a scenario: {error}", pytrace=False) from None
        done = self._pool.run(self._plan.job(scenario, shlex.join(["pytest", self._request.node.nodeid])))
        trial = Trial(done.result, self._folders.mktemp("acp") / "history.jsonl")
        trial.history_file.write_bytes(done.history)
        self._request.node.add_report_section("call", "acp-recovery", f"History: {trial.history_file}")
        if check or done.result.unjudged:
            end_test(done.result)
        return trial

    def _scenario(self, steps: tuple[Any, ...]) -> Scenario:
        if len(steps) == 1 and isinstance(steps[0], str | os.PathLike):
            return load_scenario(self._request.path.parent / steps[0])
        scenario = steps[0] if len(steps) == 1 and isinstance(steps[0], Scenario) else Scenario(step=steps)
        # A struct does not check what it is made with.
        checked = msgspec.convert(msgspec.to_builtins(scenario), Scenario)
        return replace(checked, id=checked.id or self._request.node.name)


@pytest.fixture(scope="session")
def _acp_agent(pytestconfig: pytest.Config) -> Iterator[_Agent]:
    """The agent after its preflight, which runs once for all the tests of a pytest process."""
    with ExitStack() as cleanup:
        try:
            if not names_agent(pytestconfig):
                example = f"{INI} = -- ./my-agent --acp"
                raise UsageError(f"Name the agent under {INI} in pytest's settings, such as: {example}")
            with config_of(pytestconfig) as config:
                pool = cleanup.enter_context(open_pool(AgentSubject(replace(config, keep=False), say)))
                plan = make_plan(pool)
            if plan.preflight.problem:
                raise UsageError(plan.preflight.problem)
        except UsageError as error:
            raise pytest.fail.Exception(harmless(str(error)), pytrace=False) from None
        yield plan, pool


@pytest.fixture
def acp_scenario(
    _acp_agent: _Agent, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> ScenarioRunner:
    """Runs a scenario on the agent that `acp_options` names, and returns a Trial."""
    return ScenarioRunner(*_acp_agent, request, tmp_path_factory)
