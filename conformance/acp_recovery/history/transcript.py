"""What a client would show for a run of session updates, however the agent chose to chunk, merge or upsert them."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

import msgspec

from acp_recovery.history.comparing import words
from acp_recovery.history.events import StrayUpdate
from acp_recovery.history.terminals import embedded_in
from acp_recovery.protocol.jsonrpc import Json, objects
from acp_recovery.protocol.updates import FINAL_STATUSES, Role, Text, ToolUpdate, Update
from acp_recovery.scenario.markers import PATTERN, Label, Span, find_markers, find_spans, labels_in

OWN_ROLES: dict[str, Role] = {"user": "user", "answer": "agent", "thought": "thought"}

_MARKED_SPAN = re.compile(r"MK([a-z]+\d+n\d+)BEGIN.*?(?:MK\1END|\Z)", re.DOTALL)


class ReceivedUpdate(NamedTuple):
    """An update and the index of its event. The tool call in a permission request counts as one, with no `raw`."""

    at: int
    update: Update
    raw: Json | None


class Piece(msgspec.Struct):
    role: Role
    at: int
    chunks: list[str]


@dataclass
class ShownCall:
    """A tool call as a client shows it. `terminals` has the output of each terminal that it embeds in the end."""

    call_id: str
    at: int
    last_at: int
    title: str = ""
    status: str | None = None
    marked: Label | None = None
    by_place_alone: bool = False
    updates: list[Json] = field(default_factory=list)
    terminals: dict[str, str] = field(default_factory=dict)

    @cached_property
    def fields(self) -> Json:
        """Its fields as a client has them after the last update."""
        folded: Json = {}
        for update in self.updates:
            if update.get("sessionUpdate") == "tool_call_content_chunk":
                folded["content"] = [*objects(folded.get("content")), update.get("content")]
            else:
                folded |= {name: value for name, value in update.items() if value is not None}
        return folded

    @property
    def all_shown(self) -> list[object]:
        """All that came for it, also what a later update replaced."""
        return [self.updates, self.terminals]

    @property
    def settled(self) -> bool:
        return self.status in FINAL_STATUSES

    def describe(self) -> str:
        return f'"{PATTERN.sub("", self.title).strip()[:60] or self.call_id}"'


class MarkerPosition(msgspec.Struct, frozen=True, order=True):
    """Where a marker stands: in which event, and how far into all the text of its role. It sorts in shown order."""

    at: int
    offset: int
    role: Role


class MarkerPositions(msgspec.Struct):
    begins: list[MarkerPosition] = []
    ends: list[MarkerPosition] = []

    @property
    def first(self) -> MarkerPosition:
        return min(self.begins + self.ends)

    @property
    def roles(self) -> set[Role]:
        return {position.role for position in self.begins + self.ends}


class Transcript:
    def __init__(self, updates: Iterable[ReceivedUpdate], version: int, terminal_output: Callable[[str], str]) -> None:
        self.updates = list(updates)
        self.pieces: list[Piece] = []
        self.calls: dict[str, ShownCall] = {}
        messages: dict[tuple[Role, str], Piece] = {}
        for at, update, _ in self.updates:
            if isinstance(update, Text):
                piece = Piece(update.role, at, [])
                # In v1 an id means little: agents reuse one across messages.
                if update.message_id is not None and (version > 1 or update.replaces):
                    piece = messages.setdefault((update.role, update.message_id), piece)
                if piece.at == at:
                    self.pieces.append(piece)
                if update.replaces:
                    piece.chunks.clear()
                piece.chunks.append(update.text)
            elif isinstance(update, ToolUpdate):
                self._update_call(at, update)
        for call in self.calls.values():
            if call_terminals := embedded_in(call.fields):
                call.terminals = {terminal: terminal_output(terminal) for terminal in call_terminals}
                call.marked = call.marked or _call_named_in(call.terminals)

    def _update_call(self, at: int, update: ToolUpdate) -> None:
        key = update.call_id
        call = self.calls.get(key)
        marked = call.marked if call and call.marked and not update.creates else _call_named_in(update.fields)
        if call is not None and update.creates and call.settled and marked and call.marked not in (None, marked):
            # The agent has used one id for two calls. Keep the first under a key that no update will name.
            self.calls[f"{key}@{call.at}"], call = call, None
        if call is None:
            call = self.calls[key] = ShownCall(key, at, at)
        call.last_at = at
        call.updates.append(update.fields)
        call.title = update.title or call.title
        call.status = update.status or call.status
        call.marked = call.marked or marked

    @cached_property
    def text(self) -> dict[Role, str]:
        """All the text of each role, joined."""
        return {role: "".join(text for _, text in pieces) for role, pieces in self._by_role.items()}

    @cached_property
    def markers(self) -> dict[Label, MarkerPositions]:
        """The markers in messages, without those that a notice only quotes. Those in tool calls are in `calls`."""
        found: dict[Label, MarkerPositions] = defaultdict(MarkerPositions)
        for role, pieces in self._by_role.items():
            stops = list(accumulate(len(text) for _, text in pieces))
            for marker in find_markers(self.text[role]):
                seen = found[marker.label]
                position = MarkerPosition(pieces[bisect_right(stops, marker.offset)][0], marker.offset, role)
                (seen.ends if marker.ends else seen.begins).append(position)
        repeated = {label for label, seen in found.items() if max(len(seen.begins), len(seen.ends)) > 1}
        for label, role, span, start in self._quotes(repeated, len(found)) if repeated else ():
            quoted = {(role, start + offset) for offset in (span.begins, span.ends) if offset is not None}
            for positions in (found[label].begins, found[label].ends):
                positions[:] = [each for each in positions if (each.role, each.offset) not in quoted]
        return dict(found)

    def _quotes(self, repeated: set[Label], messages: int) -> list[tuple[Label, Role, Span, int]]:
        """The copies of these messages that other words lead up to, where the message itself is shown as well."""
        copies: dict[Label, list[tuple[Label, Role, Span, int]]] = defaultdict(list)
        starts: Counter[Role] = Counter()
        for role, _, text in self.runs():
            for span in find_spans(text):
                if span.label in repeated:
                    copies[span.label].append((span.label, role, span, starts[role]))
            starts[role] += len(text)
        quotes = []
        for label, found in copies.items():
            own = [copy for copy in found if copy[1] == OWN_ROLES.get(label.kind) and copy[2].whole]
            itself = min(own, key=lambda copy: bool(words(copy[2].lead)), default=None)
            quotes += [copy for copy in found if itself and copy is not itself and words(copy[2].lead)]
        # To quote much of the conversation in full is to show it twice.
        in_full = sum(span.whole for _, _, span, _ in quotes)
        return [copy for copy in quotes if not copy[2].whole or in_full <= max(messages // 4, 1)]

    def said(self, label: Label) -> str:
        """The text of a message, from its first marker to its last, or as far as it goes."""
        seen = self.markers.get(label)
        if seen is None or not seen.begins:
            return ""
        begin = min(seen.begins)
        end = next((end.offset for end in seen.ends if end.role == begin.role and end.offset > begin.offset), None)
        return self.text[begin.role][begin.offset + len(label.begin) : end]

    def prompt_ids(self, turn: int) -> list[str | None]:
        """The message id under which each copy of the turn's prompt is shown."""
        seen = self.markers.get(Label("user", turn), MarkerPositions())
        return [self._message_ids[position.at] for position in seen.begins if position.role == "user"]

    def runs(self) -> list[tuple[Role, int, str]]:
        """Each stretch of text that no other role interrupts, as (role, first event, text)."""
        grouped = ((role, list(pieces)) for role, pieces in groupby(self.pieces, key=lambda piece: piece.role))
        return [(role, pieces[0].at, "".join(c for piece in pieces for c in piece.chunks)) for role, pieces in grouped]

    def stray_updates(self, known: Container[str] = ()) -> dict[str, tuple[int, StrayUpdate | None]]:
        """For each tool call but the `known` ones: its first update, and how that is stray if it does not create it."""
        firsts: dict[str, tuple[int, StrayUpdate | None]] = {}
        for at, update, _ in self.updates:
            if isinstance(update, ToolUpdate) and update.call_id not in known:
                first, stray = firsts.setdefault(update.call_id, (at, None if update.creates else "alone"))
                firsts[update.call_id] = first, "early" if stray and update.creates else stray
        return firsts

    def after_cuts(self) -> Iterator[tuple[Role, str]]:
        """The pieces between a message that never ends and the next marker: more of that message, or a notice."""
        positions = sorted(
            (position, not seen.ends) for seen in self.markers.values() for position in seen.begins + seen.ends
        )
        is_cut = {position.at: cut for position, cut in positions}
        cut = False
        for piece in self.pieces:
            if piece.at in is_cut:
                cut = is_cut[piece.at]
            elif cut:
                yield piece.role, "".join(piece.chunks)

    @cached_property
    def message_ids(self) -> set[str | None]:
        return set(self._message_ids.values())

    @cached_property
    def created_calls(self) -> set[str]:
        return {update.call_id for _, update, _ in self.updates if isinstance(update, ToolUpdate) and update.creates}

    @cached_property
    def _message_ids(self) -> dict[int, str | None]:
        return {at: update.message_id for at, update, _ in self.updates if isinstance(update, Text)}

    @cached_property
    def _by_role(self) -> dict[Role, list[tuple[int, str]]]:
        by_role: dict[Role, list[tuple[int, str]]] = {"user": [], "agent": [], "thought": []}
        for piece in self.pieces:
            by_role[piece.role].append((piece.at, "".join(piece.chunks)))
        return by_role


def unmarked(text: str) -> str:
    """What is left of a text without its marked messages."""
    rest = _MARKED_SPAN.sub(" ", text)
    tails = list(PATTERN.finditer(rest))
    return " ".join((rest[tails[-1].end() :] if tails else rest).split())


def _call_named_in(fields: Json) -> Label | None:
    labels = labels_in(msgspec.json.encode(fields).decode())
    return next((label._replace(kind="call") for label in labels if label.kind in ("call", "result")), None)
