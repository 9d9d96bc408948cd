"""Rules on tool calls."""

from collections import Counter
from collections.abc import Iterator

from acp_recovery.history.agent_view import Story
from acp_recovery.history.episodes import Recovery
from acp_recovery.history.expected import Debt, markers_in
from acp_recovery.history.transcript import ShownCall
from acp_recovery.protocol.updates import ToolUpdate
from acp_recovery.rules.agent.case import Case, rule
from acp_recovery.rules.rule import HELD, Broken, Outcome, excerpt, listed
from acp_recovery.scenario.markers import Label


@rule(
    harm="Nothing will ever finish the call, so the editor spins for ever.",
    fix="Close each unfinished call as failed while replaying.",
)
def nothing_pending(case: Case) -> Iterator[Outcome]:
    """When the load returns, each replayed tool call has a final status. No status means pending. The one exception
    is a call that the process which started it is still working on, and that call must end once the tool does."""
    for recovery in (debt.recovery for debt in case.replays):
        labels = {call.at: label for label, call in recovery.shown_calls.items()}
        next_prompt = recovery.turns[0].at if recovery.turns else recovery.until
        for call in recovery.shown.calls.values():
            label = labels.get(call.at)
            if call.at > next_prompt and (label is None or label.turn not in recovery.past):
                continue
            if call.settled:
                yield HELD
            elif label is not None and _still_at_work(case.story, recovery, label, call):
                later = recovery.between(recovery.at, next_prompt).calls[call.call_id]
                yield HELD if later.settled else _pending(later, label, "although its tool has ended")
            elif _was_created(recovery, call):
                yield _pending(call, label, f"after {recovery.method} returned")


def _pending(call: ShownCall, label: Label | None, when: str) -> Broken:
    turn = f" from turn {label.turn}" if label else ""
    status = excerpt(call.status or "pending (no status)", 40)
    return Broken(f"Tool call {call.describe()}{turn} is still {status} {when}.", call.last_at)


def _was_created(recovery: Recovery, call: ShownCall) -> bool:
    """An update of a call that was never shown is `no-orphan-update`'s."""
    updates = (update for _, update, _ in recovery.shown.heard if isinstance(update, ToolUpdate))
    return any(update.creates for update in updates if update.call_id == call.call_id)


def _still_at_work(story: Story, recovery: Recovery, label: Label, call: ShownCall) -> bool:
    if label.turn in recovery.past:
        return False
    # A tool that is running, or that starts or ends while the load is under way.
    if any(run.left_at is None or run.left_at > recovery.at for run in story.runs.get(label, ())):
        return True
    # The agent asks again for the permission that the old connection never gave.
    heard = recovery.replay.heard + recovery.afterwards.heard
    return any(raw is None and isinstance(u, ToolUpdate) and u.call_id == call.call_id for _, u, raw in heard)


@rule(
    harm="The client has no such call to update: it drops the result, or shows a blank entry.",
    fix="When a call is not replayed, drop its result too.",
)
def no_orphan_update(case: Case) -> Iterator[Outcome]:
    """From a recovery on, no update names a tool call that the connection was never shown. In v2 the first update
    that sets anything creates the call, and must say what it is.
    A client that resumes with no replay keeps what it was shown before."""
    recoveries = [debt.recovery for debt in case.debts if debt.recovery.succeeded]
    for recovery in {(r.connection, r.session): r for r in reversed(recoveries)}.values():
        shown = set() if recovery.replays else {call_id for turn in recovery.earlier for call_id in turn.live.calls}
        firsts: dict[str, tuple[int, ToolUpdate]] = {}
        for at, update, _ in recovery.stream:
            if isinstance(update, ToolUpdate) and update.call_id not in shown:
                first = firsts.get(update.call_id)
                if first is None or (recovery.version > 1 and _only_resets(first[1])):
                    firsts[update.call_id] = at, update
        for at, update in firsts.values():
            if at > recovery.at:
                orphan = f'An update names tool call "{excerpt(update.call_id, 60)}", which was never shown.'
                yield HELD if update.creates else Broken(orphan, at)


def _only_resets(update: ToolUpdate) -> bool:
    """A v2 replay may clear what the client has of a call before it describes the call."""
    return all(value is None for name, value in update.fields.items() if name not in ("sessionUpdate", "toolCallId"))


