"""A baseline as a TOML file. An update edits it in place, so the user's reasons, comments and layout survive."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
lazy import tomlkit
lazy from tomlkit.items import AoT, Comment

from acp_recovery.errors import UsageError
from acp_recovery.report.baseline import Baseline, Inconclusive, Known
from acp_recovery.report.files import lock, write_atomically
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.text import nearest, quoted
from acp_recovery.tomlfile import key_error, read_toml

Judged = Literal["agent", "client"]

_BOM = "\ufeff"
_STRING = re.compile(r""" "(?:[^"\\\n]|\\.)*" | '[^'\n]*' """, re.VERBOSE)
_NEW_FILE = """\
# What acp-recovery accepts for now. --update-baseline adds and removes entries, and keeps your reasons and comments.
subject = "{subject}"

# Findings that do not fail the run. One that no longer occurs does.
known = []

# Scenarios that may be inconclusive.
inconclusive = []

# Scenarios that must go on running.
ran = []

# Names from your own files or from explore. A run of the catalogue leaves them alone.
custom = []
"""


def read_baseline(path: Path, subject: Judged, *, to_update: bool) -> Baseline:
    if to_update:
        _check_writable(path)
    if not os.path.exists(path):
        if to_update:
            return Baseline(subject=subject)
        raise UsageError(f"The baseline {path} does not exist. Add --update-baseline to write it.")
    baseline = read_toml(path, Baseline)
    if baseline.subject not in (None, subject):
        problem = f"this baseline is for the {baseline.subject}. Give the {subject} a file of its own."
        raise key_error(str(path), ["subject"], problem)
    for index, entry in enumerate(baseline.known):
        if entry.rule not in ALL_RULES:
            problem = f"unknown rule {quoted(entry.rule)}. {nearest(entry.rule, ALL_RULES)}"
            raise key_error(str(path), ["known", index, "rule"], problem)
    return baseline


def update_baseline(path: Path, subject: Judged, change: Callable[[Baseline], Baseline]) -> Baseline:
    """Apply a change to the file. It is read again under a lock, as the user or another shard may have edited it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock(path.parent):
        old = read_baseline(path, subject, to_update=True)
        new = change(old)
        before = path.read_bytes().decode() if path.exists() else ""
        text = before.removeprefix(_BOM).replace("\r\n", "\n")
        document = tomlkit.parse(text if text.strip() else _NEW_FILE.format(subject=subject))
        for key in ("known", "inconclusive", "ran", "custom"):
            if getattr(new, key) and key not in document:
                document[key] = tomlkit.array()
            if key in document:
                _edit(document[key], getattr(old, key), getattr(new, key))
        text = document.as_string().replace("\n", "\r\n" if "\r\n" in before else "\n")
        if (after := _BOM * before.startswith(_BOM) + text) != before:
            write_atomically(path, after.encode())
    return new


def _edit(array: Any, old: Sequence[Any], new: Sequence[Any]) -> None:
    """Removes and adds single items. In a sorted list each new one goes to its place, which keeps diffs small."""
    kept, had = set(new), set(old)
    for index in reversed(range(len(old))):
        if old[index] not in kept:
            if isinstance(array, AoT) and index + 1 < len(array):
                _hand_on_comments(array[index], array[index + 1])
            del array[index]
    added = sorted((item for item in new if item not in had), key=_sort_key)
    if isinstance(array, AoT):
        array.extend(map(_fields, added))
    elif added:
        commented = "#" in _STRING.sub("", array.as_string())
        if not commented:
            array.multiline(True)
        keys = [_sort_key(item) for item in old if item in kept]
        # A comment belongs to the line below it, and nothing may come between them.
        in_order = keys == sorted(keys) and not commented
        for number, item in enumerate(added):
            place = number + sum(key < _sort_key(item) for key in keys) if in_order else len(array)
            array.insert(place, _as_toml(item))


def _hand_on_comments(removed: Any, following: Any) -> None:
    """Keep the next [[table]]'s comments, which the parser gives to the table that is being removed."""
    comments = [item.as_string() for _, item in removed.value.body if isinstance(item, Comment)]
    following.trivia.indent = removed.trivia.indent + "".join(comments) + following.trivia.indent


def _fields(entry: Known | Inconclusive) -> dict[str, str]:
    fields = msgspec.structs.asdict(entry)
    return {key: fields[key] for key in ("scenario", "rule", "reason") if key in fields}


def _sort_key(item: Known | Inconclusive | str) -> tuple[str, ...]:
    return (item,) if isinstance(item, str) else tuple(_fields(item).values())


def _as_toml(item: Known | Inconclusive | str) -> Any:
    if isinstance(item, str):
        return item
    pairs = (f"{key} = {tomlkit.string(value).as_string()}" for key, value in _fields(item).items())
    return tomlkit.value(f"{{ {', '.join(pairs)} }}")


def _check_writable(path: Path) -> None:
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError(f"Cannot write the baseline {path}. It must be a regular file in a folder that is writable.")
