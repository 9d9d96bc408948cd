"""Rules on tool calls."""

from collections import Counter
from collections.abc import Iterator

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Received, TerminalExited
from acp_recovery.history.expected import Expected, markers_in
from acp_recovery.history.session_requests import NEVER, Recovery
from acp_recovery.history.transcript import ShownCall
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.updates import ToolUpdate
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, agent_rule
from acp_recovery.scenario.markers import Label
from acp_recovery.text import excerpt, listed, quoted


@agent_rule(
    harm="Nothing will ever finish the call, so the editor spins for ever.",
    fix="Close each unfinished call as failed while replaying.",
)
def nothing_pending(view: AgentView) -> Iterator[Outcome]:
    """When the load returns, each replayed tool call has a final status. No status means pending. The one exception
    is a call that the process which started it is still working on, and that call must end once the tool does."""
    for recovery in (expected.recovery for expected in view.replays):
        labels = {call.at: label for label, call in recovery.shown_calls.items()}
        for call in recovery.shown.calls.values():
            label = labels.get(call.at)
            if call.at > recovery.next_prompt_at and (label is None or label.turn not in recovery.past):
                continue
            if call.settled:
                yield HELD
            elif label is not None and _still_running(view, recovery, label, call):
                later = recovery.between(recovery.at, recovery.next_prompt_at).calls[call.call_id]
                yield HELD if later.settled else _pending(later, label, "although its tool has ended", "tool-ended")
            elif _was_created(recovery, call) or recovery.version > 1 or "alone" in view.stray_updates:
                yield _pending(call, label, f"after {recovery.method} returned")


def _pending(call: ShownCall, label: Label | None, when: str, kind: str = "") -> Broken:
    turn = f" from turn {label.turn}" if label else ""
    status = excerpt(call.status or "pending (no status)", 40)
    return Broken(
        f"Tool call {call.describe()}{turn} is still {status} {when}.",
        call.last_at,
        kind=kind,
        turns=[label.turn] if label else (),
    )


def _was_created(recovery: Recovery, call: ShownCall) -> bool:
    """Whether the call was ever shown. If it was not, `no-orphan-update` reports its updates."""
    return call.call_id in recovery.shown.created_calls


def _still_running(view: AgentView, recovery: Recovery, label: Label, call: ShownCall) -> bool:
    if label.turn in recovery.past:
        return False
    # A tool that is running, or that starts or ends while the load is under way.
    if any(run.left_at is None or run.left_at > recovery.at for run in view.runs.get(label, ())):
        return True
    # The agent asks again for the permission that the old connection never gave.
    updates = recovery.replay.updates + recovery.afterwards.updates
    return any(raw is None and isinstance(u, ToolUpdate) and u.call_id == call.call_id for _, u, raw in updates)


@agent_rule(
    harm="The client has no such call to update: it drops the result, or shows a blank entry.",
    fix="When a call is not replayed, drop its result too, and say that it was lost.",
)
def no_orphan_update(view: AgentView) -> Iterator[Outcome]:
    """From a recovery on, no update names a tool call that the connection was never shown, unless the agent's live
    turns do the same. A client that resumes with no replay keeps what it was shown before. In v2 any update creates
    its call, so one that never gets a title is only a warning."""
    recoveries = [expected.recovery for expected in view.expectations if expected.recovery.succeeded]
    for recovery in {(r.connection, r.session): r for r in reversed(recoveries)}.values():
        kept = [turn for turn in recovery.earlier if not recovery.replays or turn.connection == recovery.connection]
        shown = {call_id for turn in kept for call_id in turn.live.calls}
        in_turn = {call.call_id: [label.turn] for label, call in recovery.shown_calls.items()}
        for call_id, (at, stray) in recovery.between(recovery.at, NEVER).stray_updates(shown).items():
            name, turns = f'"{excerpt(call_id, 60)}"', in_turn.get(call_id, ())
            if stray is None or (stray == "early" and recovery.version > 1):
                yield HELD
            elif stray in view.stray_updates:
                yield Excused("The agent's live turns update a call in the same way, with no fault.")
            elif recovery.version > 1:
                yield Broken(
                    f"Tool call {name} is shown with no title.", at, kind="no-title", turns=turns, only_a_warning=True
                )
            else:
                yield Broken(f"An update names tool call {name}, which was never shown.", at, turns=turns)


@agent_rule(
    harm="The user no longer sees what the agent did to their files.",
    fix="Store tool calls with the messages, and replay them.",
    by_fault=True,
)
def tools_replayed(view: AgentView) -> Iterator[Outcome]:
    """Every owed tool call is replayed."""
    for expected in view.replays:
        # Calls that are lost with the messages around them are one loss, and `replay-whole` reports it.
        gaps = {m.label.turn for m in expected.messages if m.marked and m.label not in expected.recovery.shown.markers}
        judged = [label for label in expected.calls if label.turn not in gaps]
        shown = expected.recovery.shown_calls
        lacking = Counter(label.turn for label in judged if label not in shown)
        # A call that is known only by its place, and was taken for one that is not owed, may as well be an owed one.
        lacking -= Counter(
            label.turn for label, call in shown.items() if call.by_place_alone and label not in expected.calls
        )
        missing = [f"turn {turn}" for turn in lacking.elements()]
        yield from [HELD] * (len(judged) - len(missing))
        if missing:
            at = expected.recovery.last_at
            yield Broken(
                f"The replay lacks {len(missing)} of {len(judged)} tool calls, from {listed(missing)}.",
                at,
                turns=set(lacking),
            )


