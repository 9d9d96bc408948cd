"""What came before a breach, in terms that tell defects apart. Faults that leave the agent the same task are one."""

from collections.abc import Iterator

from acp_recovery.faults import transports_with
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.scenario.steps import MODEL_FAULTS

# Each with its words in a report. Where several came before a breach, the first of these names its cause.
CONDITIONS = {
    "lost-transcript": "after the loss of a transcript",
    "unreadable-metadata": "after an index or other metadata became unreadable",
    "lost-metadata": "after the loss of an index or other metadata",
    "stale-metadata": "with a stale index or other metadata",
    "unreadable-record": "after a record became unreadable",
    "textless-record": "after a record lost its text",
    "lost-record": "after the loss of a record",
    "lost-end": "after the store lost its last records",
    "doubled-record": "after a record was stored twice",
    "unended-record": "after the last record lost its newline",
    "damaged-record": "after damage to a record",
    "full-disk": "after a full disk",
    "refused-image": "after the provider refused an image",
    "bad-reply": "after an error or a bad reply of the model",
    "denied-permission": "after a denied permission",
    "cancelled-turn": "after a cancelled turn",
    "interrupted-turn": "after an interrupted turn",
    "interrupted-replay": "after an interrupted replay",
    "dropped-connection": "after a dropped connection",
    "kill": "after a kill",
    "fork": "with a fork",
    "clear": "after a command that clears the context",
    "compaction": "after the context was compacted or refused as too long",
    "large-message": "with a large message",
    "attachment": "with an attachment",
    "other-cwd": "with another working directory",
    "second-owner": "while another connection has the session",
}
KILL, TEXTLESS = "kill", "textless-record"

_KILLS = ("kill", "terminate", "http-restart")
_OF_RECORDS: dict[str | None, str] = {
    **dict.fromkeys(("truncated", "garbled", "nuls", "half", "cut-short", "emptied"), "unreadable-record"),
    **dict.fromkeys(("body-missing", "body-null"), "textless-record"),
    **dict.fromkeys(("removed", "gone"), "lost-record"),
    "duplicated": "doubled-record",
    "no-newline": "unended-record",
}
_OF_METADATA = {"gone": "lost-metadata", "stale": "stale-metadata"}
_OF_FAULTS: dict[str, str] = {
    **dict.fromkeys(MODEL_FAULTS, "bad-reply"),
    **dict.fromkeys(("cancel", "close-session"), "cancelled-turn"),
    "context-too-long": "compaction",
    "image-refused": "refused-image",
    "deny": "denied-permission",
    "disk-full": "full-disk",
    "project-moved": "other-cwd",
}


def conditions_before(view: AgentView, at: int) -> list[str]:
    """The conditions of the event with this index, in the order of CONDITIONS."""
    found = {*_faults(view, at), *_conversation(view, at)}
    return [name for name in CONDITIONS if name in found]


def _faults(view: AgentView, at: int) -> Iterator[str]:
    last = ""
    for fault in (event for event in view.events[:at] if isinstance(event, ev.Fault)):
        if fault.changes:
            yield _of_store(fault)
        elif fault.kind in _OF_FAULTS:
            yield _OF_FAULTS[fault.kind]
        # An agent that outlives its input is terminated, which is still an ordinary stop.
        elif fault.kind in _KILLS and (last, fault.kind) != ("close", "terminate"):
            yield KILL
        elif _drops(fault.kind):
            # Over stdio the agent is killed if it does not end with its connection.
            yield from ["dropped-connection", *[KILL] * (view.header.transport == "stdio")]
        last = fault.kind


def _of_store(fault: ev.Fault) -> str:
    if fault.of == "metadata":
        return _OF_METADATA.get(fault.kind, "unreadable-metadata")
    if (fault.kind, fault.how) == ("cut", "removed"):
        return "lost-end"
    return "lost-transcript" if fault.of == "transcript" else _OF_RECORDS.get(fault.how or fault.kind, "damaged-record")


def _drops(kind: str) -> bool:
    return kind != "http-lose-202" and kind not in _KILLS and bool(transports_with(kind.partition(" ")[0]))


def _conversation(view: AgentView, at: int) -> Iterator[str]:
    for turn in (turn for turn in view.turns if turn.at < at):
        interrupted = any(kind in _KILLS or _drops(kind) for kind in turn.faults) and not turn.timed_out
        signs = {"interrupted-turn": interrupted, "large-message": turn.large, "attachment": bool(turn.attachments)}
        signs |= {"clear" if turn.clears else "compaction": not turn.number}
        yield from (name for name, holds in signs.items() if holds)
    for recovery in (each for each in view.recoveries if each.at <= at):
        signs = {"interrupted-replay": recovery.interrupted, "fork": recovery.is_fork}
        signs |= {"other-cwd": recovery.cwd_differs is not None, "second-owner": recovery.contested}
        yield from (name for name, holds in signs.items() if holds)
