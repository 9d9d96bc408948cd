"""Reads the events of an agent's history, one by one, into its view."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from acp_recovery.history import events as ev
from acp_recovery.history.listings import Listing
from acp_recovery.history.session_requests import PlayedTurn, Recovery, SessionRequest
from acp_recovery.history.terminals import TerminalOutputs
from acp_recovery.history.transcript import ReceivedUpdate
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.requests import SESSION_METHODS, replays
from acp_recovery.protocol.settings import offered_settings
from acp_recovery.protocol.streams import BARRIER, is_conversation, stream_of
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import State, Text, ToolUpdate, Update, permission_call, read_update
from acp_recovery.scenario.markers import Label, find_spans

if TYPE_CHECKING:
    from acp_recovery.history.agent_view import AgentView

_SESSION_REQUESTS: dict[str, type[SessionRequest]] = {
    "session/prompt": PlayedTurn,
    "session/load": Recovery,
    "session/resume": Recovery,
    "session/set_mode": SessionRequest,
    "session/set_config_option": SessionRequest,
    **{f"session/{name}": SessionRequest for name in SESSION_METHODS},
}


@dataclass
class ToolRun:
    entered_at: int
    left_at: int | None = None
    outcome: str | None = None


class AgentReader:
    def __init__(self, view: AgentView) -> None:
        self.view = view
        self.version = view.header.protocol
        self.streams: dict[tuple[int, str], list[ReceivedUpdate]] = defaultdict(list)
        self.terminals: dict[int, TerminalOutputs] = defaultdict(TerminalOutputs)  # by connection
        self.barriers: dict[tuple[int, Any], SessionRequest | None] = {}  # each with the request that it follows
        self.processes: dict[int, int] = {}
        self.owners: dict[str, set[int]] = {}
        self.open_requests: dict[tuple[int, Any], SessionRequest | str] = {}
        self.current: dict[tuple[int, str], SessionRequest] = {}
        self.recovered: dict[tuple[int, str], Recovery] = {}
        self.session_turns = view.session_turns
        self.numbered: dict[int, PlayedTurn] = {}
        self.latest: SessionRequest | None = None
        self.began: ev.TurnBegan | None = None
        self.disk_full = False
        self.cwd = ""  # All sessions of a scenario are made in one folder.

    def read(self, at: int, event: ev.Event) -> None:
        view = self.view
        match event:
            case ev.Received():
                self._received(at, event)
            case ev.Sent() if event.is_request:
                self._requested(at, event.connection, event.message)
            case ev.ModelAsked():
                if event.aside is not None:
                    view.side_requests[Label("aside", 0, event.aside)] = at, event
                turn = self.numbered.get(event.turn or 0) or self.latest
                if isinstance(turn, PlayedTurn):
                    turn.asked.append((at, event))
            case ev.ModelAnswered():
                self._model_answered(event)
            case ev.TurnBegan():
                self.began = event
            case ev.ToolEntered():
                view.runs[event.call].append(ToolRun(at))
            case ev.ToolLeft():
                for run in [run for run in view.runs[event.call] if run.left_at is None][:1]:
                    run.left_at, run.outcome = at, event.outcome
                self._note_originals(event.call.turn, event.text)
            case ev.TerminalExited():
                self.terminals[event.connection].replace(at, event.terminal, event.output)
            case ev.Exited():
                view.exit_statuses[event.process] = event.status
            case ev.Connected():
                self.processes[event.connection] = event.process
            case ev.Disconnected():
                view.failed_connections |= {event.connection} if event.unexpected else set()
                for connections in self.owners.values():
                    connections.discard(event.connection)
            case ev.Fault():
                self._fault(at, event)
            case ev.TimedOut():
                view.failed_connections.add(event.connection)
                if self.latest is not None and self._unanswered(self.latest):
                    self.latest.timed_out = True
            case ev.Garbage():
                view.invalid_messages.append((at, ": ".join(filter(None, [event.reason, event.excerpt]))))
            case ev.Measured() if view.recoveries:
                view.recoveries[-1].measured = True
            case ev.Control():
                view.controls[event.turn] = event

    def _unanswered(self, request: SessionRequest) -> bool:
        if isinstance(request, Recovery):
            return not request.ended
        return not (request.end.over if isinstance(request, PlayedTurn) else request.response is not None)

    def _fault(self, at: int, event: ev.Fault) -> None:
        self.view.first_fault = min(self.view.first_fault, at)
        self.view.refused_as_too_long += [at] * (event.kind == "context-too-long")
        if event.changes:
            held = {label for change in event.changes for label in change.held}
            if event.of == "transcript":
                held |= {label for turn in self.session_turns[event.session] for label in _labels_of(turn)}
            self.view.damage.append((at, held))
            self.view.file_faults += [(at, event)] if event.of else []
            # The library behind an opaque store may drop a torn end and tell the agent nothing.
            is_opaque = any(change.shape == "opaque" for change in event.changes)
            self.view.truncated_away |= held if event.kind == "cut" or event.of == "transcript" or is_opaque else set()
        elif event.kind == "project-moved":
            self.view.moved_at = min(self.view.moved_at, at)
        elif event.kind in ("disk-full", "disk-freed"):
            self.disk_full = event.kind == "disk-full"
        elif self.latest is not None and self._unanswered(self.latest):
            self.latest.faults.append(event.kind)

    def _model_answered(self, event: ev.ModelAnswered) -> None:
        for call in event.calls:
            self.view.times_asked[call] += 1
        if turn := self.numbered.get(event.turn):
            turn.replies.append(event.reply)
            turn.calls += event.calls
            turn.reply_of |= dict.fromkeys(event.calls, event.reply)
            if not event.calls:
                turn.last_reply = event.reply
        self._note_originals(event.turn, event.text)

    def _note_originals(self, number: int, text: str) -> None:
        if turn := self.numbered.get(number):
            turn.originals |= {span.label: span.text for span in find_spans(text)}

    def _requested(self, at: int, connection: int, message: Json) -> None:
        method, params = str(message["method"]), message.get("params") or {}
        session = str(dig(params, "sessionId"))
        key = (connection, session)
        self.cwd = str(dig(params, "cwd")) if method == "session/new" else self.cwd
        if method == BARRIER:
            self.barriers[connection, message["id"]] = self.current.get(key)
            return
        kind = _SESSION_REQUESTS.get(method)
        if kind is None:
            self.open_requests[connection, message["id"]] = method
            self.latest = None
            return
        process = self.processes.get(connection, 0)
        shown = self.streams[key], self.terminals[connection]
        request = kind(at, connection, process, session, method, params, self.version, *shown)
        self.open_requests[connection, message["id"]] = self.latest = request
        if isinstance(request, PlayedTurn) and self._joins_running_turn(request):
            return
        if isinstance(request, PlayedTurn):
            self._turn(request)
        elif isinstance(request, Recovery):
            self._recovery(request)
        else:
            self._other_request(request)
            return
        if key in self.current:
            self.current[key].until = at
        self.current[key] = request

    def _other_request(self, request: SessionRequest) -> None:
        view = self.view
        if request.method == "session/list" and "cursor" in request.params:
            view.listings[-1].pages.append(request)
        elif request.method == "session/list":
            view.listings.append(Listing([request]))
        elif request.method.removeprefix("session/") in SESSION_METHODS:
            view.session_calls.append(request)
            view.first_fault = min(view.first_fault, request.at)
        else:
            view.setting_changes.append(request)

    def _forked(self, request: SessionRequest) -> None:
        """A fork begins as a recovery does, and owes its parent's turns."""
        session = dig(request.result, "sessionId")
        if not isinstance(session, str) or session in self.owners:
            return
        key = request.connection, session
        fork = Recovery(**vars(replace(request, session=session, stream=self.streams[key])), replays=False)
        fork.earlier = list(self.session_turns[request.session])
        self.session_turns[session], self.owners[session] = list(fork.earlier), {request.connection}
        self.current[key] = self.recovered[key] = fork
        self.view.recoveries.append(fork)

    def _joins_running_turn(self, retry: PlayedTurn) -> bool:
        """Take in a prompt that is posted again while its turn runs. What follows is still that turn's."""
        first = self.numbered.get(self.began.turn) if self.began else None
        if first is None or first.connection != retry.connection or first.faults[-1:] != ["http-lose-202"]:
            return False
        if first.end.over:
            return False
        retry.number, retry.repeats, retry.end, self.began = first.number, first, TurnEnd(self.version), None
        self.view.turns.append(retry)
        self.latest = first
        return True

    def _turn(self, turn: PlayedTurn) -> None:
        turn.end = TurnEnd(self.version)
        turn.scripted = self.view.header.model == "scripted"
        # An owner that a newer one has replaced is free to refuse, as one that never had the session is.
        turn.loaded = turn.connection == max(self.owners.get(turn.session, ()), default=None)
        if self.disk_full:
            turn.faults.append("disk-full")
        if self.began is not None:
            turn.number, turn.planned_calls, turn.large = self.began.turn, self.began.calls, self.began.large
            turn.repeats = self.numbered.get(turn.number)
            self.numbered[turn.number] = turn
            self.view.session_of_turn[turn.number] = turn.session
            self.began = None
        self.view.turns.append(turn)
        self.session_turns[turn.session].append(turn)
        if recovery := self.recovered.get((turn.connection, turn.session)):
            recovery.turns.append(turn)

    def _recovery(self, recovery: Recovery) -> None:
        recovery.replays = replays(recovery.method, recovery.params)
        recovery.first_cwd = self.cwd
        recovery.known = recovery.session in self.owners
        recovery.contested = bool(self.owners.get(recovery.session))
        recovery.earlier = list(self.session_turns[recovery.session])
        before = self.current.get((recovery.connection, recovery.session))
        if isinstance(before, Recovery) and before.error is not None and before.params == recovery.params:
            before.superseded = True
        self.view.recoveries.append(recovery)

    def _received(self, at: int, event: ev.Received) -> None:
        connection, method, params = event.connection, event.message.get("method"), event.message.get("params")
        if method is None:
            self._answered(at, connection, event.message, event.stream)
            return
        params = params if isinstance(params, dict) else {}
        key = (connection, str(params.get("sessionId")))
        request = self.current.get(key)
        if method == "session/update":
            raw = params.get("update")
            update = read_update(raw, self.version)
            self.terminals[connection].see_update(at, raw)
            recovery = request if isinstance(request, Recovery) else self.recovered.get(key)
            if recovery and recovery.conversation_stream is None and is_conversation(dig(raw, "sessionUpdate")):
                recovery.conversation_stream = event.stream
            if isinstance(request, PlayedTurn) and request.has_gap and _builds_on_earlier(update):
                return
            self.streams[key].append(ReceivedUpdate(at, update, raw if isinstance(raw, dict) else {}))
            if isinstance(update, State) and isinstance(request, PlayedTurn) and not request.end.over:
                request.end.see_update(update)
                request.ended_at = at if request.end.over else request.ended_at
        elif method == "session/request_permission":
            call = permission_call(params)
            if "toolCallId" in call:
                title = call["title"] if isinstance(call.get("title"), str) else None
                update = ToolUpdate(str(call["toolCallId"]), True, title, None, call)
                self.streams[key].append(ReceivedUpdate(at, update, None))
            if isinstance(request, PlayedTurn):
                request.asked_permission = True
        elif isinstance(request, PlayedTurn):
            request.extensions.add(str(method))

    def _answered(self, at: int, connection: int, response: Json, stream: str) -> None:
        if (connection, response.get("id")) in self.barriers:
            self._barrier_passed(at, self.barriers.pop((connection, response["id"])), stream)
            return
        request = self.open_requests.pop((connection, response.get("id")), None)
        if request is None:
            # A null id is how JSON-RPC answers a line that it could not read, such as one that the suite cut.
            if response.get("id") is not None:
                self.view.invalid_messages.append((at, f"a response to no open request (id {response['id']!r})"))
            return
        self.view.responses[connection].append(at)
        if isinstance(request, str):
            session = dig(response, "result", "sessionId")
            if request == "session/new" and session is not None:
                self.owners[str(session)] = {connection}
                self.view.first_settings[str(session)] = offered_settings(response["result"])
            return
        request.answered_at, request.response = at, response
        if isinstance(request, PlayedTurn):
            request.end.see_response(response)
            request.ended_at = at if request.end.over else request.ended_at
        if isinstance(request, Recovery) and request.error is None:
            request.response_stream = stream
        if request.error is not None:
            if isinstance(request, Recovery) and request.contested:
                self._fall_back_on_first_owner(request)
        elif request.method == "session/fork":
            self._forked(request)
        elif request.method in ("session/close", "session/delete"):
            self.owners.get(request.session, set()).discard(connection)
        elif request.known if isinstance(request, Recovery) else request.session in self.owners:
            self.owners[request.session].add(connection)
            if isinstance(request, Recovery):
                self.recovered[connection, request.session] = request

    def _barrier_passed(self, at: int, request: SessionRequest | None, stream: str) -> None:
        if isinstance(request, Recovery) and request.succeeded and stream == stream_of(request.session):
            request.barrier_at = request.barrier_at or min(at, request.until)

    def _fall_back_on_first_owner(self, refused: Recovery) -> None:
        """Count the first owner's next turn for a refused second owner: refusing is right only if that turn works."""
        for connection in self.owners[refused.session]:
            self.recovered.setdefault((connection, refused.session), refused)


def _builds_on_earlier(update: Update) -> bool:
    """Whether the update would mislead a rule if an earlier one was lost."""
    return isinstance(update, ToolUpdate) or (isinstance(update, Text) and update.role == "thought")


def _labels_of(turn: PlayedTurn) -> list[Label]:
    return [Label("user", turn.number), *(Label("answer", turn.number, reply) for reply in turn.replies), *turn.calls]
