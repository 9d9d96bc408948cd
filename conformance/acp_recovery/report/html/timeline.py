"""A history as a short list of steps between lanes. Chunks are joined, and what is far from any fault is left out."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from acp_recovery.history import events as ev
from acp_recovery.history.events import DRIVER
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.updates import Other, State, Text, ToolUpdate, read_update, text_of
from acp_recovery.scenario.markers import PATTERN, labels_in
from acp_recovery.text import counted, excerpt

LANES = {"agent": ("client", "agent", "model", "tool", "fault"), "client": ("user", "client", "agent", "fault")}
MOST_STEPS = 48
_EXCERPT = 140
_READ = _EXCERPT * 8
_MINOR = (ev.Stderr, ev.Connected, ev.TurnBegan, ev.StoreRead, ev.StoreChanged)


@dataclass
class TimelineEntry:
    """One row. It joins adjacent `events` of the same `thread`. A `minor` one shows only if a finding names it."""

    source: str
    target: str
    title: str
    text: str = ""
    thread: object = None
    minor: bool = False
    events: list[int] = field(default_factory=list)
    t: float = 0.0
    left_out_before: int = 0

    @property
    def detail(self) -> str:
        """The text without its markers, after the turns that they name."""
        turns = sorted({label.turn for label in labels_in(self.text[:_READ]) if label.turn})
        lead = f"turn{'s' * (len(turns) > 1)} {', '.join(map(str, turns))}: " if turns else ""
        return lead + unmarked_excerpt(self.text)


def unmarked_excerpt(text: str) -> str:
    return excerpt(PATTERN.sub("", text[:_READ]), _EXCERPT)


def timeline(history: ev.History, marked: Collection[int]) -> tuple[list[TimelineEntry], int]:
    """The steps nearest to the `marked` events and the faults, and how many are left out after the last."""
    steps = list(_steps(history, marked))
    offenders = [n for n, step in enumerate(steps) if any(at in marked for at in step.events)]
    faults = [n for n, step in enumerate(steps) if step.source == "fault"]
    last = offenders[-1] if offenders else len(steps) - 1
    # What follows the last offence explains little, so it counts as further away.
    anchors = sorted({*offenders, *(n for n in faults if n <= last), last})

    def distance(n: int) -> tuple[bool, int]:
        place = bisect_left(anchors, n)
        nearest = min(abs(anchor - n) for anchor in anchors[max(place - 1, 0) : place + 1])
        return n not in offenders, nearest * (1 if n <= last else 3)

    kept, previous = [], -1
    for n in sorted(sorted(range(min(len(steps), last + 7)), key=distance)[:MOST_STEPS]):
        steps[n].left_out_before, previous = n - previous - 1, n
        kept.append(steps[n])
    return kept, len(steps) - previous - 1


def _steps(history: ev.History, marked: Collection[int]) -> Iterator[TimelineEntry]:
    reader, last = _Reader(history.header), None
    for at, event in enumerate(history.events):
        step = reader.read(event)
        if step.minor and at not in marked:
            continue
        if last is not None and step.thread is not None and (last.source, last.thread) == (step.source, step.thread):
            last.events.append(at)
            last.text = last.text + step.text[:_READ] if len(last.text) < _READ else last.text
            continue
        step.events, step.t, step.text = [at], event.t, step.text[:_READ]
        yield (last := step)


class _Reader:
    def __init__(self, header: ev.Header) -> None:
        self._version = header.protocol
        self._subject: str = header.subject
        self._methods: dict[tuple[int, str, str], str] = {}

    def read(self, event: ev.Event) -> TimelineEntry:
        own = self._subject
        match event:
            case ev.Sent() | ev.Received():
                other = "client" if own == "agent" else "user" if event.connection == DRIVER else "agent"
                source, target = (other, own) if isinstance(event, ev.Sent) else (own, other)
                return self._message(source, target, event.connection, event.message)
            case ev.Fault():
                changes = "; ".join(f"{change.action} ({change.where})" for change in event.changes)
                return TimelineEntry("fault", "fault" if changes or own == "client" else "agent", event.kind, changes)
            case ev.ModelAsked():
                kind = "side request" if event.reply is None else "request"
                about = [counted(len(event.parts), "part"), *event.unpaired, *event.refused]
                return TimelineEntry("agent", "model", kind, "; ".join(about), minor=event.reply is None)
            case ev.ModelAnswered():
                calls = f", with {counted(len(event.calls), 'tool call')}" if event.calls else ""
                return TimelineEntry("model", "agent", "reply", f"turn {event.turn}{calls}")
            case ev.ToolEntered():
                return TimelineEntry("agent", "tool", "tool runs", f"turn {event.call.turn}")
            case ev.ToolLeft():
                return TimelineEntry(
                    "tool", "tool" if event.outcome == "abandoned" else "agent", "tool ends", event.outcome
                )
            case ev.Started():
                return TimelineEntry(own, own, "process starts")
            case ev.Exited():
                return TimelineEntry(own, own, "process exits", f"status {event.status}")
            case ev.Disconnected():
                return TimelineEntry("client", "client", "connection ends", "unexpectedly" if event.unexpected else "")
            case ev.FirstAttempt() if hang := ev.first_timeout(event.events):
                return TimelineEntry("fault", "fault", "first attempt", f"timed out waiting for {hang.waiting_for}")
            case ev.Control():
                return TimelineEntry(own, own, "control", f"turn {event.turn} {event.problem}".strip(), minor=True)
            case ev.Abandoned():
                return TimelineEntry("fault", "fault", event.status, event.reason)
        fields = msgspec.to_builtins(event)
        title, _ = fields.pop("event"), fields.pop("t", None)
        text = ", ".join(f"{name}: {value}" for name, value in fields.items())
        return TimelineEntry(own, own, title, text, minor=isinstance(event, _MINOR))

    def _message(self, source: str, target: str, connection: int, message: Json) -> TimelineEntry:
        method, params, request = message.get("method"), message.get("params"), str(message.get("id"))
        if method is None:
            asked = self._methods.pop((connection, target, request), "request")
            if (error := message.get("error")) is not None:
                return TimelineEntry(source, target, f"{asked} fails", f"{dig(error, 'code')} {dig(error, 'message')}")
            reason = dig(message, "result", "stopReason")
            routine = asked in ("initialize", "session/request_permission")
            return TimelineEntry(source, target, f"{asked} returns", str(reason or ""), minor=routine)
        if method == "session/update":
            return self._update(source, target, dig(params, "update"))
        self._methods[connection, source, request] = method = str(method)
        if isinstance(text := dig(params, "text"), str):
            return TimelineEntry(source, target, method, text, thread=None if "id" in message else method)
        routine = method == "initialize" or ("id" not in message and method not in ("session/cancel", "lost"))
        prompt = text_of(dig(params, "prompt"))
        # A client's own preamble would fill the line.
        start = marker.start() if (marker := PATTERN.search(prompt)) else 0
        return TimelineEntry(source, target, method, f"… {prompt[start:]}" if start else prompt, minor=routine)

    def _update(self, source: str, target: str, raw: Any) -> TimelineEntry:
        match update := read_update(raw, self._version):
            case Text():
                return TimelineEntry(source, target, f"{update.role} text", update.text, thread=update.role)
            case ToolUpdate():
                about = ", ".join(filter(None, [update.title, update.status]))
                return TimelineEntry(
                    source, target, "tool call" if update.creates else "tool update", about, minor=not about
                )
            case State():
                return TimelineEntry(source, target, "state", update.state)
            case Other():
                return TimelineEntry(source, target, update.kind or "update", minor=True)
        return TimelineEntry(source, target, "replay_complete")
