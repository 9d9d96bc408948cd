"""Says how a breach came about, and what to change, from what the suite saw in the store. It changes no verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from acp_recovery.faults import OVERWRITTEN
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.stored import BadLine, StoredFile
from acp_recovery.rules import advice
from acp_recovery.rules.conditions import KILL
from acp_recovery.rules.rule import Broken
from acp_recovery.scenario.markers import Label
from acp_recovery.text import listed, quoted, visible

_ALL_AHEAD = "Every turn ahead of the damaged record was lost, and what is behind it came back."


@dataclass(frozen=True)
class Diagnosis:
    """What was `seen`, and the `advice` that takes the place of the rule's own.

    One with a `name` is a defect of its own, whatever fault brought it out. `words` are that name in a report.
    """

    seen: str = ""
    advice: str = ""
    name: str = ""
    words: str = ""


def diagnose(view: AgentView, rule: str, breach: Broken, conditions: Sequence[str]) -> Diagnosis:
    store = _Store(view, rule, breach, conditions)
    checks: list[Callable[[], Diagnosis | None]] = [store.glued_line]
    if breach.loss is not None:
        checks = [store.torn_in_place, store.broken_chain, store.behind_torn_end, store.glued_line]
        checks += [store.written_over, store.not_stored, store.stops_at_damage, store.starts_behind_damage]
        checks += [store.intact, store.by_condition]
    elif breach.is_failure:
        checks = [store.torn_in_place, store.written_over, store.unreadable_line, store.not_stored, store.by_condition]
    elif rule == "list-whole":
        checks = [store.by_condition]
    return next(filter(None, (check() for check in checks)), Diagnosis())


class _Store:
    """The store around one breach. Each check gives a diagnosis only if the store shows it."""

    def __init__(self, view: AgentView, rule: str, breach: Broken, conditions: Sequence[str]) -> None:
        self._view, self._rule, self._breach, self._conditions = view, rule, breach, conditions
        self._reads = {at: event.files for at, event in enumerate(view.events) if isinstance(event, ev.StoreRead)}
        failed = (each for each in view.expectations if each.recovery.at <= breach.at <= each.recovery.last_at)
        self._expected = expected = breach.loss.expected if breach.loss else next(failed, None)
        self._owed = dict.fromkeys(message.label for message in (expected.messages if expected else ()))
        # A load that fails loses all.
        self._lost = dict.fromkeys(breach.loss.missing) if breach.loss else self._owed
        # The store as the recovery found it is known only if it was read after the last turn that could change it.
        moment, turns = (expected.recovery.at, expected.recovery.earlier) if expected else (breach.at, view.turns)
        since = max((turn.at for turn in turns if turn.at < moment), default=0)
        self._read_at = max((at for at in self._reads if since < at < moment), default=0)
        self._files = self._reads.get(self._read_at, [])
        self._next_read_at = min((at for at in self._reads if at > breach.at), default=0)
        faults = ((at, event) for at, event in enumerate(view.events[: breach.at]) if isinstance(event, ev.Fault))
        self._is_unreadable = view.header.facts.opaque_store or view.header.facts.export is not None
        self._tears = [(at, change) for at, fault in faults if fault.kind == "tear" for change in fault.changes]

    def _absent(self, read_at: int) -> dict[Label, None]:
        """The lost messages that no file held at this event. There are none if the suite may not have seen them."""
        facts, files = self._view.header.facts, self._reads.get(read_at, [])
        seen = (label for files in self._reads.values() for file in files for label in file.messages)
        # A history of prompts is plain text even where the store is not.
        is_readable = facts.store_in_sandbox or any(label.kind == "answer" for label in seen)
        if (
            read_at not in self._reads
            or self._is_unreadable
            or not (is_readable and all(file.is_read for file in files))
        ):
            return {}
        held = {label for file in files for label in file.messages}
        return {label: None for label in self._lost if label not in held}

    def torn_in_place(self) -> Diagnosis | None:
        for change in (change for _, change in self._tears if OVERWRITTEN in change.action):
            return _in_place(f"The agent writes all of {change.path} under its own name, so a crash can leave half.")
        return None

    def broken_chain(self) -> Diagnosis | None:
        for file in (file for file in self._files if file.parent_key):
            key, gaps = quoted(file.parent_key), ((link, self._sides(file, link.ahead)) for link in file.broken_links)
            for link, (ahead, behind) in gaps:
                # An agent that stops at a bad line loses all behind it too, whatever its records say.
                ends_here = self._all_lost(behind, but=ahead) and not file.bad_lines
                if self._all_lost(ahead, but=behind) or ends_here:
                    gap = f"Line {link.number} of {file.path} names in {key} a parent that no readable record has."
                    return _chain(f"{gap} All {'behind' if ends_here else 'ahead of'} that is stored, and was lost.")
            # A record that the agent cannot use is a gap too.
            if self._starts_behind_damage():
                return _chain(f"Each record of {file.path} names its parent in {key}. {_ALL_AHEAD}")
        return None

    def starts_behind_damage(self) -> Diagnosis | None:
        words = "with a read that starts behind a bad record"
        mend = f"Go on past a bad record on both sides of it. {advice.BRIDGE_THE_GAP}"
        return Diagnosis(_ALL_AHEAD, mend, "starts-behind-bad-record", words) if self._starts_behind_damage() else None

    def glued_line(self) -> Diagnosis | None:
        for file in (file for files in self._reads.values() for file in files):
            for line in file.bad_lines:
                turns = {label.turn for label in line.glued}
                if self._lost.keys() & line.glued if self._breach.loss else turns & set(self._breach.turns):
                    words = "with a record that was appended to a torn line"
                    return Diagnosis(_glued(file, line), advice.END_THE_LINE, "glued-line", words)
        return None

    def behind_torn_end(self) -> Diagnosis | None:
        for at, change in self._packed_tears():
            if {label.turn for label in self._lost} <= {turn.number for turn in self._view.turns if turn.at > at}:
                seen = f"All that was lost came after the torn write in {change.path}."
                return Diagnosis(seen, advice.CUT_THE_END, "behind-torn-end", "with a write behind a torn end")
        return None

    def written_over(self) -> Diagnosis | None:
        read_at = self._read_at or self._next_read_at
        absent = self._absent(read_at)
        if self._breach.loss is None and len(absent) < len(self._lost):
            return None
        for file in (file for at in reversed(self._reads) if at < read_at for file in self._reads[at]):
            if had := [label for label in file.messages if label in absent]:
                seen = f"{file.path} held {_named(had)} earlier, and the agent has written over it"
                if "full-disk" in self._conditions:
                    return _in_place(f"{seen} on a full disk.")
                if "interrupted-replay" in self._conditions:
                    return _in_place(f"{seen}, in a load that was interrupted.")
                words = "with a file that was written over"
                return Diagnosis(f"{seen} or removed it.", advice.KEEP_THE_FILE, "written-over", words)
        return None

    def stops_at_damage(self) -> Diagnosis | None:
        named = "stops-at-bad-record", "with a read that stops at a bad record"
        for file in (file for file in self._files if file.bad_lines):
            ahead, behind = self._sides(file, file.bad_lines[0].ahead)
            if self._all_lost(behind, but=ahead):
                return Diagnosis(f"{_not_json(file)} All behind it is stored, and was lost.", advice.EACH_LINE, *named)
        ahead, behind = self._sides_of_damage()
        if self._all_lost(behind, but=ahead):
            return Diagnosis("Every turn behind the damaged record was lost.", advice.GO_ON, *named)
        return None

    def unreadable_line(self) -> Diagnosis | None:
        # A log may have lines that are not JSON, so it takes a fault that can have made one.
        if {"unreadable-record", "unended-record", "full-disk"}.isdisjoint(self._conditions):
            return None
        for file in (file for file in self._files if file.bad_lines and not any(self._packed_tears())):
            seen = _glued(file, file.bad_lines[0]) if file.bad_lines[0].glued else _not_json(file)
            return Diagnosis(seen, advice.EACH_LINE, "unreadable-record")
        return None

    def not_stored(self) -> Diagnosis | None:
        absent = self._absent(self._read_at)
        if not absent or len(absent) < len(self._lost):
            return None
        names = _named(absent)
        if self._lost_on_full_disk:
            seen = f"The store lacks {names}: the disk was full, and the turn ended as if all were well."
            return Diagnosis(seen, advice.REPORT_THE_WRITE, "failed-write", "with a write that failed in silence")
        stored = {label.turn for file in self._files for label in file.messages if label in self._owed}
        is_newest = max(stored, default=0) <= min(label.turn for label in absent)
        if KILL in self._conditions and is_newest and next(reversed(self._owed), None) in absent:
            seen = f"When the agent was killed, the store did not yet hold {names}, although that turn had ended."
            return Diagnosis(seen, advice.WRITE_FIRST, "late-write", "with a write that came late")
        return Diagnosis(f"After the agent had stopped, the store did not hold {names}.", advice.STORE_IT)

    def intact(self) -> Diagnosis | None:
        """It takes every store of the session, since one that has the messages may be a log."""
        kinds, others = {label.kind for label in self._lost}, self._owed.keys() - self._lost.keys()
        having = {file.path: file for file in self._files if not self._lost.keys().isdisjoint(file.messages)}
        lacking = (file for file in self._files if file.path not in having and file.shape != "file-per-record")
        is_doubtful = any(label in others and label.kind in kinds for file in lacking for label in file.messages)
        if is_doubtful or not {label for file in having.values() for label in file.messages}.issuperset(self._lost):
            return None
        seen = f"What was lost is stored whole in {listed(list(having))}."
        # The rule's own advice on the model's context is about reading already.
        mend = self._advice(advice.FOR_A_REPLAY) or advice.REPLAY_IT if self._rule != "context-whole" else ""
        if len(self._absent(self._next_read_at)) == len(self._lost):
            mend = f"{self._advice(advice.FOR_A_REPLAY)} {advice.KEEP_THE_FILE}".strip()
            return Diagnosis(f"{seen} The agent then wrote over it, so now it is gone for good.", mend)
        return Diagnosis(seen, mend)

    def by_condition(self) -> Diagnosis:
        """Advice from the fault alone, where the store shows no more."""
        is_failure, is_blank = self._breach.is_failure, self._read_at and not self._files
        if is_failure and any(self._packed_tears()):
            return Diagnosis(advice=advice.KEEP_THE_START)
        if self._lost_on_full_disk and not is_failure:
            return Diagnosis(advice=advice.REPORT_THE_WRITE)
        mend = self._advice(advice.FOR_A_FAILURE if is_failure else advice.AFTER_DAMAGE)
        if is_blank and self._lost and KILL in self._conditions and not self._is_unreadable:
            seen = "When the agent was killed, the suite could read no message in any file of its sandbox."
            return Diagnosis(seen, f"{advice.WRITE_FIRST} {mend}".strip())
        return Diagnosis(advice=mend)

    @property
    def _lost_on_full_disk(self) -> bool:
        on_full_disk = {turn.number for turn in self._view.turns if "disk-full" in turn.faults}
        return bool(self._lost) and {label.turn for label in self._lost} <= on_full_disk

    def _packed_tears(self) -> Iterator[tuple[int, ev.Change]]:
        """Each torn write of a file that is compressed or opaque, and so has no lines of its own."""
        compressed = {file.path for files in self._reads.values() for file in files if file.compressed}
        return (pair for pair in self._tears if pair[1].shape == "opaque" or pair[1].path in compressed)

    def _advice(self, by_condition: Mapping[str, str]) -> str:
        return next((by_condition.get(name, "") for name in self._conditions), "")

    def _sides(self, file: StoredFile, ahead: int) -> tuple[set[Label], set[Label]]:
        """The owed messages ahead of a line of the file, and those behind it."""
        owed = set(self._breach.loss.owed if self._breach.loss else ())
        return owed.intersection(file.messages[:ahead]), owed.intersection(file.messages[ahead:])

    def _sides_of_damage(self) -> tuple[set[Label], set[Label]]:
        """The owed messages of the turns ahead of the one whose record was damaged, and of those behind it."""
        turns = {label.turn for label in self._expected.damaged if label.turn} if self._expected else set()
        if len(turns) != 1 or self._breach.loss is None:
            return set(), set()
        [turn], owed = turns, self._breach.loss.owed
        return {label for label in owed if label.turn < turn}, {label for label in owed if label.turn > turn}

    def _starts_behind_damage(self) -> bool:
        ahead, behind = self._sides_of_damage()
        return self._all_lost(ahead, but=behind)

    def _all_lost(self, side: set[Label], *, but: set[Label]) -> bool:
        """Whether all of one side was lost, and some of the other was not."""
        return bool(side) and side <= self._lost.keys() and bool(but - self._lost.keys())


def _chain(seen: str) -> Diagnosis:
    return Diagnosis(seen, advice.BRIDGE_THE_GAP, "broken-chain", "with a broken chain of parents")


def _in_place(seen: str) -> Diagnosis:
    return Diagnosis(seen, advice.RENAME, "written-in-place", "with a file that is written over in place")


def _not_json(file: StoredFile) -> str:
    return f"Line {file.bad_lines[0].number} of {file.path} is not JSON."


def _glued(file: StoredFile, line: BadLine) -> str:
    return f"The agent glued its next record to the torn line {line.number} of {file.path}: …{visible(line.joint)}…"


def _named(labels: Iterable[Label]) -> str:
    return listed([f"the {label.describe()}" for label in labels])
