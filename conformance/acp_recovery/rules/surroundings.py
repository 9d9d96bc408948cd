"""What stands beside a finding: the agent's stderr, the model's refusal, and the bytes that a fault changed."""

import re

from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.stored import StoredBytes
from acp_recovery.text import counted, excerpt

_LINES_AT_EACH_END = 6
_LONGEST_LINE = 240
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Stderr is a pipe of its own, so it may arrive behind the response that it explains.
_LAG_SECONDS = 0.05


class Surroundings:
    """The stretch of a history around one event: from the last recovery or turn up to the next request."""

    def __init__(self, view: AgentView, at: int) -> None:
        self._events, self._at = view.events, at
        started = (n for n in range(at, -1, -1) if isinstance(view.events[n], ev.Started | ev.Connected))
        self._start = next(started, 0)
        requests = [*view.recoveries, *view.turns, *(page for listing in view.listings for page in listing.pages)]
        own = max((request.at for request in requests if request.at <= at), default=0)
        # What went wrong in a turn may have been said by the recovery ahead of it.
        recoveries = (each.at for each in view.recoveries if each.next_turn and each.next_turn.at == own)
        # A process that ends at its start has said why before any request.
        self._start = min(recoveries, default=own) if own > self._start else self._start
        self._stop = min((request.at for request in requests if request.at > at), default=len(view.events))

    @property
    def stderr(self) -> str:
        """Both ends of it, since some languages name an error first and others last."""
        latest = self._events[self._at].t + _LAG_SECONDS
        said = [(n, each) for n, each in enumerate(self._events) if isinstance(each, ev.Stderr) and n >= self._start]
        earlier = (each for each in reversed(self._events[: self._at + 1]) if isinstance(each, ev.Started))
        process = next((each.process for each in earlier), 0)
        text = "".join(
            each.text for n, each in said if each.process == process and (n < self._stop or each.t <= latest)
        )
        # A line of carets or brackets says nothing by itself.
        worded = (line.rstrip() for line in _COLOUR.sub("", text).splitlines() if any(map(str.isalnum, line)))
        lines = [excerpt(line, _LONGEST_LINE, keep_lines=True) for line in worded]
        if (between := len(lines) - 2 * _LINES_AT_EACH_END) > 1:
            lines[_LINES_AT_EACH_END:-_LINES_AT_EACH_END] = [f"[{counted(between, 'more line')}]"]
        return "\n".join(lines)

    @property
    def refusal(self) -> str:
        asked = (event for event in self._events[self._start : self._stop] if isinstance(event, ev.ModelAsked))
        reasons = next(filter(None, (request.unpaired + request.refused for request in asked)), [])
        return excerpt(" ".join(reasons), 600)

    @property
    def stored(self) -> StoredBytes | None:
        """The bytes of the last fault in the store."""
        found = None
        for at, event in enumerate(self._events):
            is_fault = isinstance(event, ev.Fault) and bool(event.changes)
            if (is_fault or (isinstance(event, ev.StoreChanged) and event.stored.later is None)) and at > self._at:
                break
            if isinstance(event, ev.StoreChanged):
                found = event.stored
            elif isinstance(event, ev.Fault) and is_fault:
                texts = (change for change in event.changes if change.before != change.after)
                found = next((StoredBytes(each.path, each.where, each.before, each.after) for each in texts), None)
        return found
