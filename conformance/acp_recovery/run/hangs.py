"""Keeps an agent that hangs in scenario after scenario from costing two whole timeouts in each of them."""

from collections import Counter
from pathlib import Path

from acp_recovery.history.events import History, TimedOut
from acp_recovery.history.recorder import MOST_HANGS, operation
from acp_recovery.rules.levels import PLAIN_RESTART


class Hangs:
    """Counts the hangs in each operation, in a file that the workers of one run share."""

    def __init__(self, shared: Path) -> None:
        self._file = shared / "hangs"

    def note(self, history: History) -> None:
        """Count the timeouts of a scenario that ran alone and did not pass."""
        if hung := {operation(event.waiting_for) for event in history.events if isinstance(event, TimedOut)}:
            with self._file.open("a", encoding="utf-8") as file:
                file.write("".join(f"{name}\n" for name in hung))

    def proven(self, scenario: str = "") -> frozenset[str]:
        """The operations for which this scenario need not wait long."""
        counts = Counter(self._file.read_text(encoding="utf-8").splitlines() if self._file.exists() else ())
        # The plain restart always gets its whole time. Large scenarios run first, and would put the blame on size.
        return frozenset(name for name, times in counts.items() if times >= MOST_HANGS and scenario != PLAIN_RESTART)
