"""The two things that a client does with a session, as they went: a turn, and a recovery."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from acp_recovery.faults import STREAM_FAULTS, FaultKind
from acp_recovery.history.events import ModelAsked
from acp_recovery.history.terminals import TerminalOutputs
from acp_recovery.history.transcript import ReceivedUpdate, ShownCall, Transcript
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig, objects
from acp_recovery.protocol.streams import stream_of
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import text_of
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.scenario.steps import CLEAR_COMMANDS, TURN_FAULTS

NEVER = 2**62


@dataclass(eq=False)
class SessionRequest:
    """A request, and the updates of its session on its connection from then `until` the next request."""

    at: int
    connection: int
    process: int
    session: str
    method: str
    params: Json
    version: int
    stream: list[ReceivedUpdate]
    terminals: TerminalOutputs
    until: int = NEVER
    answered_at: int | None = None
    response: Json | None = None
    timed_out: bool = False
    faults: list[FaultKind] = field(default_factory=list)

    @property
    def result(self) -> Any:
        return dig(self.response, "result")

    @property
    def error(self) -> RpcError | None:
        error = dig(self.response, "error")
        return None if error is None else RpcError.from_json(error)

    @property
    def succeeded(self) -> bool:
        return self.response is not None and self.error is None

    @property
    def last_at(self) -> int:
        """The index of its response, or of the request if none came."""
        return self.answered_at or self.at

    def between(self, start: int, stop: int) -> Transcript:
        first, last = (bisect_left(self.stream, at, key=lambda update: update.at) for at in (start, stop))
        return Transcript(self.stream[first:last], self.version, partial(self.terminals.output, until=stop))


@dataclass(eq=False)
class PlayedTurn(SessionRequest):
    """A prompt and all that followed. `number` is 0 for a command. It is `loaded` if its connection had the session."""

    number: int = 0
    scripted: bool = True
    planned_calls: int = 0
    large: bool = False
    loaded: bool = True
    repeats: PlayedTurn | None = None
    end: TurnEnd = field(default_factory=lambda: TurnEnd(1))
    ended_at: int = NEVER
    asked: list[tuple[int, ModelAsked]] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)
    last_reply: int | None = None
    calls: list[Label] = field(default_factory=list)
    reply_of: dict[Label, int] = field(default_factory=dict)  # the reply in which the model made each call
    originals: dict[Label, str] = field(default_factory=dict)  # what the model and the tool said, shortened
    asked_permission: bool = False
    extensions: set[str] = field(default_factory=set)

    @property
    def prompt(self) -> str:
        return text_of(self.params.get("prompt"))

    @property
    def clears(self) -> bool:
        return not self.number and self.end.normal and self.prompt.removeprefix("/") in CLEAR_COMMANDS

    @property
    def went_badly(self) -> bool:
        """Whether the model, the provider or the user spoiled it, with the agent and its connection left alone."""
        return bool(self.faults) and self.faults[0] in (*TURN_FAULTS, "image-refused")

    @property
    def has_gap(self) -> bool:
        """Whether a stream broke under it, so that what the client saw is no measure of what the agent sent."""
        return any(fault in STREAM_FAULTS for fault in self.faults)

    @property
    def attachments(self) -> list[Json]:
        return [block for block in objects(self.params.get("prompt")) if block.get("type") != "text"]

    @cached_property
    def live(self) -> Transcript:
        return self.between(self.at, self.until)

    @cached_property
    def main_requests(self) -> list[tuple[int, ModelAsked]]:
        return [(at, request) for at, request in self.asked if request.reply is not None]

    @cached_property
    def finished(self) -> bool:
        """Whether the client got a normal end and the answer. An error can come as text, with a normal end."""
        if not self.number or not self.end.normal or {"cancel", "close-session"} & set(self.faults):
            return False
        if not self.scripted:
            return bool(self.live.text["agent"].strip())
        if self.last_reply is None:
            return False
        return self.has_gap or Label("answer", self.number, self.last_reply) in self.live.markers

    @property
    def answered(self) -> bool:
        """Whether it finished, or the agent showed a side reply that came of the prompt or of a summary of it."""
        if self.finished or not self.end.normal:
            return self.finished
        replies: set[Label] = set()
        for _, request in self.asked:
            labels = {label for part in request.parts for label in labels_in(part.text)}
            reply = Label("aside", 0, request.aside or 0)
            if Label("user", self.number) in labels or labels & replies:
                replies.add(reply)
        return not replies.isdisjoint(self.live.markers)

    @cached_property
    def live_calls(self) -> dict[Label, ShownCall]:
        """The calls of the turn's own replies. Those of a subagent are not among them."""
        if self.has_gap:
            return {}
        own = [call for call in self.live.calls.values() if call.marked is None or call.marked in self.calls]
        return identify_calls(own, list(dict.fromkeys(self.calls)), {}, lambda _: self.number)


