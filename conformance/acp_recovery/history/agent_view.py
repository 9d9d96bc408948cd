"""An agent's history, read once into the form that rules use."""

from collections import defaultdict
from functools import cached_property

from acp_recovery.history import events as ev
from acp_recovery.history.agent_reader import AgentReader, ToolRun
from acp_recovery.history.context import Context
from acp_recovery.history.expected import Expected
from acp_recovery.history.listings import Listing
from acp_recovery.history.session_requests import NEVER, PlayedTurn, Recovery, SessionRequest
from acp_recovery.protocol.settings import Setting
from acp_recovery.scenario.markers import Label


class AgentView:
    """The turns, recoveries and tool runs of a history. A number that is no turn or connection is an event's index."""

    def __init__(self, history: ev.History) -> None:
        self.header, self.events = history.header, history.events
        self.turns: list[PlayedTurn] = []
        self.recoveries: list[Recovery] = []
        self.setting_changes: list[SessionRequest] = []
        self.first_settings: dict[str, list[Setting]] = {}  # by session
        self.listings: list[Listing] = []
        self.session_calls: list[SessionRequest] = []  # each close, delete and fork
        self.file_faults: list[tuple[int, ev.Fault]] = []
        self.refused_as_too_long: list[int] = []
        self.moved_at = NEVER  # when the project was moved
        self.responses: dict[int, list[int]] = defaultdict(list)  # by connection
        self.runs: dict[Label, list[ToolRun]] = defaultdict(list)
        self.times_asked: dict[Label, int] = defaultdict(int)
        self.damage: list[tuple[int, set[Label]]] = []  # each store fault, and what the changed records held
        self.truncated_away: set[Label] = set()  # what went with the end of a store, or with a whole transcript
        self.controls: dict[int, ev.Control] = {}  # by turn
        self.side_requests: dict[Label, tuple[int, ev.ModelAsked]] = {}  # by the label of their reply
        self.first_fault = NEVER
        self.store_seen = [event for event in self.events if isinstance(event, ev.StoreSeen)]
        self.previous_breaches = [event for event in self.events if isinstance(event, ev.PreviousBreach)]
        self.narrowed = [event for event in self.events if isinstance(event, ev.Narrowed)]
        self.exit_statuses: dict[int, int] = {}  # by process
        self.failed_connections: set[int] = set()
        self.invalid_messages: list[tuple[int, str]] = []
        self.session_turns: dict[str, list[PlayedTurn]] = defaultdict(list)  # with those that a fork inherited
        self.session_of_turn: dict[int, str] = {}
        reader = AgentReader(self)
        for at, event in enumerate(history.events):
            reader.read(at, event)

    @cached_property
    def expectations(self) -> list[Expected]:
        """What is expected of each recovery of a real session that was left to run to its end."""
        return [Expected(self, r) for r in self.recoveries if r.known and not (r.interrupted or r.superseded)]

    @cached_property
    def replays(self) -> list[Expected]:
        """The expectations of the recoveries that succeeded and have a replay to judge."""
        succeeded = (each for each in self.expectations if each.recovery.succeeded)
        return [each for each in succeeded if each.recovery.replays and not each.recovery.may_have_more]

    @cached_property
    def contexts(self) -> list[tuple[Expected, int, ev.ModelAsked]]:
        """The first request to the model after each recovery, with the index of its event."""
        firsts = ((expected, expected.recovery.next_turn) for expected in self.expectations)
        return [(expected, *turn.main_requests[0]) for expected, turn in firsts if turn and turn.main_requests]

    @cached_property
    def interrupted_turns(self) -> set[int]:
        return {turn.number for turn in self.turns if turn.faults and not turn.finished}

    @cached_property
    def retried_prompts(self) -> set[Label]:
        return {Label("user", turn.number) for turn in self.turns if turn.repeats}

    @cached_property
    def stray_updates(self) -> frozenset[ev.StrayUpdate]:
        """The ways in which the agent updates a call that it has not shown, in live turns with no fault before them."""
        known: set[str] = set()
        found = set(self.header.facts.stray_updates)
        for turn in (turn for turn in self.turns if turn.at < self.first_fault and not turn.faults):
            found.update(stray for _, stray in turn.live.stray_updates(known).values() if stray)
            known.update(turn.live.calls)
        return frozenset(found)

    @property
    def unchanged_share(self) -> float | None:
        """The least share of the last request before a recovery that the first request after it starts with."""
        pairs = [
            (each.last_request.context, each.requests[0])
            for each in self.expectations
            if each.last_request and each.requests
        ]
        shares = (round(before.unchanged_share(after.context), 3) for before, after in pairs)
        return min(shares, default=None) if self.has_whole_texts else None

    @property
    def has_whole_texts(self) -> bool:
        """Whether requests to the model can be compared beyond their markers."""
        return self.header.format > 1

    def sessions_damaged_before(self, at: int) -> set[str]:
        """The sessions whose own records were damaged. Metadata may be that of all sessions."""
        files = {fault_at: fault for fault_at, fault in self.file_faults if fault_at < at}
        held = (
            label for fault_at, labels in self.damage if fault_at < at and fault_at not in files for label in labels
        )
        sessions = {self.session_of_turn.get(label.turn, "") for label in held if label.kind != "aside"}
        return sessions | {fault.session for fault in files.values() if fault.of != "metadata"}

    def file_removed_before(self, at: int) -> bool:
        """Whether a file or a header was removed, which no crash does."""
        return any(fault.kind == "gone" for fault_at, fault in self.file_faults if fault_at < at)

    def tool_ran(self, turn: PlayedTurn) -> bool:
        return any(self.runs.get(call) for call in turn.calls)

    def summaries_in(self, context: Context, turn: PlayedTurn) -> list[Label]:
        """The side replies that are summaries in this request of the turn.

        Unlike most titles, a summary was made from the newest answer that the request has dropped.
        """
        replies = [label for label in context.copies if label in self.side_requests]
        earlier = (each for each in self.session_turns[turn.session] if each.at < turn.at and each.finished)
        answers = [Label("answer", each.number, each.last_reply or 0) for each in earlier] if replies else []
        dropped = next((label for label in reversed(answers) if label not in context.copies), None)
        return [reply for reply in replies if dropped and self.went_into(reply, [dropped])]

    def went_into(self, reply: Label, labels: list[Label]) -> list[Label]:
        """The messages that a side request held. That is all of them where its text was not recorded."""
        parts = self.side_requests[reply][1].parts
        held = Context(parts).copies
        return [label for label in labels if label in held or not parts]
