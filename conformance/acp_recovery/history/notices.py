"""Notices: whatever an agent shows beside the marked conversation. That is how it reports a loss or an error."""

import re
from collections.abc import Iterator
from typing import Any

from acp_recovery.history.session_requests import Recovery
from acp_recovery.history.transcript import Transcript, unmarked
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.updates import Other

# These come and go with timing, and say nothing of the conversation.
_ROUTINE = frozenset({"available_commands_update", "current_mode_update", "config_option_update", "usage_update"})
_SENTENCE_END = re.compile(r"[.!?]\s")
# Paths, ids and numbers differ from run to run.
_STEADY_WORD = re.compile(r"[^/\d]+")


def notices(transcript: Transcript, result: Any) -> set[str]:
    found = set(_meta_keys(result))
    for _, update, raw in transcript.updates:
        kind = update.kind if isinstance(update, Other) else None
        if kind not in _ROUTINE:
            found.update(_meta_keys(raw))
            # An agent may greet each load with one notice, and report a loss in another.
            title = _steady(str(dig(raw, "title"))) if kind == "notice" else ""
            found.update([] if kind in (None, "session_info_update") else [f"update {kind} {title}".rstrip()])
    texts = [(role, unmarked(text)) for role, _, text in transcript.runs()]
    for role, text in [*texts, *transcript.after_cuts()]:
        for sentence in _SENTENCE_END.split(text):
            if words := _steady(sentence):
                found.add(f"{role} text {words}")
    return found


def load_notices(recovery: Recovery) -> set[str]:
    """The notices of a recovery. Of what comes with the next turn, only updates of other kinds than text count."""
    said = notices(recovery.between(recovery.at, recovery.next_prompt_at), recovery.result)
    return said | {notice for notice in notices(recovery.afterwards, None) if notice.startswith("update ")}


def _steady(sentence: str) -> str:
    return re.sub(r"\W+", " ", " ".join(filter(_STEADY_WORD.fullmatch, sentence.split()))).strip()[:80]


def _meta_keys(value: Any) -> Iterator[str]:
    meta = dig(value, "_meta")
    for key, inner in meta.items() if isinstance(meta, dict) else ():
        yield f"meta {key}"
        yield from (f"meta {key}.{name}" for name in (inner if isinstance(inner, dict) else ()))