@dataclass(eq=False)
class Recovery(SessionRequest):
    """A load, a resume, or the start of a fork.

    It is `contested` if a live connection already has the session, so it may be refused. It is `measured` if the
    scenario asked for its time and memory. `barrier_at` is the index of the first response on the session's own stream
    to a request that followed its own response.
    """

    replays: bool = True
    known: bool = True
    contested: bool = False
    superseded: bool = False
    measured: bool = False
    response_stream: str = ""
    conversation_stream: str | None = None  # the one on which the session's conversation first came after the request
    barrier_at: int | None = None
    first_cwd: str = ""  # the one with which the session was made
    earlier: list[PlayedTurn] = field(default_factory=list)
    turns: list[PlayedTurn] = field(default_factory=list)

    @property
    def cwd_differs(self) -> Literal["trailing-slash", "another"] | None:
        cwd = str(self.params.get("cwd"))
        if not self.first_cwd or cwd == self.first_cwd:
            return None
        return "trailing-slash" if cwd.rstrip("/") == self.first_cwd else "another"

    @property
    def is_fork(self) -> bool:
        return self.method == "session/fork"

    @property
    def interrupted(self) -> bool:
        return not self.ended and not self.timed_out and any(fault != "slow-reader" for fault in self.faults)

    @property
    def apart(self) -> bool:
        """Whether its response came on another stream than its updates, so that it may have overtaken them."""
        return self.response_stream not in ("", stream_of(self.session), self.conversation_stream)

    @property
    def ended(self) -> bool:
        """Whether its response has come, and all that was sent ahead of that."""
        return self.response is not None and (not self.apart or self.barrier_at is not None)

    @property
    def replay_end(self) -> int:
        """The index that no update of a timely replay comes after."""
        if self.apart:
            return self.barrier_at or self.next_prompt_at
        return self.answered_at or self.until

    @property
    def may_have_more(self) -> bool:
        """Whether more of its replay may have been on its way, with no turn after it to show that.

        So it is if nothing marked the end, or if it showed nothing before the next load, whose replay got the rest.
        """
        return not self.turns and (not self.ended or (self.until != NEVER and not self.replay.pieces))

    @property
    def next_turn(self) -> PlayedTurn | None:
        """The first new turn after it, not counting commands and retries."""
        return next((turn for turn in self.turns if turn.number and not turn.repeats), None)

    @property
    def next_prompt_at(self) -> int:
        return self.turns[0].at if self.turns else self.until

    @cached_property
    def replay(self) -> Transcript:
        """What came before the response, or may have been sent before it."""
        return self.between(self.at, self.replay_end)

    @cached_property
    def afterwards(self) -> Transcript:
        """What came from the response to the end of the next turn, which is the barrier for late updates."""
        return self.between(self.replay_end if self.answered_at else NEVER, self._next_turn_end)

    @cached_property
    def past(self) -> set[int]:
        """The turns that can only be history now. A turn that the same process never ended may still be going on."""
        retried = {turn.number for turn in self.turns if turn.repeats}
        return {t.number for t in self.earlier if t.ended_at < self.at or t.process != self.process} - retried

    @cached_property
    def late(self) -> list[tuple[int, Label]]:
        """History that came after the response, and not before it."""
        late = [
            (seen.first.at, label)
            for label, seen in self.afterwards.markers.items()
            if label not in self.replay.markers
        ]
        replayed = {call.marked for call in self.replay.calls.values()}
        # A subagent's call is no history of this session.
        due = {call for turn in self.earlier for call in turn.calls} - replayed
        late += [
            (call.at, call.marked)
            for call in self.afterwards.calls.values()
            if call.marked and call.marked in due and call.call_id not in self.replay.calls
        ]
        return sorted(pair for pair in late if pair[1].turn in self.past and pair[1].kind != "aside")

    @cached_property
    def shown(self) -> Transcript:
        """The replay and any history that came late, so that lateness is not reported as a loss as well."""
        return self.between(self.at, self._next_turn_end) if self.late else self.replay

    @cached_property
    def shown_calls(self) -> dict[Label, ShownCall]:
        live_ids = {call.call_id: label for turn in self.earlier for label, call in turn.live_calls.items()}
        expected = [label for turn in self.earlier for label in dict.fromkeys(turn.calls)]
        said = sorted((min(seen.begins).at, label.turn) for label, seen in self.shown.markers.items() if seen.begins)

        def turn_around(call: ShownCall) -> int:
            before = bisect_left(said, (call.at, 0))
            return said[max(before - 1, 0)][1] if said else 0

        return identify_calls(list(self.shown.calls.values()), expected, live_ids, turn_around)

    @property
    def _next_turn_end(self) -> int:
        return self.turns[0].until if self.turns else self.until


def since_last_clear(turns: list[PlayedTurn]) -> list[PlayedTurn]:
    return turns[max((index + 1 for index, turn in enumerate(turns) if turn.clears), default=0) :]


def identify_calls(
    shown: list[ShownCall], expected: list[Label], ids: dict[str, Label], turn_of: Callable[[ShownCall], int]
) -> dict[Label, ShownCall]:
    """Match shown calls to their labels: by marker, else by id, else by their place between the messages."""
    known = {call.marked: call for call in reversed(shown) if call.marked}
    nameless: dict[int, list[ShownCall]] = defaultdict(list)
    for call in shown:
        if call.marked is None:
            label = ids.get(call.call_id)
            if label is None or known.setdefault(label, call) is not call:
                nameless[turn_of(call)].append(call)
    unmatched: dict[int, list[Label]] = defaultdict(list)
    for label in expected:
        if label not in known:
            unmatched[label.turn].append(label)
    for turn, labels in unmatched.items():
        calls = nameless[turn]
        for label, call in zip(labels, calls, strict=False):
            call.by_place_alone = len(labels) != len(calls)
            known[label] = call
    return known
