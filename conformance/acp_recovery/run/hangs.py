"""Keeps an agent that hangs in scenario after scenario from costing two whole timeouts in each of them."""

import re
from collections import Counter
from pathlib import Path

from acp_recovery.history.events import History, TimedOut

# After this many scenarios have hung in one operation, later ones wait for it only a part of the timeout.
PROVEN_AFTER = 3
PATIENCE = 0.1
# It always gets its whole time. The large scenarios run first, and their findings alone would put the blame on size.
_PLAINEST = "restart-clean"


def operation(waiting_for: str) -> str:
    return re.sub(r"\d+", "N", waiting_for)


class Hangs:
    """The tally that the labs of one run share."""

    def __init__(self, shared: Path) -> None:
        self._file = shared / "hangs"

    def note(self, history: History) -> None:
        """For a scenario that did not pass, and timed out with nothing beside it."""
        if hung := {operation(event.waiting_for) for event in history.events if isinstance(event, TimedOut)}:
            with self._file.open("a", encoding="utf-8") as file:
                file.write("".join(f"{name}\n" for name in hung))

    def proven(self, scenario: str = "") -> frozenset[str]:
        """The operations in which this scenario need not wait long."""
        if scenario == _PLAINEST:
            return frozenset()
        tally = Counter(self._file.read_text(encoding="utf-8").splitlines() if self._file.exists() else ())
        return frozenset(name for name, times in tally.items() if times >= PROVEN_AFTER)
