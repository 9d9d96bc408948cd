"""Finds the writes that the confinement refused, so that the program is not blamed for what follows from them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from acp_recovery.history import events as ev
from acp_recovery.isolation.launcher import Launcher
from acp_recovery.text import excerpt

_READ_ONLY = re.compile(r"read-?only ?file ?system|\bEROFS\b", re.IGNORECASE)
_DENIED = re.compile(r"(?:permission|access) ?(?:is )?denied|not permitted|\bEACCES\b|\bEPERM\b", re.IGNORECASE)
_PATH = re.compile(r"""(?<=['"`])/[^'"`\0\\]+|(?<![\w/:.])/[^\s'"`,:;()\0\\]+""")
# Python tries to keep what it compiles there, and Java its counters. Both go on without.
_BYTECODE, _JAVA_COUNTERS = "__pycache__", "/hsperfdata_"
_MOST_PATHS, _MOST_LINES, _LONGEST_LINE = 20, 50, 2000


class _Complaint(NamedTuple):
    """Something that the program said at an event. It is `fatal` if it explains an error or the program's death."""

    at: int
    text: str
    fatal: bool


def with_refusals(events: list[ev.Event], launcher: Launcher, *, preflight: bool) -> list[ev.Event]:
    """The events, and what was refused meanwhile. A scenario ends before a request that failed for a refusal."""
    seen = [str(path) for path in launcher.take_refused()]
    paths = dict.fromkeys(seen)
    fatal: _Complaint | None = None
    for complaint in _complaints(events) if launcher.isolation.writes else ():
        for line, path in _refusals_in(complaint.text, launcher):
            paths[path] = None
            fatal = fatal or (complaint._replace(text=line) if complaint.fatal else None)
    files = [path for path in paths if _BYTECODE not in path and _JAVA_COUNTERS not in path]
    if not (files or (paths and preflight)):
        return events
    refusal = ev.WriteRefused(
        t=events[-1].t if events else 0.0,
        paths=[path.encode(errors="replace").decode() for path in files[:_MOST_PATHS]],
        compiled=sum(_BYTECODE in path for path in seen),
        said=excerpt(fatal.text, 300) if fatal and files else "",
    )
    if preflight or not (fatal and files):
        return [*events, refusal]
    ending = ev.Abandoned(t=refusal.t, status="inconclusive", reason=refusal.describe())
    return [*ev.before_last_request(events[: fatal.at]), ending]


def _complaints(events: Sequence[ev.Event]) -> Iterator[_Complaint]:
    stderr: dict[int, list[tuple[int, str]]] = defaultdict(list)
    deaths: dict[int, tuple[int, int]] = {}
    newest = last_request = 0
    for at, event in enumerate(events):
        if isinstance(event, ev.Stderr):
            stderr[event.process].append((at, event.text))
        elif isinstance(event, ev.Started):
            newest, last_request = event.process, at
        elif isinstance(event, ev.Sent) and event.message.get("method") not in (None, "initialize"):
            last_request = at
        elif isinstance(event, ev.Received) and (error := event.message.get("error")) is not None:
            a_value_to_a_line = msgspec.json.format(msgspec.json.encode(error)).decode()
            yield _Complaint(at, a_value_to_a_line.replace("\\n", "\n"), fatal=True)
        elif (isinstance(event, ev.Disconnected) and event.unexpected) or (
            isinstance(event, ev.Abandoned) and event.culprit == "agent"
        ):
            deaths.setdefault(newest, (last_request, at))
    for process, (asked, died) in deaths.items():
        yield _Complaint(died, "".join(text for at, text in stderr[process] if at > asked), fatal=True)
    for chunks in stderr.values():
        yield _Complaint(0, "".join(text for _, text in chunks), fatal=False)


def _refusals_in(text: str, launcher: Launcher) -> Iterator[tuple[str, str]]:
    """Each line that tells of a refusal, with the path that it names. Only a read-only mount needs no path as proof."""
    by_mounts = launcher.isolation.writes == "mount namespace"
    pattern = _READ_ONLY if by_mounts else _DENIED
    lines = [line[:_LONGEST_LINE] for line in text.split("\n") if pattern.search(line)]
    for line in lines[-_MOST_LINES:]:
        # An earlier path is often the program's own.
        path = ["", *_PATH.findall(line)][-1]
        outside = bool(path) and launcher.writable.refuses(Path(os.path.realpath(path)))
        if outside or by_mounts:
            yield line, path if outside else ""
