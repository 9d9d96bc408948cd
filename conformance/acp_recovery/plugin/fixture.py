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

from acp_recovery.errors import UsageError
from acp_recovery.history.events import History
from acp_recovery.history.file import parse_history
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.plugin.items import Worker, end_test
from acp_recovery.plugin.plan import Entry
from acp_recovery.plugin.settings import INI, options_of
from acp_recovery.report.model import Result
from acp_recovery.report.terminal import say
from acp_recovery.run.worker import Outcome
from acp_recovery.scenario.catalogue import load_scenario
from acp_recovery.scenario.steps import Scenario, Step
from acp_recovery.subject import job_for
from acp_recovery.text import harmless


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
        from acp_recovery.history.outline import outline

        return outline(self.history)


class Agent:
    """The agent, contacted once for all the tests of a worker."""

    def __init__(self, config: pytest.Config, cleanup: ExitStack) -> None:
        from acp_recovery.config.resolve import target_of
        from acp_recovery.run.plan import plan_contact

        # Falling back on the reference agent would pass a project's tests without running its code.
        if not config.getini(INI).strip() and not config.getoption("acp"):
            raise UsageError(f"Name the agent under {INI} in pytest's settings, such as: {INI} = -- ./my-agent --acp")
        with options_of(config) as options:
            self._target = target_of(options, say)
            self._plan, _ = plan_contact(options, self._target, cleanup.enter_context(shared_folder()))
        if self._plan.problem:
            raise UsageError(self._plan.problem)
        self._worker = Worker(self._plan)
        cleanup.callback(self._worker.close)

    def run(self, scenario: Scenario, reproduce: str) -> Outcome:
        job = job_for(scenario, self._target, self._plan.facts, reproduce)
        return self._worker.run(Entry(scenario.id, scenario.title, scenario.level, msgspec.msgpack.encode(job)))


@dataclass
class ScenarioRunner:
    _agent: Agent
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
        outcome = self._agent.run(scenario, shlex.join(["pytest", self._request.node.nodeid]))
        trial = Trial(outcome.result, self._folders.mktemp("acp") / "history.jsonl")
        trial.history_file.write_bytes(outcome.history)
        self._request.node.add_report_section("call", "acp-recovery", f"History: {trial.history_file}")
        if check or outcome.result.unjudged:
            end_test(outcome.result)
        return trial

    def _scenario(self, steps: tuple[Any, ...]) -> Scenario:
        if len(steps) == 1 and isinstance(steps[0], str | os.PathLike):
            return load_scenario(self._request.path.parent / steps[0])
        scenario = steps[0] if len(steps) == 1 and isinstance(steps[0], Scenario) else Scenario(step=steps)
        # A struct does not check what it is made with.
        checked = msgspec.convert(msgspec.to_builtins(scenario), Scenario)
        return replace(checked, id=checked.id or self._request.node.name)


@pytest.fixture(scope="session")
def _acp_agent(pytestconfig: pytest.Config) -> Iterator[Agent]:
    with ExitStack() as cleanup:
        try:
            agent = Agent(pytestconfig, cleanup)
        except UsageError as error:
            raise pytest.fail.Exception(harmless(str(error)), pytrace=False) from None
        yield agent


@pytest.fixture
def acp_scenario(
    _acp_agent: Agent, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> ScenarioRunner:
    """Runs a scenario on the agent that `acp_options` names, and returns a Trial."""
    return ScenarioRunner(_acp_agent, request, tmp_path_factory)
