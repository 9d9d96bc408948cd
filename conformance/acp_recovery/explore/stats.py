"""How much was tried, and the scenarios that could not be carried out."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass, field

from acp_recovery.history.events import DID_NOT_LAND
from acp_recovery.report.model import Result
from acp_recovery.run.worker import Outcome
from acp_recovery.scenario.steps import Scenario

STATUSES = ("passed", "failed", "skipped", "inconclusive", "unfinished")

_PARTICULARS = re.compile(r"\S*\d\S*")


@dataclass
class Doubt:
    """The shortest of the scenarios that were inconclusive for one reason."""

    scenario: Scenario
    outcome: Outcome
    times: int = 0


@dataclass
class Tally:
    statuses: Counter[str] = field(default_factory=Counter)
    exercised: Counter[str] = field(default_factory=Counter)
    doubts: dict[str, Doubt] = field(default_factory=dict)
    shrinking_runs: int = 0

    def add(self, scenario: Scenario, outcome: Outcome) -> None:
        result = outcome.result
        status = "skipped" if missed(result) else result.status
        self.statuses[status] += 1
        self.exercised.update(result.exercised)
        # In a racy scenario a load that fails is a warning, and that already says why the rest was not run.
        if status == "inconclusive" and not (scenario.racy and result.findings):
            doubt = self.doubts.setdefault(doubt_name(result.reason), Doubt(scenario, outcome))
            doubt.times += 1
            if len(scenario.step) < len(doubt.scenario.step):
                doubt.scenario, doubt.outcome = scenario, outcome

    def describe(self) -> str:
        counts = ", ".join(f"{self.statuses[status]} {status}" for status in STATUSES if self.statuses[status])
        return many(self.statuses.total(), "scenario") + (f" ({counts})" if counts else "")


def many(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def doubt_name(reason: str) -> str:
    """The same for reasons that differ only in numbers and ids."""
    gist = _PARTICULARS.sub("", reason.partition("\n")[0])[:80]
    return f"inconclusive.{zlib.crc32(gist.encode(errors='replace')):08x}"


def missed(result: Result) -> bool:
    """A generator cannot know how many events a turn has, or that an agent will refuse the message it aims at."""
    return result.status == "inconclusive" and result.reason.startswith(DID_NOT_LAND)