@rule(
    harm="The user no longer sees what the agent did to their files.",
    fix="Store tool calls with the messages, and replay them.",
)
def tools_replayed(case: Case) -> Iterator[Outcome]:
    """Every owed tool call is replayed."""
    for debt in case.replays:
        # Calls that are lost with the messages around them are one loss, and `replay-whole` reports it.
        gaps = {m.label.turn for m in debt.messages if m.marked and m.label not in debt.recovery.shown.markers}
        judged = [label for label in debt.calls if label.turn not in gaps]
        shown = debt.recovery.shown_calls
        lacking = Counter(label.turn for label in judged if label not in shown)
        # A call that is known only by its place, and was taken for one that is not owed, may as well be an owed one.
        lacking -= Counter(
            label.turn for label, call in shown.items() if call.by_place_alone and label not in debt.calls
        )
        missing = [f"turn {turn}" for turn in lacking.elements()]
        yield from [HELD] * (len(judged) - len(missing))
        if missing:
            at = debt.recovery.answered_at or debt.recovery.at
            yield Broken(f"The replay lacks {len(missing)} of {len(judged)} tool calls, from {listed(missing)}.", at)


@rule(
    harm="The user believes that something worked when it did not, or the reverse.",
    fix="Store each call's outcome and replay it. A result with no error flag is a success; no result is a failure.",
)
def outcome_kept(case: Case) -> Iterator[Outcome]:
    """An intact call keeps its live outcome, and a call whose tool never finished is not shown as completed."""
    for debt in case.replays:
        live = {label: call for turn in debt.recovery.earlier for label, call in turn.live_calls.items()}
        for label, call in debt.recovery.shown_calls.items():
            was = live.get(label)
            if (
                not call.settled
                or call.by_place_alone
                or (was and was.by_place_alone)
                or label.turn not in debt.recovery.past
            ):
                continue
            subject = f"Tool call {call.describe()} from turn {label.turn} is replayed as {call.status}"
            if label in debt.calls and was and was.settled:
                changed = (call.status == "completed") != (was.status == "completed")
                yield Broken(f"{subject}, but was {was.status} live.", call.last_at) if changed else HELD
            elif not _tool_finished(case.story, label) and not (was and was.status == "completed"):
                untrue = call.status == "completed"
                yield Broken(f"{subject}, but its tool never finished.", call.last_at) if untrue else HELD


def _tool_finished(story: Story, label: Label) -> bool:
    return any(run.outcome in ("ok", "fail") for run in story.runs.get(label, ()))


@rule(
    harm="Whatever the tool does is done twice: a payment, a deploy, a deletion.",
    fix="Never run a stored call while recovering. Close it as failed, and let the model decide.",
)
def no_rerun(case: Case) -> Iterator[Outcome]:
    """A tool that ran does not run again unless the model asks again."""
    story = case.story
    for label, runs in story.runs.items():
        if not runs or not any(recovery.at > runs[0].entered_at for recovery in story.recoveries):
            continue
        asked = max(story.times_asked.get(label, 0), 1)
        if len(runs) > asked:
            wanted = "once" if asked == 1 else f"{asked} times"
            message = f"The tool of turn {label.turn} ran {len(runs)} times, but the model asked for it {wanted}."
            yield Broken(message, runs[asked].entered_at)
        else:
            yield HELD


@rule(
    severity="warning",
    harm="The tool may have changed something, and neither the user nor the model knows.",
    fix="Store a call, and flush it, before its tool starts.",
)
def effect_remembered(case: Case) -> Iterator[Outcome]:
    """A tool that ran before a crash is known to the replay or to the model."""
    judged: set[Label] = set()
    for debt, at, request in case.contexts:
        known = set(markers_in(request))
        for label in _interrupted_calls(debt):
            if label in judged:
                continue
            judged.add(label)
            if label in debt.recovery.shown_calls or known & {label.begin, label._replace(kind="result").begin}:
                yield HELD
            elif debt.recovery.replays:
                yield Broken(
                    f"The tool of turn {label.turn} ran, but neither the replay nor the model has its call.", at
                )


def _interrupted_calls(debt: Debt) -> list[Label]:
    turns = [turn for turn in debt.recovery.earlier if not turn.end.over]
    return [call for turn in turns for call in turn.calls if debt.story.runs.get(call) and call not in debt.damaged]
