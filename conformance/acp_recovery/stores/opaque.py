"""Faults for a store that cannot be read as records, such as an encrypted one.

Nothing is known of its files but the turns in which they changed, and how they were written.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from acp_recovery.faults import OVERWRITTEN, TearKind
from acp_recovery.history.events import Change
from acp_recovery.scenario.markers import Label
from acp_recovery.stores import files
from acp_recovery.stores.records import CannotInject, NotApplicable, printable
from acp_recovery.stores.sqlite import SIDE_SUFFIXES
from acp_recovery.stores.store import Copy, Edits, Store
from acp_recovery.stores.tail import ACTIONS, ALL_SAFE, NO_NEWLINE, torn
from acp_recovery.stores.writes import Writes
from acp_recovery.stores.written import Written

# Less than any record with a message. Half of it is no whole number of a cipher's blocks.
_END_BYTES = 42


class OpaqueFile(Store):
    """A file that can only be replaced as a whole."""

    def __init__(self, root: Path, name: str) -> None:
        super().__init__(root, root / name, "opaque")
        self.side_files = [root / (name + suffix) for suffix in SIDE_SUFFIXES]

    @classmethod
    def find(cls, root: Path, marked: set[Path]) -> Iterator[Store]:
        return iter(())  # Its content does not give it away.

    def changed_copy(self, edits: Edits) -> Copy:
        raise CannotInject(f"{self.name} cannot be read as records")


def own_files(root: Path, written: Written, session: str, sessions: Mapping[int, str]) -> list[Store]:
    """The files that several turns of this session wrote, and no other's. One that is written once may be a key."""
    first_turn = min((turn for turn in sessions if sessions[turn] == session), default=0)
    own = {name: turns for name, turns in _present(root, written).items() if set(map(sessions.get, turns)) == {session}}
    if any(turns[0] > first_turn for turns in own.values()):
        raise CannotInject("the session's turns make new files, and the suite cannot read which of them hold messages")
    return [OpaqueFile(root, name) for name, turns in own.items() if len(turns) > 1]


def tear_opaque(root: Path, written: Written, writes: Writes, kind: TearKind, held: list[Label]) -> list[Change]:
    """As `tear`, for the files that the last turn wrote. `held` has the messages that may go with their ends."""
    present = _present(root, written)
    last_turn = max((turns[-1] for turns in present.values()), default=0)
    latest = {name: writes.ways.get(name) for name, turns in present.items() if turns[-1] == last_turn}
    appended = [name for name, way in latest.items() if way == "appended"]
    overwritten = [name for name, way in latest.items() if way == "overwritten"]
    # One crash spares a backup, and the records that were written before the newest.
    again = sorted((name for name in overwritten if len(present[name]) > 1), key=lambda n: (root / n).stat().st_size)
    new = sorted((name for name in overwritten if len(present[name]) == 1), key=lambda n: (root / n).stat().st_mtime_ns)
    changes = []
    for name in [*appended, *again[-1:], *new[-1:]]:
        content = files.read(root / name)
        start = _start_of_end(content, writes.added.get(name, 0)) if name in appended else 0
        left = torn(content[start:], kind)
        if left != content[start:] and (kind != "no-newline" or _is_text(content[-_END_BYTES:])):
            files.write(root, root / name, content[:start] + left)
            what = "the end of the last write" if name in appended else OVERWRITTEN
            where = f"bytes {start + 1} to {len(content)}"
            changes.append(Change(printable(name), "opaque", where, ACTIONS[kind].format(what), held, "", ""))
    if not changes and (appended or overwritten) and kind == "no-newline":
        raise NotApplicable(NO_NEWLINE)
    if not (appended or overwritten) and any(latest.values()):
        raise NotApplicable(ALL_SAFE)
    return changes


def _present(root: Path, written: Written) -> dict[str, list[int]]:
    return {name: turns for name, turns in sorted(written.turns.items()) if files.may_touch(root, root / name)}


def _start_of_end(content: bytes, added: int) -> int:
    """Where a stretch starts that lies within the last record: its last line, or else its last few bytes."""
    line = content.rstrip().rfind(b"\n") + 1
    is_line = content.endswith(b"\n") and _is_text(content[-_END_BYTES:])
    return max(len(content) - added, line if is_line else len(content) - _END_BYTES, 0)


def _is_text(content: bytes) -> bool:
    return all(byte >= 32 or byte in b"\t\r\n" for byte in content)