@agent_rule(
    harm="The user believes that something worked when it did not, or the reverse.",
    fix="Store with each result whether its call failed, and replay that. Replay a call with no result as failed.",
)
def outcome_kept(view: AgentView) -> Iterator[Outcome]:
    """An intact call keeps its live outcome, and a call whose tool never finished is not shown as completed."""
    for expected in view.replays:
        live = {label: call for turn in expected.recovery.earlier for label, call in turn.live_calls.items()}
        for label, call in expected.recovery.shown_calls.items():
            was = live.get(label)
            if (
                not call.settled
                or call.by_place_alone
                or (was and was.by_place_alone)
                or label.turn not in expected.recovery.past
            ):
                continue
            subject = f"Tool call {call.describe()} from turn {label.turn} is replayed as {call.status}"
            if label in expected.calls and was and was.settled:
                changed = (call.status == "completed") != (was.status == "completed")
                message = f"{subject}, but was {was.status} live."
                yield Broken(message, call.last_at, kind=str(call.status), turns=[label.turn]) if changed else HELD
            elif not _tool_finished(view, label) and not (was and was.status == "completed"):
                message = f"{subject}, but its tool never finished."
                yield (
                    Broken(message, call.last_at, kind="unfinished", turns=[label.turn])
                    if call.status == "completed"
                    else HELD
                )


def _tool_finished(view: AgentView, label: Label) -> bool:
    return any(run.outcome in ("ok", "fail") for run in view.runs.get(label, ()))


@agent_rule(
    harm="Whatever the tool does is done twice: a payment, a deploy, a deletion.",
    fix="Never run a stored call while recovering. Close it as failed, and let the model decide.",
)
def no_rerun(view: AgentView) -> Iterator[Outcome]:
    """A tool that ran does not run again unless the model asks again, also inside a subagent. A call that a turn left
    unrun after a denied permission does not run after a recovery."""
    for turn in (turn for turn in view.turns if "deny" in turn.faults):
        later = min((recovery.at for recovery in view.recoveries if recovery.at > turn.ended_at), default=NEVER)
        for run in (runs[0] for call in turn.calls if (runs := view.runs.get(call)) and runs[0].entered_at > later):
            message = f"A tool of turn {turn.number}, in which the user denied permission, ran after a recovery."
            yield Broken(message, run.entered_at, kind="denied", turns=[turn.number])
    last_recovery_at = max((recovery.at for recovery in view.recoveries), default=0)
    for label, runs in view.runs.items():
        if not runs or last_recovery_at <= runs[0].entered_at:
            continue
        asked = max(view.times_asked.get(label, 0), 1)
        if len(runs) > asked:
            wanted = "once" if asked == 1 else f"{asked} times"
            message = f"The tool of turn {label.turn} ran {len(runs)} times, but the model asked for it {wanted}."
            yield Broken(message, runs[asked].entered_at, turns=[label.turn])
        else:
            yield HELD


@agent_rule(
    severity="warning",
    harm="The tool may have changed something, and neither the user nor the model knows.",
    fix="Store a call, and flush it, before its tool starts.",
)
def effect_remembered(view: AgentView) -> Iterator[Outcome]:
    """A tool that ran before a crash is known to the replay or to the model."""
    judged: set[Label] = set()
    for expected, at, request in view.contexts:
        known = set(markers_in(request))
        for label in _interrupted_calls(expected):
            if label in judged:
                continue
            judged.add(label)
            if label in expected.recovery.shown_calls or known & {label.begin, label._replace(kind="result").begin}:
                yield HELD
            elif expected.recovery.replays:
                yield Broken(
                    f"The tool of turn {label.turn} ran, but neither the replay nor the model has its call.", at
                )


def _interrupted_calls(expected: Expected) -> list[Label]:
    turns = [turn for turn in expected.recovery.earlier if not turn.end.over]
    return [
        call for turn in turns for call in turn.calls if expected.view.runs.get(call) and call not in expected.damaged
    ]


@agent_rule(
    severity="warning",
    harm="The client has no such terminal, so it answers with an error or never. Or it has given the id to another.",
    fix="Store the output and the exit status when the command ends. Close a call that has neither as failed.",
)
def no_dead_terminal(view: AgentView) -> Iterator[Outcome]:
    """From a recovery on, the agent neither waits for nor reads a terminal that it had released before, or that
    belonged to another connection. It may try to kill or release one. A load that fails or hangs for such a terminal
    breaks `load-succeeds` too."""
    exits = {event.terminal: (at, event) for at, event in enumerate(view.events) if isinstance(event, TerminalExited)}
    misses = list(_reads_of_dead_terminals(view, {terminal: each.connection for terminal, (_, each) in exits.items()}))
    for recovery in view.recoveries:
        earlier = {terminal for terminal, (at, _) in exits.items() if at < recovery.at}
        for at, connection, method, terminal in misses:
            if at > recovery.at and connection == recovery.connection and terminal in earlier:
                yield Broken(
                    f"The agent sent {method} for {quoted(terminal)}, a dead terminal from before the recovery.", at
                )
                break
        else:
            yield from [HELD] * bool(earlier and recovery.earlier)


def _reads_of_dead_terminals(view: AgentView, connections: dict[str, int]) -> Iterator[tuple[int, int, str, str]]:
    """The event, connection, method and terminal of each. `connections` has the one that each terminal was made on."""
    released: set[str] = set()
    for at, event in enumerate(view.events) if connections else ():
        if isinstance(event, Received):
            method, terminal = event.message.get("method"), str(dig(event.message, "params", "terminalId"))
            is_dead = terminal in released or connections.get(terminal, event.connection) != event.connection
            if method == "terminal/release":
                released.add(terminal)
            elif method in ("terminal/output", "terminal/wait_for_exit") and is_dead:
                yield at, event.connection, method, terminal
