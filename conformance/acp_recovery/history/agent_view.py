"""A history, read once into the views that rules use."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from acp_recovery.history import events as ev
from acp_recovery.history.episodes import Episode, Recovery, Turn
from acp_recovery.history.transcript import Heard
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.requests import replays
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import State, ToolUpdate, permission_call, read_update
from acp_recovery.scenario.markers import Label

_SETTERS = ("session/set_mode", "session/set_config_option")


@dataclass
class ToolRun:
    entered_at: int
    left_at: int | None = None
    outcome: str | None = None


@dataclass
class Story:
    """Numbers that are not turns, connections or asides are indexes of events.

    `streams` has the updates of each (connection, session), and `answers` the responses on each connection. `asides`
    has the side requests that held an answer, and so may be summaries. `misfits` is all that was not JSON-RPC.
    """

    header: ev.Header
    events: list[ev.Event]
    turns: list[Turn] = field(default_factory=list)
    recoveries: list[Recovery] = field(default_factory=list)
    choices: list[Episode] = field(default_factory=list)
    streams: dict[tuple[int, str], list[Heard]] = field(default_factory=lambda: defaultdict(list))
    answers: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    runs: dict[Label, list[ToolRun]] = field(default_factory=lambda: defaultdict(list))
    times_asked: dict[Label, int] = field(default_factory=lambda: defaultdict(int))
    damage: list[tuple[int, set[Label]]] = field(default_factory=list)
    controls: dict[int, ev.Control] = field(default_factory=dict)
    traceless: set[Label] = field(default_factory=set)
    asides: dict[int, int] = field(default_factory=dict)
    failed_connections: set[int] = field(default_factory=set)
    misfits: list[tuple[int, str]] = field(default_factory=list)
    session_of_turn: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, history: ev.History) -> "Story":
        story = cls(history.header, history.events)
        reader = _Reader(story)
        for at, event in enumerate(history.events):
            reader.read(at, event)
        return story


class _Reader:
    def __init__(self, story: Story) -> None:
        self.story = story
        self.version = story.header.protocol
        self.processes: dict[int, int] = {}
        self.owners: dict[str, set[int]] = {}
        self.open_requests: dict[tuple[int, Any], Episode | str] = {}
        self.current: dict[tuple[int, str], Episode] = {}
        self.recovered: dict[tuple[int, str], Recovery] = {}
        self.session_turns: dict[str, list[Turn]] = defaultdict(list)
        self.numbered: dict[int, Turn] = {}
        self.latest: Episode | None = None
        self.began: ev.TurnBegan | None = None
        self.disk_full = False

    def read(self, at: int, event: ev.Event) -> None:
        story = self.story
        match event:
            case ev.Received():
                self._received(at, event.connection, event.message)
            case ev.Sent() if "method" in event.message and "id" in event.message:
                self._requested(at, event.connection, event.message)
            case ev.ModelAsked():
                if event.aside is not None and any("MKanswer" in text for _, text in event.parts):
                    story.asides[event.aside] = at
                turn = self.numbered.get(event.turn or 0) or self.latest
                if isinstance(turn, Turn):
                    turn.asked.append((at, event))
            case ev.ModelAnswered():
                self._model_answered(event)
            case ev.TurnBegan():
                self.began = event
            case ev.ToolEntered():
                story.runs[event.call].append(ToolRun(at))
            case ev.ToolLeft():
                for run in [run for run in story.runs[event.call] if run.left_at is None][:1]:
                    run.left_at, run.outcome = at, event.outcome
            case ev.Connected():
                self.processes[event.connection] = event.process
            case ev.Disconnected():
                story.failed_connections |= {event.connection} if event.unexpected else set()
                for connections in self.owners.values():
                    connections.discard(event.connection)
            case ev.Fault():
                self._fault(at, event)
            case ev.TimedOut():
                story.failed_connections.add(event.connection)
                if self.latest is not None and self._unanswered(self.latest):
                    self.latest.timed_out = True
            case ev.Garbage():
                story.misfits.append((at, f"{event.reason}: {event.excerpt}" if event.excerpt else event.reason))
            case ev.Control():
                story.controls[event.turn] = event

    def _unanswered(self, episode: Episode) -> bool:
        return not (episode.end.over if isinstance(episode, Turn) else episode.response is not None)

    def _fault(self, at: int, event: ev.Fault) -> None:
        if event.changes:
            held = {label for change in event.changes for label in change.held}
            self.story.damage.append((at, held))
            self.story.traceless |= held if event.kind == "cut" else set()
        elif event.kind in ("disk-full", "disk-freed"):
            self.disk_full = event.kind == "disk-full"
        elif self.latest is not None and self._unanswered(self.latest):
            self.latest.faults.append(event.kind)

    def _model_answered(self, event: ev.ModelAnswered) -> None:
        for call in event.calls:
            self.story.times_asked[call] += 1
        if turn := self.numbered.get(event.turn):
            turn.replies.append(event.reply)
            turn.calls += event.calls
            if not event.calls:
                turn.last_reply = event.reply

    def _requested(self, at: int, connection: int, message: Json) -> None:
        method, params = str(message["method"]), message.get("params") or {}
        session = str(dig(params, "sessionId"))
        key = (connection, session)
        kinds: dict[str, type[Episode]] = {"session/prompt": Turn, "session/load": Recovery, "session/resume": Recovery}
        kind = Episode if method in _SETTERS else kinds.get(method)
        if kind is None:
            self.open_requests[connection, message["id"]] = method
            self.latest = None
            return
        process = self.processes.get(connection, 0)
        episode = kind(at, connection, process, session, method, params, self.version, self.story.streams[key])
        self.open_requests[connection, message["id"]] = self.latest = episode
        if isinstance(episode, Turn):
            self._turn(episode)
        elif isinstance(episode, Recovery):
            self._recovery(episode)
        else:
            self.story.choices.append(episode)
            return
        if key in self.current:
            self.current[key].until = at
        self.current[key] = episode

    def _turn(self, turn: Turn) -> None:
        turn.end = TurnEnd(self.version)
        turn.scripted = self.story.header.model == "scripted"
        turn.loaded = turn.connection in self.owners.get(turn.session, ())
        if self.disk_full:
            turn.faults.append("disk-full")
        if self.began is not None:
            turn.number, turn.planned_calls = self.began.turn, self.began.calls
            turn.repeats = self.numbered.get(turn.number)
            self.numbered[turn.number] = turn
            self.story.session_of_turn[turn.number] = turn.session
            self.began = None
        self.story.turns.append(turn)
        self.session_turns[turn.session].append(turn)
        if recovery := self.recovered.get((turn.connection, turn.session)):
            recovery.turns.append(turn)

    def _recovery(self, recovery: Recovery) -> None:
        recovery.replays = replays(recovery.method, recovery.params)
        recovery.known = recovery.session in self.owners
        recovery.contested = bool(self.owners.get(recovery.session))
        recovery.earlier = list(self.session_turns[recovery.session])
        before = self.current.get((recovery.connection, recovery.session))
        if isinstance(before, Recovery) and before.error is not None:
            before.superseded = True
        self.story.recoveries.append(recovery)

    def _received(self, at: int, connection: int, message: Json) -> None:
        method, params = message.get("method"), message.get("params")
        if method is None:
            self._answered(at, connection, message)
            return
        params = params if isinstance(params, dict) else {}
        key = (connection, str(params.get("sessionId")))
        episode = self.current.get(key)
        if method == "session/update":
            raw = params.get("update")
            update = read_update(raw, self.version)
            self.story.streams[key].append(Heard(at, update, raw if isinstance(raw, dict) else {}))
            if isinstance(update, State) and isinstance(episode, Turn) and not episode.end.over:
                episode.end.see_update(update)
                episode.ended_at = at if episode.end.over else episode.ended_at
        elif method == "session/request_permission":
            call = permission_call(params)
            if "toolCallId" in call:
                title = call["title"] if isinstance(call.get("title"), str) else None
                self.story.streams[key].append(
                    Heard(at, ToolUpdate(str(call["toolCallId"]), True, title, None, call), None)
                )
            if isinstance(episode, Turn):
                episode.asked_permission = True
        elif isinstance(episode, Turn):
            episode.extensions.add(str(method))

    def _answered(self, at: int, connection: int, response: Json) -> None:
        request = self.open_requests.pop((connection, response.get("id")), None)
        if request is None:
            # A null id is how JSON-RPC answers a line that it could not read, such as one that the suite cut.
            if response.get("id") is not None:
                self.story.misfits.append((at, f"a response to no open request (id {response['id']!r})"))
            return
        self.story.answers[connection].append(at)
        if isinstance(request, str):
            session = dig(response, "result", "sessionId")
            if request == "session/new" and session is not None:
                self.owners[str(session)] = {connection}
            return
        request.answered_at, request.response = at, response
        if isinstance(request, Turn):
            request.end.see_response(response)
            request.ended_at = at if request.end.over else request.ended_at
        if request.error is not None:
            if isinstance(request, Recovery) and request.contested:
                self._first_owner_stands_in(request)
        elif request.known if isinstance(request, Recovery) else request.session in self.owners:
            self.owners[request.session].add(connection)
            if isinstance(request, Recovery):
                self.recovered[connection, request.session] = request

    def _first_owner_stands_in(self, refused: Recovery) -> None:
        """A refusal is right only if the first owner stays usable, so that owner's next turn counts as this one's."""
        for connection in self.owners[refused.session]:
            self.recovered.setdefault((connection, refused.session), refused)
