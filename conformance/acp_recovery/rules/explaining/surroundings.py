"""What stands beside a finding: the agent's stderr, the model's refusal, and the bytes that a fault changed."""

import re

from msgspec.structs import replace

from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.stored import StoredBytes
from acp_recovery.text import counted, excerpt, listed

_LINES_AT_EACH_END = 6
_LONGEST_LINE = 240
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TROUBLE = re.compile(
    r"error|exception|traceback|panic|fatal|fail|warn|cannot|could not|invalid|corrupt", re.IGNORECASE
)
# Stderr is a pipe of its own, so it may arrive behind the response that it explains.
_LAG_SECONDS = 0.05


class Surroundings:
    """The stretch of a history around one event: from the request that it answers up to the next."""

    def __init__(self, view: AgentView, at: int) -> None:
        self._events, self._at = view.events, at
        requests = [n for n, event in enumerate(view.events) if isinstance(event, ev.Sent) and event.is_request]
        judged = [*view.recoveries, *view.turns, *(page for listing in view.listings for page in listing.pages)]
        own = max((request.at for request in judged if request.at <= at), default=0)
        # What went wrong in a turn may have been said by the recovery ahead of it.
        own = min((each.at for each in view.recoveries if each.next_turn and each.next_turn.at == own), default=own)
        # A process that ends as it starts has said why before any such request.
        starts = [(n, event.process) for n, event in enumerate(view.events[:at]) if isinstance(event, ev.Started)]
        started, self._process = starts[-1] if starts else (0, 0)
        self._start = max(own, started)
        self._stop = min((n for n in requests if n > at), default=len(view.events))

    @property
    def stderr(self) -> str:
        latest = self._events[self._at].t + _LAG_SECONDS
        text = "".join(
            event.text
            for n, event in enumerate(self._events[self._start :], self._start)
            if isinstance(event, ev.Stderr) and event.process == self._process and (n < self._stop or event.t <= latest)
        )
        # A line of carets or brackets says nothing by itself.
        lines = [line.rstrip() for line in _COLOUR.sub("", text).splitlines() if any(map(str.isalnum, line))]
        return "\n".join(excerpt(line, _LONGEST_LINE, keep_lines=True) for line in _telling(lines))

    @property
    def refusal(self) -> str:
        for event in self._events[self._start : self._stop]:
            if isinstance(event, ev.ModelRefused):
                return f"400 {event.body}"
            if isinstance(event, ev.ModelAsked) and (reasons := event.unpaired + event.refused):
                return excerpt(" ".join(reasons), 600)
        return ""

    @property
    def stored(self) -> StoredBytes | None:
        """The bytes of the last fault in the store."""
        found: StoredBytes | None = None
        changes: list[ev.Change] = []
        for at, event in enumerate(self._events):
            is_fault = isinstance(event, ev.StoreChanged) and event.stored.later is None
            if at > self._at and (is_fault or (isinstance(event, ev.Fault) and event.changes)):
                break
            if isinstance(event, ev.StoreChanged):
                found, changes = event.stored, [] if is_fault else changes
            elif isinstance(event, ev.Fault) and event.changes:
                texts = (change for change in event.changes if change.before != change.after)
                found = next((StoredBytes(each.path, each.where, each.before, each.after) for each in texts), None)
                changes = event.changes
        if found is None or not (others := [change.path for change in changes if change.path != found.path]):
            return found
        return replace(found, where=f"{found.where}. The fault also changed {listed(others)}")


def _telling(lines: list[str]) -> list[str]:
    """Of many lines, those from the first that speaks of trouble, or else the last few.

    Both ends of that are kept, since some languages name an error first and others last.
    """
    if len(lines) <= _LINES_AT_EACH_END:
        return lines
    first = next((n for n, line in enumerate(lines) if _TROUBLE.search(line)), len(lines) - _LINES_AT_EACH_END // 2)
    kept = lines[first:]
    if (between := len(kept) - 2 * _LINES_AT_EACH_END) > 1:
        kept[_LINES_AT_EACH_END:-_LINES_AT_EACH_END] = [f"[{counted(between, 'more line')}]"]
    return [*[f"[{counted(first, 'earlier line')}]"] * bool(first), *kept]
