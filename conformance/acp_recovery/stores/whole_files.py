"""Damage to whole files of a store, and to the header of a transcript."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from acp_recovery.faults import FileDamageKind
from acp_recovery.history.events import Change
from acp_recovery.history.stored import Shape
from acp_recovery.scenario.markers import PATTERN, Label
from acp_recovery.stores import files
from acp_recovery.stores.records import NotApplicable, around_difference, printable
from acp_recovery.stores.roles import Roles
from acp_recovery.stores.sqlite import SIDE_SUFFIXES, is_database
from acp_recovery.stores.store import Copy, Store
from acp_recovery.stores.text_file import TextFile

_ACTIONS: dict[FileDamageKind, str] = {
    "emptied": "emptied {}",
    "cut-short": "cut {} short",
    "stale": "put {} back as it was before the last turn",
    "gone": "removed {}",
}


def file_pattern(name: str) -> str:
    """The path without its ids and times, so that it names the same file in another run."""
    return re.sub(r"[\w-]*\d[\w-]*", "*", printable(name))


def damage_metadata(
    roles: Roles, kind: FileDamageKind, *, spared: Collection[str], only: Collection[str] | None = None
) -> list[Change]:
    """Damage each file of metadata that can suffer this, or `only` those with these patterns."""
    changes = []
    for name, held in roles.metadata(spared):
        path = roles.root / name
        shape: Shape = "sqlite" if is_database(path) else TextFile(files.read(path)).shape or "text"
        # A database's journal keeps a crash from emptying it or cutting it short.
        if (only is not None and file_pattern(name) not in only) or (
            shape == "sqlite" and kind in ("emptied", "cut-short")
        ):
            continue
        names = [name, *(name + suffix for suffix in SIDE_SUFFIXES if shape == "sqlite")]
        before = {each: files.read(roles.root / each) for each in names}
        after = {
            each: roles.written.earlier.get(each) if kind == "stale" else _left(before[each], kind) for each in names
        }
        is_fresh = all((after[each] or b"") == before[each] for each in names if not each.endswith("-shm"))
        if kind == "stale" and (after[name] is None or is_fresh):
            continue
        for each in names:
            _put(roles.root, each, after[each])
        changes.append(_change(name, shape, "the file", kind, held, before[name], after[name]))
    if not changes:
        raise NotApplicable(f'its turns wrote no file beside the transcript that can be "{kind}"')
    return changes


def damage_header(roles: Roles, kind: FileDamageKind) -> list[Change]:
    changes = []
    for store in (store for store in roles.transcript() if store.shape == "json-lines"):
        file = TextFile(files.read(store.path))
        if not PATTERN.search(file.pieces[0]):
            header = files.as_bytes(file.pieces[0].rstrip("\r\n"))
            left = _left(header, kind)
            files.write(store.root, store.path, file.edited({0: [] if left is None else [files.as_text(left)]}))
            changes.append(_change(store.name, store.shape, "line 1", kind, (), header, left))
    if not changes:
        raise NotApplicable("no file of the session's own starts with a line that holds no message")
    return changes


def damage_transcript(transcript: Iterable[Store], kind: FileDamageKind) -> list[Change]:
    changes = []
    for store in transcript:
        before = files.read(store.path)
        store.put_back(Copy(left := _left(before, kind)))
        changes.append(_change(store.name, store.shape, "the file", kind, store.labels, before, left))
    if not changes:
        raise NotApplicable("the session has no file of its own")
    return changes


def _left(content: bytes, kind: FileDamageKind) -> bytes | None:
    return None if kind == "gone" else content[: len(content) // 2] if kind == "cut-short" else b""


def _put(root: Path, name: str, content: bytes | None) -> None:
    if content is None:
        files.delete(root, root / name)
    else:
        files.write(root, root / name, content, create=True)


def _change(
    name: str, shape: Shape, what: str, kind: FileDamageKind, held: Iterable[Label], old: bytes, new: bytes | None
) -> Change:
    is_text = shape not in ("sqlite", "opaque")
    before, after = around_difference(TextFile(old).text, TextFile(new or b"").text) if is_text else ("", "")
    where = "the whole file" if what == "the file" else what
    return Change(printable(name), shape, where, _ACTIONS[kind].format(what), sorted(held), before, after)
