"""Says how a breach came about, and what to change. Each check gives a diagnosis only if the store shows it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from acp_recovery.history.stored import BadLine, StoredFile
from acp_recovery.rules.explaining import advice
from acp_recovery.rules.explaining.conditions import KILL
from acp_recovery.rules.explaining.store_evidence import StoreEvidence
from acp_recovery.scenario.markers import Label
from acp_recovery.text import listed, quoted, visible

# The defects that the store can show, each with its words in a report. Each is one cause after any fault.
DEFECTS = {
    "written-in-place": "with a file that is written over in place",
    "written-over": "with a file that was written over",
    "broken-chain": "with a broken chain of parents",
    "glued-line": "with a record that was appended to a torn line",
    "behind-torn-end": "with a write behind a torn end",
    "late-write": "with a write that came late",
    "failed-write": "with a write that failed in silence",
    "stops-at-bad-record": "with a read that stops at a bad record",
    "starts-behind-bad-record": "with a read that starts behind a bad record",
}
_ALL_AHEAD = "Every turn ahead of the damaged record was lost, and what is behind it came back."


@dataclass(frozen=True)
class Diagnosis:
    """What was `seen`, the `advice` that takes the place of the rule's own, and the `name` of a defect or condition."""

    seen: str = ""
    advice: str = ""
    name: str = ""


def diagnose(store: StoreEvidence) -> Diagnosis:
    checks: list[Callable[[StoreEvidence], Diagnosis | None]] = [_glued_line]
    if store.breach.loss is not None:
        checks = [_torn_in_place, _broken_chain, _behind_torn_end, _glued_line, _written_over, _not_stored]
        checks += [_stops_at_damage, _starts_behind_damage, _intact, _by_condition]
    elif store.breach.is_failure:
        checks = [_written_over, _unreadable_line, _torn_in_place, _not_stored, _empty_file, _by_condition]
    elif store.rule == "list-whole":
        checks = [_unlisted, _by_condition]
    elif store.rule == "session-continues":
        checks = [_glued_line, _by_condition]
    return next(filter(None, (check(store) for check in checks)), Diagnosis())


def _torn_in_place(store: StoreEvidence) -> Diagnosis | None:
    for path in store.torn_in_place:
        # The torn file may be a mere index, beside a transcript that has what was lost.
        others = {label for file in store.files if file.path != path for label in file.messages}
        if store.breach.is_failure or not others.issuperset(store.lost):
            seen = f"The agent writes all of {_name(path)} under its own name, so a crash can leave half."
            return Diagnosis(seen, advice.RENAME, "written-in-place")
    return None


def _unreadable_line(store: StoreEvidence) -> Diagnosis | None:
    # A log may have lines that are not JSON, so it takes a fault that can have made one.
    if store.packed_tears or {"unreadable-record", "unended-record", "full-disk"}.isdisjoint(store.conditions):
        return None
    for file in (file for file in store.files if file.bad_lines and file.path not in store.torn_in_place):
        seen, mend = _not_json(file), advice.EACH_LINE
        if file.bad_lines[0].glued:
            seen, mend = _glued(file, file.bad_lines[0]), f"{mend} Also: {advice.END_THE_LINE}"
        elif file.bad_lines[0].number == 1:
            mend = f"{mend} {advice.NO_HEADER}"
        # One fault can damage two files, and either may be the one that the agent cannot read.
        row = Diagnosis("A row of its database is damaged too.", advice.EACH_ROW) if store.has_bad_row else Diagnosis()
        other = _torn_in_place(store) or row
        both = f"{seen} {other.seen}".strip(), f"{mend} {other.advice}".strip()
        return Diagnosis(*both, "unreadable-record")
    return None


