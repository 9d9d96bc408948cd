"""Says how a breach came about, and what to change, from what the suite saw in the store. It changes no verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from acp_recovery.faults import OVERWRITTEN
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.stored import BadLine, StoredFile
from acp_recovery.rules.conditions import KILL
from acp_recovery.rules.rule import Broken
from acp_recovery.scenario.markers import Label
from acp_recovery.text import listed, quoted, visible

_RENAME = "Write the new content to another file, flush it, and rename it over the old one. Or only ever append."
_EACH_LINE = (
    "Parse each line by itself, and catch its error there: report the loss, and go on with the next line. "
    "Do so wherever the file is read, also for session/list."
)
_REBUILD = "Catch the error in reading that file, and rebuild what it held from the transcript."
_FOR_A_LOAD = {
    "unreadable-record": "Decode each record by itself, and catch its error there: report the loss, and go on.",
    "textless-record": "Check the fields of each record before you use them. Leave out one that lacks its text, report "
    "the loss, and go on.",
    "unreadable-metadata": _REBUILD,
    "lost-metadata": "Find a session by its transcript, and rebuild the missing file from that.",
}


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
    evidence = _Evidence(view, breach, conditions)
    checks: list[Callable[[], Diagnosis | None]] = [evidence.torn_in_place]
    if breach.loss is not None:
        checks += [evidence.broken_chain, evidence.glued, evidence.written_over, evidence.stops_at_bad_line]
        checks += [evidence.not_stored, evidence.intact]
    elif rule in ("load-succeeds", "list-whole", "sessions-apart") and not breach.turns:
        checks += [evidence.written_over, evidence.unreadable_line, evidence.not_stored, evidence.by_fault]
    else:
        checks += [evidence.glued]
    return next(filter(None, (check() for check in checks)), Diagnosis())


class _Evidence:
    """The store around one breach. Each check gives a diagnosis only if the store shows it."""

    def __init__(self, view: AgentView, breach: Broken, conditions: Sequence[str]) -> None:
        self._view, self._breach, self._conditions = view, breach, conditions
        self._reads = [(at, event) for at, event in enumerate(view.events) if isinstance(event, ev.StoreRead)]
        own = (each for each in reversed(view.expectations) if each.recovery.at <= breach.at)
        self._expected = breach.loss.expected if breach.loss else next(own, None)
        self._owed = dict.fromkeys(message.label for message in (self._expected.messages if self._expected else ()))
        # A load that fails loses all.
        self._lost = dict.fromkeys(breach.loss.missing) if breach.loss else self._owed

    @cached_property
    def _read_at(self) -> int | None:
        """The event that has the store as the recovery found it, if no turn of its session can have changed that."""
        if self._expected is None:
            return None
        recovery = self._expected.recovery
        since = max((turn.at for turn in recovery.earlier), default=0)
        return max((at for at, _ in self._reads if since < at < recovery.at), default=None)

    @cached_property
    def _files(self) -> list[StoredFile]:
        return next((read.files for at, read in self._reads if at == self._read_at), [])

    @cached_property
    def _absent(self) -> dict[Label, None]:
        """The lost messages that no file held. There are none if the suite may have been unable to see them."""
        facts, held = self._view.header.facts, {label for file in self._files for label in file.messages}
        is_readable = facts.store_in_sandbox or any(label.kind == "answer" for label in held)
        if self._read_at is None or not is_readable or facts.opaque_store or facts.export or facts.store_problem:
            return {}
        return {label: None for label in self._lost if label not in held}

    def torn_in_place(self) -> Diagnosis | None:
        faults = (event for event in self._view.events[: self._breach.at] if isinstance(event, ev.Fault))
        for change in (change for fault in faults for change in fault.changes if OVERWRITTEN in change.action):
            return _in_place(f"The agent writes all of {change.path} under its own name, so a crash can leave half.")
        return None

    def broken_chain(self) -> Diagnosis | None:
        for file in self._files:
            bad = {line.ahead for line in file.bad_lines}
            for link in reversed(file.broken_links):
                before, behind = self._sides(file, link.ahead)
                # An agent that stops at a bad line loses all behind it too, whatever its records say.
                ends_here = self._all_lost(behind, but=before) and link.ahead not in bad
                if self._all_lost(before, but=behind) or ends_here:
                    return Diagnosis(
                        f"Line {link.number} of {file.path} names in {quoted(link.key)} a parent that no readable "
                        f"record has. All {'behind' if ends_here else 'ahead of'} that gap is intact, and was lost.",
                        "Where a parent is missing, go on with the record next to it in the file.",
                        "broken-chain",
                        "with a broken chain of parents",
                    )
        return None

    def glued(self) -> Diagnosis | None:
        for file in (file for _, read in self._reads for file in read.files):
            for line in file.bad_lines:
                turns = {label.turn for label in line.glued}
                if self._lost.keys() & line.glued if self._breach.loss else turns & set(self._breach.turns):
                    return Diagnosis(
                        _glued(file, line),
                        "Before you append, look at the file's last byte. If it is not a newline, write one first. "
                        "Do so after a start, and after any write that failed.",
                        "glued-line",
                        "with a record that was appended to a torn line",
                    )
        return None

    def written_over(self) -> Diagnosis | None:
        if not self._absent or (self._breach.loss is None and len(self._absent) < len(self._lost)):
            return None
        earlier = (file for at, read in reversed(self._reads) if at < (self._read_at or 0) for file in read.files)
        for file in earlier:
            if had := [label for label in file.messages if label in self._absent]:
                seen = f"{file.path} held {_named(had)} earlier, and the agent has written over it"
                if "full-disk" in self._conditions:
                    return _in_place(f"{seen} on a full disk.")
                advice = "Keep what a file holds when you write it again, also the parts that you could not read."
                return Diagnosis(f"{seen} or removed it.", advice, "written-over", "with a file that was written over")
        return None

    def stops_at_bad_line(self) -> Diagnosis | None:
        for file in (file for file in self._files if file.bad_lines):
            before, behind = self._sides(file, file.bad_lines[0].ahead)
            if self._all_lost(behind, but=before) or (self._all_lost(behind) and not before):
                seen = f"{_not_json(file)} All behind it is intact, and was lost."
                return Diagnosis(seen, _EACH_LINE, "stops-at-bad-line", "with a read that stops at a bad line")
        return None

    def unreadable_line(self) -> Diagnosis | None:
        for file in (file for file in self._files if file.bad_lines):
            seen = _glued(file, file.bad_lines[0]) if file.bad_lines[0].glued else _not_json(file)
            return Diagnosis(seen, _EACH_LINE, "unreadable-record")
        return None

    def not_stored(self) -> Diagnosis | None:
        if not self._absent or len(self._absent) < len(self._lost) or self._expected is None:
            return None
        names, turns = _named(self._absent), {label.turn for label in self._absent}
        if all("disk-full" in turn.faults for turn in self._expected.turns if turn.number in turns):
            return Diagnosis(
                f"The store lacks {names}: the disk was full, and the turn ended as if all were well.",
                "When a write fails, say so in that turn. Or keep the entries, and write them with the next.",
                "failed-write",
                "with a write that failed in silence",
            )
        stored = {label.turn for file in self._files for label in file.messages if label in self._owed}
        is_newest = max(stored, default=0) <= min(turns) and next(reversed(self._owed), None) in self._absent
        if KILL in self._conditions and is_newest:
            return Diagnosis(
                f"When the agent was killed, the store did not yet hold {names}, although that turn had ended.",
                "Write a turn, and wait for that write, before you answer its prompt or report the idle state.",
                "late-write",
                "with a write that came late",
            )
        advice = "Store each message whole, however large, and finish writing before the turn ends."
        return Diagnosis(f"After the agent had stopped, the store did not hold {names}.", advice)

    def intact(self) -> Diagnosis | None:
        """It takes every store of the session, since one that has the messages may be a log."""
        kinds, others = {label.kind for label in self._lost}, self._owed.keys() - self._lost.keys()
        having = {file.path: file for file in self._files if not self._lost.keys().isdisjoint(file.messages)}
        lacking = (file for file in self._files if file.path not in having and file.shape != "file-per-record")
        is_doubtful = any(label in others and label.kind in kinds for file in lacking for label in file.messages)
        if is_doubtful or not {label for file in having.values() for label in file.messages}.issuperset(self._lost):
            return None
        seen = f"What was lost is whole in {listed(list(having))}."
        later = [read for at, read in self._reads if at > self._breach.at][:1]
        if any(all(self._lost.keys().isdisjoint(file.messages) for file in read.files) for read in later):
            seen += " The agent then wrote over it, so now it is gone for good."
        advice = "Mend the reading, not the writing: bring back each record that can be read, whatever is around it."
        return Diagnosis(seen, advice)

    def by_fault(self) -> Diagnosis:
        return Diagnosis(advice=next((_FOR_A_LOAD.get(name, "") for name in self._conditions), ""))

    def _sides(self, file: StoredFile, ahead: int) -> tuple[set[Label], set[Label]]:
        """The owed messages ahead of a line of the file, and those behind it."""
        owed = set(self._breach.loss.owed if self._breach.loss else ())
        return owed.intersection(file.messages[:ahead]), owed.intersection(file.messages[ahead:])

    def _all_lost(self, side: set[Label], *, but: set[Label] | None = None) -> bool:
        """Whether all of one side was lost, and some of the other, if that is given, was not."""
        lost = self._lost.keys()
        return bool(side) and side <= lost and (but is None or bool(but - lost))


def _in_place(seen: str) -> Diagnosis:
    return Diagnosis(seen, _RENAME, "written-in-place", "with a file that is written over in place")


def _not_json(file: StoredFile) -> str:
    return f"Line {file.bad_lines[0].number} of {file.path} is not JSON."


def _glued(file: StoredFile, line: BadLine) -> str:
    return f"The agent glued its next record to the torn line {line.number} of {file.path}: …{visible(line.joint)}…"


def _named(labels: Iterable[Label]) -> str:
    return listed([f"the {label.describe()}" for label in labels])
