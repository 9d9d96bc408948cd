"""A client's history as turns, prompts and restores. It is what a client rule is given."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from acp_recovery.history import events as ev
from acp_recovery.history.client_calls import ToolCall, read_calls
from acp_recovery.history.client_choices import Choice, read_choices
from acp_recovery.history.events import DRIVER
from acp_recovery.protocol.jsonrpc import Json, dig, objects
from acp_recovery.protocol.requests import RESTORES, Capabilities, read_capabilities
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import Text, read_update
from acp_recovery.scenario.markers import Label, Marker, find_markers, labels_in

# Stands between the blocks of a prompt, where no text of a message can put anything.
BLOCK_BREAK = "\x1e"


@dataclass(eq=False)
class PlayedClientTurn:
    """One message of the user. `prompts` and `requests` hold what came until the next turn began."""

    number: int
    at: int
    backlog: bool = False
    ended_at: int | None = None
    error: str | None = None
    timeout: float | None = None
    crashed: bool = False
    faulted: bool = False
    output: list[str] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)

    @property
    def label(self) -> Label:
        return Label("user", self.number)

    @property
    def answered(self) -> bool:
        """Whether the agent finished an answer, and the user saw it."""
        finished = {label for prompt in self.prompts if prompt.finished for label in labels_in("".join(prompt.answer))}
        return self.ended_at is not None and self.error is None and bool(finished & {*labels_in("".join(self.output))})


@dataclass(eq=False)
class Prompt:
    """A prompt that the agent got, after the `earlier` turns were answered. An `opaque` one has unreadable content."""

    at: int
    turn: PlayedClientTurn
    session: str
    key: Any
    text: str
    opaque: bool
    earlier: list[int]
    end: TurnEnd
    unread: bool = False
    answer: list[str] = field(default_factory=list)

    @cached_property
    def markers(self) -> list[Marker]:
        return find_markers(self.text)

    @cached_property
    def history(self) -> set[Label]:
        """What it carries of the earlier conversation. A prompt that carries any is a seed."""
        return {m.label for m in self.markers if m.label.turn in self.earlier and m.label.kind != "aside"}

    @property
    def finished(self) -> bool:
        return self.end.normal

    @property
    def kept(self) -> bool:
        return self.end.error is None and not self.unread

    @property
    def boundary(self) -> str | None:
        """In a seed, all that stands between the history and the live message."""
        for before, marker in zip(self.markers, self.markers[1:], strict=False):
            if marker.label == self.turn.label and before.ends and self.history:
                return self.text[before.offset + len(before.label.end) : marker.offset]
        return None

    def holds(self, label: Label) -> bool:
        return any(marker.label == label for marker in self.markers)

    def retries(self, other: Prompt) -> bool:
        """Whether it has the other's session and idempotency key, so that the agent takes the two for one."""
        return self.key is not None and (self.session, self.key) == (other.session, other.key)


@dataclass(eq=False)
class Restore:
    """A load or a resume. It is `late` if some of its replay came behind the response."""

    at: int
    method: str
    offered: Capabilities
    replay: list[str] = field(default_factory=list)
    responded: bool = False
    late: bool = False