def _broken_chain(store: StoreEvidence) -> Diagnosis | None:
    for file in (file for file in store.files if file.parent_key):
        key, seen = quoted(file.parent_key), ""
        for link in file.broken_links:
            sides = store.sides_of_line(file, link.ahead)
            # An agent that stops at a bad line loses all behind it too, whatever its records say.
            if store.lost_ahead(sides) or (store.lost_behind(sides) and not file.bad_lines):
                seen = f"Line {link.number} of {_name(file.path)} names in {key} a parent that no readable record has. "
                seen += f"All {'ahead of' if store.lost_ahead(sides) else 'behind'} that is stored, and was lost."
        # A record that the agent cannot use is a gap too.
        if not seen and store.lost_ahead(store.sides_of_damage()):
            seen = f"Each record of {_name(file.path)} names its parent in {key}. {_ALL_AHEAD}"
        if seen:
            return Diagnosis(seen, advice.BRIDGE_THE_GAP, "broken-chain")
    return None


def _glued_line(store: StoreEvidence) -> Diagnosis | None:
    for file, line in ((each, line) for each in store.all_files for line in each.bad_lines):
        turns = {label.turn for label in line.glued}
        if store.lost.keys() & line.glued if store.breach.loss else turns & set(store.breach.turns):
            return Diagnosis(_glued(file, line), advice.END_THE_LINE, "glued-line")
    return None


def _behind_torn_end(store: StoreEvidence) -> Diagnosis | None:
    for at, change in store.packed_tears:
        if {label.turn for label in store.lost} <= {turn.number for turn in store.view.turns if turn.at > at}:
            seen = f"All that was lost came after the torn write in {_name(change.path)}."
            return Diagnosis(seen, advice.CUT_THE_END, "behind-torn-end")
    return None


def _written_over(store: StoreEvidence) -> Diagnosis | None:
    read_at = store.read_at or store.next_read_at
    absent = store.absent(read_at)
    if store.torn_in_place or (store.breach.loss is None and len(absent) < len(store.lost)):
        return None
    for file in (file for at in reversed(store.reads) if at < read_at for file in store.reads[at]):
        if had := [label for label in file.messages if label in absent]:
            seen = f"{_name(file.path)} held {_named(had)} earlier, and the agent has written over it"
            if "full-disk" in store.conditions:
                return Diagnosis(f"{seen} on a full disk.", advice.RENAME, "written-in-place")
            if "interrupted-replay" in store.conditions:
                return Diagnosis(f"{seen}, in a load that was interrupted.", advice.RENAME, "written-in-place")
            return Diagnosis(f"{seen} or removed it.", advice.KEEP_THE_FILE, "written-over")
    return None


def _not_stored(store: StoreEvidence) -> Diagnosis | None:
    absent = store.absent(store.read_at)
    if not absent or len(absent) < len(store.lost):
        return None
    names, was_killed = _named(absent), KILL in store.conditions
    if store.lost_on_full_disk:
        seen = f"The store lacks {names}: the disk was full, and the turn ended as if all were well."
        return Diagnosis(seen, advice.REPORT_THE_WRITE, "failed-write")
    # A write was only late if nothing of a later turn got there, in any session.
    stored = {label.turn for file in store.files for label in file.messages if label.turn}
    turns = [turn.number for turn in store.view.turns]
    is_newest = stored.isdisjoint(turns[turns.index(next(iter(absent)).turn) + 1 :])
    if is_newest and "full-disk" in store.conditions and not was_killed:
        seen = f"The store lacks {names}: the agent has stored no message since its disk was full."
        return Diagnosis(seen, advice.REPORT_THE_WRITE, "failed-write")
    if (stored or was_killed) and is_newest and next(reversed(store.owed), None) in absent:
        how = "was killed" if was_killed else "ended"
        seen = f"When the agent {how}, the store did not yet hold {names}, although that turn had ended."
        return Diagnosis(seen, advice.WRITE_FIRST, "late-write")
    return Diagnosis(f"After the agent had stopped, the store did not hold {names}.", advice.STORE_IT)


