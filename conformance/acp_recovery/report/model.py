"""The results of a run, exactly as `report.json` holds them."""

from typing import Literal

from msgspec import Struct

from acp_recovery.errors import ExitStatus
from acp_recovery.faults import TransportName
from acp_recovery.results import Result
from acp_recovery.scenario.steps import Level

FORMAT = 1

Verdict = Literal["passed", "failed", "inconclusive"]
CertifiedLevel = Literal["none", "restart", "crash", "damage"]


class Program(Struct, frozen=True):
    """The program that was judged, as it names itself."""

    name: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class Due(Struct, frozen=True):
    """A scenario that `--failed` is to run, with the value of `--scenario` that selects it.

    `command` and `settings` are of the run in which it did not pass.
    """

    scenario: str
    selector: str
    command: str
    settings: list[str]


class Run(Struct, frozen=True, kw_only=True):
    """What it takes to repeat a run.

    `command` repeats all of it. `planned` is every scenario that it meant to run, over all shards. `partial` is true
    when scenarios were picked by hand, and `custom` has those that came from the user's files. `limits` are sentences
    on what its certificate does not cover. `tried` counts the scenarios that an exploration generated.
    `still_due` is what a run that repeats failures took over from the last one, and did not judge.
    """

    kind: Literal["run", "explore", "client", "check"] = "run"
    command: str = ""
    profile: str = ""
    packages: list[str] = []
    protocol: int = 1
    transport: TransportName = "stdio"
    model: Literal["scripted", "own"] = "scripted"
    level: Level = "damage"
    seed: int = 0
    timeout: float = 60.0
    isolation: str = ""
    shard: tuple[int, int] | None = None
    partial: bool = False
    planned: list[str] = []
    custom: list[str] = []
    still_due: list[Due] = []
    tried: dict[str, int] = {}
    limits: list[str] = []
    out: str = ""
    baseline: str = ""
    update_baseline: bool = False
    versions: dict[str, str] = {}
    started: str = ""
    seconds: float = 0.0


class Drift(Struct, frozen=True, kw_only=True):
    """Where the baseline is no longer true: an entry is `stale`, or a scenario that used to run is `lost`."""

    kind: Literal["stale", "lost"]
    scenario: str
    rule: str = ""
    message: str


class Report(Struct, frozen=True, kw_only=True):
    """A whole run. `problem` says, once for all scenarios, why it could not start or finish."""

    format: int = FORMAT
    agent: Program
    verdict: Verdict
    certified_level: CertifiedLevel
    agent_starts: int
    problem: str = ""
    drift: list[Drift] = []
    run: Run
    results: list[Result]

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus[self.verdict.upper()]