class ClientView:
    """A client's history. `outputs` is what the user saw as new, and `told` has the events that reported a loss."""

    def __init__(self, events: list[ev.Event]) -> None:
        self.events = events
        self.turns: list[PlayedClientTurn] = []
        self.prompts: list[Prompt] = []
        self.restores: list[Restore] = []
        self.faults: list[int] = []
        self.restarts: list[int] = []
        self.outputs: list[tuple[int, str]] = []
        self.told: list[int] = []
        self.offered = Capabilities()
        self._answered: list[int] = []
        self._turn_request: Any = None
        self._asked: dict[tuple[int, Any], Prompt | Restore | None] = {}
        self._streams: dict[tuple[int, str], Prompt | Restore] = {}
        for at, event in enumerate(events):
            self._take(at, event)

    @property
    def seeds(self) -> list[Prompt]:
        return [prompt for prompt in self.prompts if prompt.history]

    @cached_property
    def choices(self) -> list[Choice]:
        return read_choices(self.events)

    @cached_property
    def calls(self) -> list[ToolCall]:
        return read_calls(self.events)

    @property
    def shows_calls(self) -> bool:
        """Whether the driver has reported the end of a tool call that the agent finished."""
        return any(call.finished and False in call.shown.values() for call in self.calls)

    def turn(self, number: int) -> PlayedClientTurn:
        return next(turn for turn in self.turns if turn.number == number)

    def session_before(self, prompt: Prompt) -> list[Prompt]:
        return [other for other in self.prompts if other.session == prompt.session and other.at < prompt.at]

    def told_of_loss(self, prompt: Prompt) -> bool:
        """Whether the user heard of a loss between the last answered turn and the end of this prompt's."""
        last = self.turn(prompt.earlier[-1])
        return any((last.ended_at or last.at) < at < (prompt.turn.ended_at or at + 1) for at in self.told)

    def _take(self, at: int, event: ev.Event) -> None:
        turn = self.turns[-1] if self.turns else None
        running = turn if turn and turn.ended_at is None and turn.timeout is None and not turn.crashed else None
        match event:
            case ev.TurnBegan(turn=number):
                self._answered = [*self._answered, turn.number] if turn and turn.answered else self._answered
                self.turns.append(PlayedClientTurn(number, at))
            case ev.Fault(kind=kind):
                self.faults.append(at)
                if kind == "restart the client":
                    self.restarts.append(at)
                if running:
                    running.faulted = True
                if kind in ("die-unread in seed", "die-unread in prompt") and self.prompts:
                    self.prompts[-1].unread = True
            case ev.TimedOut(seconds=seconds) if running:
                running.timeout = seconds
            case ev.Disconnected(connection=connection, unexpected=True) if running and connection == DRIVER:
                running.crashed = True
            case ev.Sent(connection=connection, message=message) if connection == DRIVER:
                if running and message.get("method") == "turn":
                    self._turn_request, running.backlog = message.get("id"), bool(dig(message, "params", "backlog"))
            case ev.Received(connection=connection, message=message) if connection == DRIVER:
                self._from_driver(at, message, running)
            case ev.Received(connection=connection, message=message):
                self._from_client(at, connection, message, turn)
            case ev.Sent(connection=connection, message=message):
                self._from_agent(connection, message)

    def _from_driver(self, at: int, message: Json, turn: PlayedClientTurn | None) -> None:
        if message.get("method") == "output":
            self.outputs.append((at, str(dig(message, "params", "text"))))
            if turn:
                turn.output.append(self.outputs[-1][1])
        elif message.get("method") == "lost":
            self.told.append(at)
        elif turn and "method" not in message and message.get("id") == self._turn_request:
            turn.ended_at = at
            if (error := message.get("error")) is not None:
                turn.error = str(dig(error, "message") or error)

    def _from_client(self, at: int, connection: int, message: Json, turn: PlayedClientTurn | None) -> None:
        method, params = str(message.get("method")), message.get("params")
        if "method" not in message or "id" not in message:
            return
        session, request = str(dig(params, "sessionId")), (connection, str(message["id"]))
        if turn:
            turn.requests[method] += 1
        if method == "initialize":
            self._asked[request] = None
        elif method in RESTORES:
            self.restores.append(Restore(at, method, self.offered))
            self._asked[request] = self._streams[connection, session] = self.restores[-1]
        elif method == "session/prompt" and turn:
            text, opaque = read_prompt(params)
            key = dig(params, "idempotencyKey") if self.offered.version > 1 else None
            prompt = Prompt(at, turn, session, key, text, opaque, self._answered, TurnEnd(self.offered.version))
            self._asked[request] = self._streams[connection, session] = prompt
            self.prompts.append(prompt)
            turn.prompts.append(prompt)

    def _from_agent(self, connection: int, message: Json) -> None:
        request = (connection, str(message.get("id")))
        if message.get("method") == "session/update":
            stream = self._streams.get((connection, str(dig(message, "params", "sessionId"))))
            update = read_update(dig(message, "params", "update"), self.offered.version)
            if isinstance(stream, Prompt):
                stream.end.see_update(update)
                stream.answer += [update.text] if isinstance(update, Text) else []
            elif stream and isinstance(update, Text):
                stream.replay.append(update.text)
                stream.late = stream.responded
        elif request in self._asked:
            match self._asked.pop(request):
                case Prompt() as prompt:
                    prompt.end.see_response(message)
                case Restore() as restore:
                    restore.responded = True
                case None:
                    self.offered = read_capabilities(message.get("result"))


def read_prompt(params: Any) -> tuple[str, bool]:
    """The text of a prompt's blocks, embedded resources included, and whether some block has none."""
    texts = [block.get("text", dig(block, "resource", "text")) for block in objects(dig(params, "prompt"))]
    readable = [text for text in texts if isinstance(text, str)]
    return BLOCK_BREAK.join(readable), len(readable) < len(texts)
