"""Finds in a history the recovery that a result is about, and the requests that repeat it."""

from dataclasses import dataclass, replace

from acp_recovery.history import events as ev
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.requests import RESTORES
from acp_recovery.results import Finding, Result

_HANDSHAKE = ("initialize", "authenticate", "auth/login")


@dataclass(frozen=True)
class FailingRecovery:
    """The requests that one `process` got up to its `findings`.

    It is `repeatable` if a new process that finds the same files can be sent the same requests. Otherwise `requests`
    only recovers the session from what this process left.
    """

    process: int
    findings: list[Finding]
    requests: list[Json]
    repeatable: bool
    asked_for_files: bool


def failing_recovery(result: Result, events: list[ev.Event]) -> FailingRecovery:
    """The earliest one with an error that can be repeated, as it may explain the others. With no error, the last."""
    errors: dict[int, list[Finding]] = {}
    for error in sorted(result.errors, key=lambda finding: finding.event):
        errors.setdefault(_process_at(events, error.event), []).append(error)
    found = [_in_process(events, process, findings, findings[-1].event) for process, findings in errors.items()]
    found = found or [_in_process(events, _process_at(events, len(events)), [], len(events))]
    best = next((each for each in found if each.repeatable), found[0])
    if best.repeatable or any(each["method"] in RESTORES for each in best.requests):
        return best
    # It failed in a live turn. What that did to the session shows in the next process, up to its first turn.
    turns = (at for at, event in enumerate(events) if isinstance(event, ev.TurnBegan))
    end = next((at for at in turns if _process_at(events, at) > best.process), len(events))
    return replace(best, requests=_in_process(events, best.process + 1, [], end).requests or best.requests)


def _in_process(events: list[ev.Event], process: int, findings: list[Finding], end: int) -> FailingRecovery:
    connections = [each.connection for each in events if isinstance(each, ev.Connected) and each.process == process]
    sent = [
        (at, event)
        for at, event in enumerate(events)
        if isinstance(event, ev.Sent) and event.connection in connections and event.is_request
    ]
    if end < len(events) and isinstance(events[end], ev.TurnBegan | ev.Started | ev.Connected):
        end = next((at for at, _ in sent if at > end), end)
    asked = [event for at, event in sent if at <= end]
    requests = [event.message for event in asked if event.connection == asked[-1].connection]
    received = [each.message for each in events if isinstance(each, ev.Received) and each.connection in connections]
    repeatable = len(requests) == len(asked) and _are_repeatable(requests, received)
    if not repeatable:
        loads = [each for each in requests if each["method"] in RESTORES]
        requests = [each for each in requests if each["method"] in _HANDSHAKE] + loads[-1:]
    asked_for_files = any(str(each.get("method")).startswith("fs/") for each in received)
    return FailingRecovery(process, findings, requests, repeatable, asked_for_files)


def _process_at(events: list[ev.Event], at: int) -> int:
    """The process that an event is about. It is 0 for one that the suite did not start."""
    connection = getattr(events[at], "connection", None) if at < len(events) else None
    for event in reversed(events[: at + 1]):
        if isinstance(event, ev.Connected) and event.connection == connection:
            return event.process
        if isinstance(event, ev.Started) and connection is None:
            return event.process
    return 0


def _are_repeatable(requests: list[Json], received: list[Json]) -> bool:
    """A new session would get another id, and a turn ahead of a load would store something else."""
    making = [each["id"] for each in requests if each["method"] in ("session/new", "session/fork")]
    made = [dig(each, "result", "sessionId") for each in received if "result" in each and each.get("id") in making]
    if any(session in made for each in requests if (session := dig(each, "params", "sessionId"))):
        return False
    last_load = max((at for at, each in enumerate(requests) if each["method"] in RESTORES), default=0)
    return all(each["method"] != "session/prompt" for each in requests[:last_load])
