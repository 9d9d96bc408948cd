"""What is known of the store around one breach."""

from collections.abc import Collection, Sequence

from acp_recovery.faults import OVERWRITTEN
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.stored import StoredFile
from acp_recovery.rules.rule import Broken
from acp_recovery.scenario.markers import Label

# The owed messages ahead of a place in the store, and those behind it.
type Sides = tuple[set[Label], set[Label]]


class StoreEvidence:
    """`files` is the store as the recovery found it, if it was read at `read_at`, and `lost` what did not come back."""

    def __init__(self, view: AgentView, rule: str, breach: Broken, conditions: Sequence[str]) -> None:
        self.view, self.rule, self.breach, self.conditions = view, rule, breach, conditions
        self.reads = {at: event.files for at, event in enumerate(view.events) if isinstance(event, ev.StoreRead)}
        failed = (each for each in view.expectations if each.recovery.at <= breach.at <= each.recovery.last_at)
        self._expected = expected = breach.loss.expected if breach.loss else next(failed, None)
        self.owed = dict.fromkeys(message.label for message in (expected.messages if expected else ()))
        # A load that fails loses all.
        self.lost = dict.fromkeys(breach.loss.missing) if breach.loss else self.owed
        # A read counts only if it came after the last turn that could change the store.
        moment, turns = (expected.recovery.at, expected.recovery.earlier) if expected else (breach.at, view.turns)
        since = max((turn.at for turn in turns if turn.at < moment), default=0)
        self.read_at = max((at for at in self.reads if since < at < moment), default=0)
        self.next_read_at = min((at for at in self.reads if at > breach.at), default=0)
        self.files = self.reads.get(self.read_at, [])
        self.all_files = [file for files in self.reads.values() for file in files]
        self.is_unreadable = view.header.facts.opaque_store or view.header.facts.export is not None
        faults = [(at, event) for at, event in enumerate(view.events[: breach.at]) if isinstance(event, ev.Fault)]
        self.has_bad_row = any(change.shape == "sqlite" for _, fault in faults for change in fault.changes)
        self.tears = [(at, change) for at, fault in faults if fault.kind == "tear" for change in fault.changes]
        self.torn_in_place = [change.path for _, change in self.tears if OVERWRITTEN in change.action]

    def absent(self, read_at: int) -> dict[Label, None]:
        """The lost messages that no file held at this read. There are none if the suite may not have seen them."""
        # A history of prompts is plain text even where the store is not.
        has_answers = any(label.kind == "answer" for file in self.all_files for label in file.messages)
        files = self.reads.get(read_at)
        if files is None or self.is_unreadable or not (has_answers or self.view.header.facts.store_in_sandbox):
            return {}
        if not all(file.is_read for file in files):
            return {}
        held = {label for file in files for label in file.messages}
        return {label: None for label in self.lost if label not in held}

    @property
    def lost_on_full_disk(self) -> bool:
        """Whether the loss begins with a turn that met a full disk."""
        first = next(iter(self.lost), None)
        return any(first and turn.number == first.turn and "disk-full" in turn.faults for turn in self.view.turns)

    @property
    def packed_tears(self) -> list[tuple[int, ev.Change]]:
        """Each torn write of a file that is compressed or opaque, and so has no lines of its own."""
        compressed = {file.path for file in self.all_files if file.compressed}
        return [pair for pair in self.tears if pair[1].shape == "opaque" or pair[1].path in compressed]

    def sides_of_line(self, file: StoredFile, ahead: int) -> Sides:
        owed = set(self.breach.loss.owed if self.breach.loss else ())
        return owed.intersection(file.messages[:ahead]), owed.intersection(file.messages[ahead:])

    def sides_of_damage(self) -> Sides:
        """They are empty unless the damage was within one turn, which belongs to neither."""
        turns = {label.turn for label in self._expected.damaged if label.turn} if self._expected else set()
        if len(turns) != 1 or self.breach.loss is None:
            return set(), set()
        [turn], owed = turns, self.breach.loss.owed
        return {label for label in owed if label.turn < turn}, {label for label in owed if label.turn > turn}

    def lost_ahead(self, sides: Sides) -> bool:
        return self._only_lost(*sides)

    def lost_behind(self, sides: Sides) -> bool:
        return self._only_lost(sides[1], sides[0])

    def _only_lost(self, side: set[Label], other: Collection[Label]) -> bool:
        """Whether all of one side was lost, and some of the other was not."""
        return bool(side) and side <= self.lost.keys() and any(label not in self.lost for label in other)
