"""How much was tried, and the scenarios that could not be carried out."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass, field

from acp_recovery.history.events import DID_NOT_LAND
from acp_recovery.results import Result
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.steps import Scenario
from acp_recovery.text import counted

STATUSES = ("passed", "failed", "skipped", "inconclusive", "unfinished")

_PARTICULARS = re.compile(r"\S*\d\S*")


@dataclass
class InconclusiveGroup:
    """The shortest of the scenarios that were inconclusive for one reason."""

    scenario: Scenario
    done: JobResult
    times: int = 0


@dataclass
class Stats:
    statuses: Counter[str] = field(default_factory=Counter)
    exercised: Counter[str] = field(default_factory=Counter)
    inconclusive: dict[str, InconclusiveGroup] = field(default_factory=dict)
    shrinking_runs: int = 0

    def add(self, scenario: Scenario, done: JobResult) -> None:
        result = done.result
        status = "skipped" if missed(result) else result.status
        self.statuses[status] += 1
        self.exercised.update(result.exercised)
        if status == "inconclusive":
            group = self.inconclusive.setdefault(inconclusive_name(result.reason), InconclusiveGroup(scenario, done))
            group.times += 1
            if len(scenario.step) < len(group.scenario.step):
                group.scenario, group.done = scenario, done

    def describe(self) -> str:
        counts = ", ".join(f"{self.statuses[status]} {status}" for status in STATUSES if self.statuses[status])
        return counted(self.statuses.total(), "scenario") + (f" ({counts})" if counts else "")


def inconclusive_name(reason: str) -> str:
    """A name that is the same for reasons that differ only in numbers and ids. Baselines store it."""
    gist = _PARTICULARS.sub("", reason.partition("\n")[0])[:80]
    return f"inconclusive.{zlib.crc32(gist.encode(errors='replace')):08x}"


def missed(result: Result) -> bool:
    """Whether the fault did not land. A generator cannot know how many events a turn has, so that is only a skip."""
    return result.status == "inconclusive" and result.reason.startswith(DID_NOT_LAND)
