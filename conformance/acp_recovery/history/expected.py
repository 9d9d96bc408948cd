"""What an agent owes at a recovery: its finished turns, less what was damaged and what it never showed."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from acp_recovery.history.events import ModelAsked
from acp_recovery.history.notices import notices
from acp_recovery.history.session_requests import PlayedTurn, Recovery
from acp_recovery.history.transcript import ShownCall
from acp_recovery.protocol.updates import Role
from acp_recovery.scenario.markers import PATTERN, Label, label_of

if TYPE_CHECKING:
    from acp_recovery.history.agent_view import AgentView


@dataclass(frozen=True)
class Message:
    """An owed message. It is not `whole` if the agent cut it while live, and not `marked` if its own model wrote it."""

    label: Label
    role: Role
    text: str
    whole: bool = True
    marked: bool = True


@dataclass
class Expected:
    view: "AgentView"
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
        sessions = {self.view.session_of_turn.get(label.turn) for label in self.damaged if label.kind != "aside"}
        return bool(sessions) and self.recovery.session not in sessions

    @cached_property
    def erased(self) -> bool:
        """Whether the store was cut back into its first turn, so that it looks like a session with no turn."""
        cut = {label.turn for label in self.damaged & self.view.truncated_away}
        return all(turn.number in cut for turn in self.turns)

    @cached_property
    def turns(self) -> list[PlayedTurn]:
        finished = [turn for turn in self.recovery.earlier if turn.finished and not self._warned_of_full_disk(turn)]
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
    def context(self) -> list[str]:
        """The markers that the model is owed: the last main request before the fault, and what followed it."""
        asked = [turn for turn in self.recovery.earlier if turn.loaded and turn.main_requests]
        if not asked:
            return []
        at, request = asked[-1].main_requests[-1]
        markers = markers_in(request)
        if asked[-1].last_reply is not None:
            answer = Label("answer", asked[-1].number, asked[-1].last_reply)
            markers += _ends_of([message for message in self.messages if message.label == answer])
        later = {turn.number for turn in self.turns if turn.at > at}
        markers += _ends_of([message for message in self.messages if message.label.turn in later])
        finished = {turn.number for turn in self.turns}
        labelled = ((marker, label_of(marker)) for marker in dict.fromkeys(markers))
        return [
            marker
            for marker, label in labelled
            if label.turn in finished and label.kind not in ("thought", "aside") and label not in self.damaged
        ]

    def _warned_of_full_disk(self, turn: PlayedTurn) -> bool:
        if "disk-full" not in turn.faults:
            return False
        others = [other for other in self.view.turns if "disk-full" not in other.faults]
        return bool(self._output(turn).difference(*map(self._output, others)))

    def _output(self, turn: PlayedTurn) -> set[str]:
        return notices(turn.live, turn.result) | turn.extensions


def markers_in(request: ModelAsked) -> list[str]:
    return [match[0] for _, text in request.parts for match in PATTERN.finditer(text)]


def _ends_of(messages: list[Message]) -> list[str]:
    return [end for message in messages for end in (message.label.begin, message.label.end)[: 1 + message.whole]]


def _messages(turn: PlayedTurn) -> list[Message]:
    prompt = Label("user", turn.number)
    messages = [Message(prompt, "user", turn.prompt.removeprefix(prompt.begin).removesuffix(prompt.end))]
    if not turn.scripted:
        return [*messages, Message(Label("answer", turn.number), "agent", turn.live.text["agent"], marked=False)]
    for reply in sorted(set(turn.replies)):
        label = Label("answer", turn.number, reply)
        seen = turn.live.markers.get(label)
        if seen is not None and seen.begins and "agent" in seen.roles:
            # Text that came twice, or whose end was cut, is no measure of what the replay should hold.
            exact = len(seen.begins) == 1 and len(seen.ends) == 1
            messages.append(Message(label, "agent", turn.live.said(label) if exact else "", bool(seen.ends)))
    return messages