def _stops_at_damage(store: StoreEvidence) -> Diagnosis | None:
    for file in (file for file in store.files if file.bad_lines):
        if store.lost_behind(store.sides_of_line(file, file.bad_lines[0].ahead)):
            seen = f"{_not_json(file)} All behind it is stored, and was lost."
            return Diagnosis(seen, advice.EACH_LINE, "stops-at-bad-record")
    if store.lost_behind(store.sides_of_damage()):
        return Diagnosis("Every turn behind the damaged record was lost.", advice.GO_ON, "stops-at-bad-record")
    return None


def _starts_behind_damage(store: StoreEvidence) -> Diagnosis | None:
    is_shown = store.lost_ahead(store.sides_of_damage())
    return Diagnosis(_ALL_AHEAD, advice.BOTH_SIDES, "starts-behind-bad-record") if is_shown else None


def _intact(store: StoreEvidence) -> Diagnosis | None:
    """It takes every store of the session, since one that has the messages may be a log."""
    kinds, others = {label.kind for label in store.lost}, store.owed.keys() - store.lost.keys()
    having = {file.path: file for file in store.files if not store.lost.keys().isdisjoint(file.messages)}
    lacking = (file for file in store.files if file.path not in having and file.shape != "file-per-record")
    is_doubtful = any(label in others and label.kind in kinds for file in lacking for label in file.messages)
    if is_doubtful or not {label for file in having.values() for label in file.messages}.issuperset(store.lost):
        return None
    seen, mend = (
        f"What was lost is stored whole in {listed([*map(_name, having)])}.",
        _advice(store, advice.FOR_A_REPLAY),
    )
    if len(store.absent(store.next_read_at)) == len(store.lost):
        seen += " The agent then wrote over it, so now it is gone for good."
        return Diagnosis(seen, f"{mend} {advice.KEEP_THE_FILE}".strip())
    # The rule's own advice on the model's context is about reading already.
    return Diagnosis(seen, "" if store.rule == "context-whole" else mend or advice.REPLAY_IT)


def _unlisted(store: StoreEvidence) -> Diagnosis | None:
    if {"unreadable-record", "lost-record"}.isdisjoint(store.conditions):
        return None
    return Diagnosis(advice=advice.LIST_BY_ANY_RECORD, name="damaged-record")


def _empty_file(store: StoreEvidence) -> Diagnosis | None:
    """An empty file is no JSON either, so the parser that fails on a bad line fails on it."""
    emptied = [fault for at, fault in store.view.file_faults if at < store.breach.at and fault.kind == "emptied"]
    for change in (change for fault in emptied if fault.of == "transcript" for change in fault.changes):
        return Diagnosis(f"{_name(change.path)} was emptied.", advice.EACH_FILE, "unreadable-record")
    return None


def _by_condition(store: StoreEvidence) -> Diagnosis:
    """Advice from the fault alone, where the store shows no more."""
    is_failure = store.breach.is_failure
    if is_failure and store.packed_tears:
        return Diagnosis(advice=advice.KEEP_THE_START)
    if store.lost_on_full_disk and not is_failure:
        return Diagnosis(advice=advice.REPORT_THE_WRITE)
    mend = _advice(store, advice.FOR_A_FAILURE if is_failure else advice.AFTER_DAMAGE)
    if store.read_at and store.lost and KILL in store.conditions and not (store.files or store.is_unreadable):
        seen = "When the agent was killed, the suite could read no message in any file of its sandbox."
        return Diagnosis(seen, f"{advice.WRITE_FIRST} {mend}".strip())
    return Diagnosis(advice=mend)


def _advice(store: StoreEvidence, by_condition: Mapping[str, str]) -> str:
    return next((by_condition.get(name, "") for name in store.conditions), "")


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _not_json(file: StoredFile) -> str:
    return f"Line {file.bad_lines[0].number} of {_name(file.path)} is not JSON."


def _glued(file: StoredFile, line: BadLine) -> str:
    return (
        f"The agent glued its next record to the torn line {line.number} of {_name(file.path)}: …{visible(line.joint)}…"
    )


def _named(labels: Iterable[Label]) -> str:
    return listed([f"the {label.describe()}" for label in labels])
