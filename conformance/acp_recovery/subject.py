"""The subject of a run is the program under test: an agent or a client. This is all that `run/` knows of either."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from acp_recovery.config.install import Install
from acp_recovery.config.options import DEFAULT_TIMEOUT, Config
from acp_recovery.config.paths import find_writable
from acp_recovery.errors import UsageError
from acp_recovery.faults import TransportName
from acp_recovery.history.events import AgentFacts, Event, Header, History
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.launcher import Isolation
from acp_recovery.results import Result
from acp_recovery.scenario.catalogue import AnyScenario, Chosen


@dataclass(frozen=True)
class AsControl:
    """How a control comes to play the same turns as its scenario.

    The turns in `second_tries` go without the test tool, so they are played twice. If it is `patient`, the others wait
    for the agent to list the tool.
    """

    second_tries: frozenset[int]
    patient: bool = False


@dataclass(frozen=True)
class Job[S: AnyScenario]:
    """One scenario for a worker. A `preflight` gets no retry or control, and may end with a test of the store.

    With `previous_only`, the previous release also runs the steps after an upgrade. With `only_files`, damage to
    metadata spares the files that have none of these patterns.
    """

    header: Header
    scenario: S
    timeout: float
    preflight: bool = False
    test_store: bool = False
    control: AsControl | None = None
    previous_only: bool = False
    only_files: frozenset[str] | None = None

    def not_run(self, reason: str) -> Result:
        name, title, level = self.header.scenario, self.header.title, self.header.level
        return Result(scenario=name, title=title, level=level, status="inconclusive", reason=reason, unjudged=True)


@dataclass(frozen=True)
class Group[S: AnyScenario]:
    """Jobs that share a store and processes. Among them is a copy of each of the `witnesses`, which also run alone.

    If a witness goes differently in the group than alone, sharing changes what this program does.
    """

    jobs: list[Job[S]]
    witnesses: list[Job[S]]


@dataclass(frozen=True)
class Played:
    """The events of a scenario in a group. It `writes_late` if a last message was not yet stored when it was done."""

    events: list[Event]
    writes_late: bool


class GroupBroken(Exception):
    """No result of a group can stand. The `culprit` is the scenario that was running, if that may be to blame."""

    def __init__(self, problem: str, culprit: str = "", *, is_mixed: bool = False) -> None:
        super().__init__(problem)
        self.problem, self.culprit, self.is_mixed = problem, culprit, is_mixed


# The files of a kept folder, by their paths in it. In its README, KEPT_FOLDER stands for the folder's own path.
type KeptFiles = dict[str, bytes]
KEPT_FOLDER = "\0"
# Makes them from an attempt's masked result and its history, without the given secrets.
type Keep = Callable[[Result, History, Sequence[str]], KeptFiles]


@dataclass(frozen=True)
class Attempt[S: AnyScenario]:
    """One try at a job. `cleanup` runs once the history has ended. Unless it is `fresh`, it may reuse earlier work.

    If its sandbox may be wanted, it has `offer_kept`, which takes the means to keep that.
    """

    job: Job[S]
    recorder: Recorder
    cleanup: AsyncExitStack
    fresh: bool
    offer_kept: Callable[[Keep], None] | None = None


class Environment[S: AnyScenario](ABC):
    """What a worker has set up to run scenarios on the program."""

    @abstractmethod
    async def perform(self, attempt: Attempt[S]) -> None:
        """Carry out the steps of a scenario, or raise Abandon."""

    async def perform_together(self, attempts: Sequence[Attempt[S]]) -> Sequence[Played | None]:
        """Carry out the scenarios of a group, or raise GroupBroken. One that gets None has to run alone."""
        return [None] * len(attempts)


class Preflight(Struct, frozen=True):
    """What a preflight showed. With a `problem`, no scenario can run. `limits` says what a run will not cover.

    With `to_try_next`, another preflight is to run, which assumes those facts.
    """

    history: History
    facts: AgentFacts
    problem: str
    limits: Sequence[str] = ()
    isolation: str = ""
    agent_starts: int = 0
    to_try_next: AgentFacts | None = None


class Subject[S: AnyScenario](ABC):
    """A program that is ready to be tested. Making one may install it. Each worker gets a copy."""

    name: str  # for a program that gives none itself
    profile_name: str
    packages: Install
    secrets: Sequence[str] = ()
    transport: TransportName = "stdio"
    isolate = True  # its scenarios share nothing
    one_at_a_time = False
    has_services = False

    def __init__(self, config: Config, say: Callable[[str], None]) -> None:
        if sys.platform == "win32":
            raise UsageError("acp-recovery needs POSIX signals and processes, which Windows lacks. Run it under WSL.")
        self.config, self.timeout = config, config.timeout or DEFAULT_TIMEOUT
        self.writable, self.began = [find_writable(folder) for folder in config.writable], time.time()

    @staticmethod
    @abstractmethod
    def choose(config: Config) -> Chosen[S]:
        """The scenarios that the options ask for."""

    @abstractmethod
    def cost(self, scenario: S) -> float:
        """A guess at how long a scenario takes, to start the longest first."""

    @abstractmethod
    def job(self, scenario: S, facts: AgentFacts, reproduce: str = "") -> Job[S]: ...

    @abstractmethod
    def preflight_job(self, scenarios: Sequence[S] | None, assumed: AgentFacts) -> Job[S]:
        """The preflight for these scenarios, or with None for any."""

    @abstractmethod
    def read_preflight(self, history: History, shared: Path, isolation: Isolation | None) -> Preflight: ...

    @abstractmethod
    def prepare(self, context: WorkerContext) -> Environment[S]: ...

    def opening(self, scenario: S) -> Hashable:
        """What a worker can reuse for other scenarios that have the same, if anything."""
        return None

    def groups(self, jobs: Sequence[Job[S]]) -> list[Group[S]]:
        """The groups in which some of these jobs can run."""
        return []
