"""The replay of each recovery as a few lines to read or to keep as a snapshot.

Nothing in it changes from run to run: it has no ids, times, paths or chunk boundaries. The body that all usual texts
share is left out where it is intact.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import History
from acp_recovery.history.session_requests import Recovery
from acp_recovery.history.transcript import Transcript, unmarked
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.updates import Text, ToolUpdate, blocks_of
from acp_recovery.scenario.markers import PATTERN
from acp_recovery.scenario.texts import BODY
from acp_recovery.text import generalized

MAX_TEXT = 60
MAX_BLOCKS = 20

_CODE = re.compile(r"[a-z]+(?:_[a-z]+)+")


class _Line(NamedTuple):
    """One line of an outline. `turn` is 0 for a line with no marker, which belongs to the turn before it."""

    place: tuple[int, int]
    turn: int
    text: str


class _Block(NamedTuple):
    """The lines that each of the turns from `first` to `last` has."""

    first: int
    last: int
    lines: tuple[str, ...]


def outline(history: History) -> str:
    view = AgentView(history)
    sessions = list(dict.fromkeys(request.session for request in (*view.turns, *view.recoveries)))
    previous: dict[str, list[_Block]] = {}
    lines = []
    for recovery in view.recoveries:
        which = f" of session {sessions.index(recovery.session) + 1}" if len(sessions) > 1 else ""
        lines.append(f"{recovery.method}{which}: {_outcome(recovery)}")
        # How much comes before an interruption or an error is a matter of timing.
        if recovery.succeeded and not recovery.interrupted:
            blocks = _blocks(recovery, history.header.first_turn - 1)
            lines += _written(blocks, previous.get(recovery.session, []))
            lines += [f"  {note}" for note in _notes(recovery, history.header.facts.usual_notices)]
            previous[recovery.session] = blocks or previous.get(recovery.session, [])
    return "\n".join(lines or ["no recovery"])


def _outcome(recovery: Recovery) -> str:
    if recovery.error is not None:
        return f"error {recovery.error.code}"
    if recovery.succeeded and not recovery.interrupted:
        return "succeeded"
    return "interrupted" if recovery.interrupted else "no answer"


def _blocks(recovery: Recovery, skipped: int) -> list[_Block]:
    """The replay turn by turn, with a run of like turns as one block. Turns count from 1, less the `skipped`."""
    lines = sorted([*_messages(recovery), *_attachments(recovery.shown), *_calls(recovery)])
    for index in range(1, len(lines)):
        lines[index] = lines[index]._replace(turn=lines[index].turn or lines[index - 1].turn)
    blocks: list[_Block] = []
    for turn, group in groupby(lines, key=lambda line: max(line.turn - skipped, 0)):
        texts = tuple(line.text for line in group)
        if blocks and (blocks[-1].last, blocks[-1].lines) == (turn - 1, texts):
            blocks[-1] = blocks[-1]._replace(last=turn)
        else:
            blocks.append(_Block(turn, turn, texts))
    return blocks


def _messages(recovery: Recovery) -> Iterator[_Line]:
    shown = recovery.shown
    unfinished = (turn for turn in recovery.earlier if not turn.finished)
    # How much of such a message an agent got to store is a matter of timing.
    broken_off = {label for turn in unfinished for label, seen in turn.live.markers.items() if not seen.ends}
    for label, seen in shown.markers.items():
        text = _snapshot_text(shown.said(label)) + ("" if seen.begins and seen.ends else " (in part)")
        text = "(broke off while live)" if label in broken_off else text
        for position in seen.begins or seen.ends:
            yield _Line((position.at, position.offset), label.turn, f"{position.role}: {text}")
    for role, at, text in shown.runs():
        if rest := unmarked(text):
            yield _Line((at, len(shown.text[role])), 0, f"{role}, unmarked: {_snapshot_text(generalized(rest))}")


def _attachments(shown: Transcript) -> Iterator[_Line]:
    for at, update, raw in shown.updates:
        if isinstance(update, Text):
            for block in blocks_of(raw):
                if block.get("type") != "text":
                    kind = _snapshot_text(str(block.get("type")))
                    yield _Line((at, len(shown.text[update.role])), 0, f"{update.role}: [{kind}]")


def _calls(recovery: Recovery) -> Iterator[_Line]:
    turns = {id(call): label.turn for label, call in recovery.shown_calls.items()}
    for call in recovery.shown.calls.values():
        yield _Line((call.at, 0), turns.get(id(call), 0), f"tool call: {_snapshot_text(call.status or 'pending')}")


def _notes(recovery: Recovery, usual: frozenset[str]) -> list[str]:
    """The `_meta` that an undamaged replay lacks, with the codes in it."""
    notes = []
    for _, update, raw in recovery.replay.updates:
        meta = dig(raw, "_meta")
        for key, value in meta.items() if isinstance(meta, dict) else ():
            if f"meta {key}" not in usual:
                owner = " of a tool call" if isinstance(update, ToolUpdate) else ""
                notes.append(
                    " ".join([f"_meta.{_snapshot_text(key)}{owner}:", *dict.fromkeys(_codes(value))]).rstrip(":")
                )
    return list(dict.fromkeys(notes))


def _codes(value: Any) -> Iterator[str]:
    unread = [value]
    while unread:
        value = unread.pop()
        if isinstance(value, dict | list):
            unread += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and len(value) <= MAX_TEXT and _CODE.fullmatch(value):
            yield value


def _written(blocks: list[_Block], before: list[_Block]) -> Iterator[str]:
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(blocks, before, strict=False)))
    if same:
        yield f"  {_span(blocks[0].first, blocks[same - 1].last)} as before"
    rest = blocks[same:]
    for index, block in enumerate(rest):
        if index < MAX_BLOCKS // 2 or len(rest) - index <= MAX_BLOCKS // 2:
            yield f"  {_span(block.first, block.last)}"
            yield from (f"    {line}" for line in block.lines)
        elif index == MAX_BLOCKS // 2:
            yield f"  {_span(block.first, rest[-MAX_BLOCKS // 2 - 1].last)} not shown"


def _span(first: int, last: int) -> str:
    if first == last:
        return f"turn {first}" if first else "ahead of the turns"
    return f"turns {max(first, 1)}-{last}"


def _snapshot_text(text: str) -> str:
    """A text as an outline shows it. Users keep outlines as snapshots, so this form must not change."""
    text = PATTERN.sub("", text).replace(BODY, "").removeprefix(" ").removesuffix(" ")
    if len(text) > MAX_TEXT:
        first_line = text[:MAX_TEXT].partition("\n")[0]
        text = f"{first_line}... ({len(text)} characters)"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
