"""What an agent owes at a recovery: its finished turns, less what was damaged and what it never showed."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from acp_recovery.history.comparing import shortened
from acp_recovery.history.context import Context, Difference
from acp_recovery.history.events import ModelAsked, Part
from acp_recovery.history.notices import notices
from acp_recovery.history.session_requests import NEVER, PlayedTurn, Recovery, since_last_clear
from acp_recovery.history.transcript import ShownCall
from acp_recovery.protocol.updates import Role
from acp_recovery.scenario.markers import PATTERN, Label

if TYPE_CHECKING:
    from acp_recovery.history.agent_view import AgentView


@dataclass(frozen=True)
class Message:
    """An owed message, with its `text` as it was shown, and the `original` as the scripted model sent it, shortened.

    It is not `whole` if the agent cut it while live, and not `marked` if its own model wrote it.
    """

    label: Label
    role: Role
    text: str
    whole: bool = True
    marked: bool = True
    original: str = ""


@dataclass
class Expected:
    view: AgentView
    recovery: Recovery

    @cached_property
    def damaged(self) -> set[Label]:
        """What damaged records held, and the other half of each tool pair."""
        held = {label for at, labels in self.view.damage if at < self.recovery.at for label in labels}
        halves = [label for label in held if label.kind in ("call", "result")]
        return held | {Label(kind, label.turn, label.part) for label in halves for kind in ("call", "result")}

    @cached_property
    def neighbour_damaged(self) -> bool:
        """Whether another session was damaged, and this one was not."""
        sessions = self.view.sessions_damaged_before(self.recovery.at)
        return bool(sessions) and sessions.isdisjoint(
            {self.recovery.session, *(t.session for t in self.recovery.earlier)}
        )

    @cached_property
    def erased(self) -> bool:
        """Whether the store was cut back into its first turn or lost whole, and so looks like one with no turn."""
        cut = {label.turn for label in self.damaged & self.view.truncated_away}
        return all(turn.number in cut for turn in self.turns)

    @cached_property
    def turns(self) -> list[PlayedTurn]:
        finished = [
            turn
            for turn in since_last_clear(self.recovery.earlier)
            if turn.finished and not self._warned_of_full_disk(turn)
        ]
        return list({turn.number: turn for turn in finished}.values())

    @cached_property
    def delivered(self) -> list[Message]:
        """The messages of finished turns in order, damaged or not."""
        return [message for turn in self.turns for message in _messages(turn)]

    @cached_property
    def messages(self) -> list[Message]:
        return [message for message in self.delivered if message.label not in self.damaged]

    @cached_property
    def calls(self) -> dict[Label, ShownCall]:
        """Each intact call of a finished turn, as it was shown live."""
        live = (pair for turn in self.turns for pair in sorted(turn.live_calls.items()))
        return {label: call for label, call in live if label not in self.damaged}

    @cached_property
    def originals(self) -> dict[Label, str]:
        return {label: text for turn in self.turns for label, text in turn.originals.items()}

    @cached_property
    def last_request(self) -> Request | None:
        """The session's last main request before the fault."""
        asked = [turn for turn in self.recovery.earlier if turn.loaded and turn.main_requests]
        return Request(self, asked[-1], *asked[-1].main_requests[-1]) if asked else None

    @cached_property
    def context(self) -> Context:
        """What the model would get with no fault: the last request, and the messages that followed it."""
        if (last := self.last_request) is None:
            return Context([])
        turn, later = last.turn, {each.number for each in self.turns if each.at > last.at}
        answer = None if turn.last_reply is None else Label("answer", turn.number, turn.last_reply)
        following = (each for each in self.messages if each.label == answer or each.label.turn in later)
        return Context([*last.asked.parts, *map(_part_of, following)])

    @cached_property
    def owed_to_model(self) -> list[Label]:
        finished = {turn.number for turn in self.turns}
        labels = (label for label in self.context.messages if label.kind not in ("thought", "aside"))
        return [label for label in labels if label.turn in finished and label not in self.damaged]

    @cached_property
    def requests(self) -> list[Request]:
        """The main requests of the first two turns after the recovery, since a context can also go wrong later.

        They end with one that the provider refuses as too long, after which the agent is to change the context.
        """
        turns = [turn for turn in self.recovery.turns if turn.number and not turn.repeats][:2]
        asked = ((turn, at, request) for turn in turns for at, request in turn.main_requests if request.parts)
        until = min((at for at in self.view.refused_as_too_long if at > self.recovery.at), default=NEVER)
        return [Request(self, turn, at, request) for turn, at, request in asked if at < until]

    @property
    def warned_turns(self) -> list[PlayedTurn]:
        """The finished turns that are not owed, because the agent said that it could not store them."""
        return [turn for turn in self.recovery.earlier if turn.finished and self._warned_of_full_disk(turn)]

    def _warned_of_full_disk(self, turn: PlayedTurn) -> bool:
        if "disk-full" not in turn.faults:
            return False
        others = [other for other in self.view.turns if "disk-full" not in other.faults]
        return bool(self._output(turn).difference(*map(self._output, others)))

    def _output(self, turn: PlayedTurn) -> set[str]:
        return notices(turn.live, turn.result) | turn.extensions


@dataclass
class Request:
    """A request to the model, before or after the recovery of which something is `expected`."""

    expected: Expected
    turn: PlayedTurn
    at: int
    asked: ModelAsked

    @cached_property
    def context(self) -> Context:
        return Context(self.asked.parts)

    @cached_property
    def differences(self) -> list[Difference]:
        return self.expected.context.differences(self.context, self.expected.owed_to_model)

    @property
    def missing(self) -> list[Label]:
        return [each.label for each in self.differences if each.kind == "missing"]


def remembered_in(recovery: Recovery, turn: int) -> set[str]:
    """Where a turn with no tool came back: in the replay, in the model's context, both or neither."""
    labels = (Label("user", turn), Label("answer", turn))
    requests = [request for later in recovery.turns for _, request in later.main_requests]
    places = {
        "replay": any(label in recovery.shown.markers for label in labels),
        "context": any(label.begin in markers_in(request) for label in labels for request in requests),
    }
    return {place for place, remembered in places.items() if remembered}


def markers_in(request: ModelAsked) -> list[str]:
    return [match[0] for part in request.parts for match in PATTERN.finditer(part.text)]


def _part_of(message: Message) -> Part:
    label = message.label
    text = label.begin + shortened(message.original or message.text) + label.end * message.whole
    return Part("user" if message.role == "user" else "answer", text)


def _messages(turn: PlayedTurn) -> list[Message]:
    prompt = Label("user", turn.number)
    messages = [Message(prompt, "user", turn.prompt.removeprefix(prompt.begin).removesuffix(prompt.end))]
    if not turn.scripted:
        return [*messages, Message(Label("answer", turn.number), "agent", turn.live.text["agent"], marked=False)]
    if turn.has_gap:
        label = Label("answer", turn.number, turn.last_reply or 0)
        return [*messages, Message(label, "agent", "", not turn.large, original=turn.originals.get(label, ""))]
    for reply in sorted(set(turn.replies)):
        label = Label("answer", turn.number, reply)
        seen = turn.live.markers.get(label)
        if seen is not None and seen.begins and "agent" in seen.roles:
            # Text that came twice, or whose end was cut, is no measure of what the replay should hold.
            exact = len(seen.begins) == 1 and len(seen.ends) == 1
            text, original = turn.live.said(label) if exact else "", turn.originals.get(label, "")
            messages.append(Message(label, "agent", text, bool(seen.ends), original=original))
    return messages
