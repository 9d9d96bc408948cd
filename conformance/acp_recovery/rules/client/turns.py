"""The rules on what a turn sends, shows and comes to."""

from collections.abc import Iterator
from itertools import groupby

from acp_recovery.history.client_view import ClientView, PlayedClientTurn, Prompt
from acp_recovery.rules.hangs import unrepeated_hangs
from acp_recovery.rules.rule import HELD, Broken, Outcome, client_rule
from acp_recovery.scenario.markers import labels_in
from acp_recovery.text import excerpt

# Of one method, in one turn.
MOST_REQUESTS = 20
# How many turns in a row may fail when nothing is wrong any more.
CHANCES = 3


@client_rule(
    harm="The user gets old answers again, as if the agent had just given them.",
    fix="Treat the updates that come before the load's response as history, however many there are. Before the next "
    "prompt, handle all that has arrived, since some agents respond first and replay afterwards.",
)
def replay_not_live(view: ClientView) -> Iterator[Outcome]:
    """Replayed history is not shown as new output. An answer that the user had not yet seen may be. History that
    follows the load's response counts only if it was sent before the client's prompt,
    since v1 has no other sign of it."""
    for restore in view.restores:
        turn = next((turn for turn in view.turns if (turn.ended_at or 0) > restore.at), None)
        if turn is None or turn.ended_at is None:
            continue
        seen = labels_in("".join(text for at, text in view.outputs if at < min(turn.at, restore.at)))
        old = set(seen) & set(labels_in("".join(restore.replay)))
        shown = labels_in("".join(text for at, text in view.outputs if restore.at < at < turn.ended_at))
        if again := [label for label in shown if label in old]:
            message = f"The replayed {again[0].describe()} was shown as output of turn {turn.number}."
            if restore.late:
                message += " It came right behind the response to the restore, before the client had sent a prompt."
            yield Broken(message, restore.at, kind="late" if restore.late else "")
        elif old:
            yield HELD


@client_rule(
    harm="The agent may answer with an error, hang or exit.",
    fix="Read the agent's capabilities from each `initialize`, and take a missing one for a miss.",
    spec='v1 Session Setup, "Checking Support"',
)
def capability_respected(view: ClientView) -> Iterator[Outcome]:
    """No session/load or session/resume is sent unless the agent advertised it."""
    for restore in view.restores:
        can = restore.offered
        advertised = can.resume if restore.method == "session/resume" else can.load and can.version == 1
        yield HELD if advertised else Broken(f"{restore.method} went to an agent that did not offer it.", restore.at)
    if not view.restores and not (view.offered.load and view.offered.resume):
        yield from (HELD for prompt in view.prompts if prompt.earlier and not view.session_before(prompt))


@client_rule(
    harm="The user waits for ever, or the conversation cannot go on.",
    fix="Put a deadline on silence and a bound on retries, report what failed, and start afresh on the next turn.",
)
def turn_settles(view: ClientView) -> Iterator[Outcome]:
    """After any fault the turn ends in an answer or an error, in time, with a bounded number of retries, and a later
    turn works. The bound is 20 requests of one method, and one of three later turns must be answered. A hang that
    did not repeat is a warning."""
    yield from unrepeated_hangs(view.events)
    turns = [turn for turn in view.turns if turn.faulted or (view.faults and turn.at > view.faults[0])]
    for turn in turns:
        if broken := _unsettled(turn):
            yield broken
        elif turn.ended_at is not None:
            yield HELD
    for failing, group in groupby(turns, key=lambda turn: turn.error is not None and not turn.faulted):
        if failing and len(row := list(group)) >= CHANCES and row[-1] is turns[-1]:
            message = f"Turns {row[0].number} to {row[-1].number} all failed, although the fault was over."
            said, at = excerpt(row[-1].error), row[-1].ended_at or row[-1].at
            yield Broken(f"{message} The last error: {said}", at, kind="stuck")


@client_rule(
    harm="The agent may run the same commands twice.",
    fix="Report the turn as failed and let the user decide. In v2, retry with the same idempotencyKey and session.",
)
def no_blind_resend(view: ClientView) -> Iterator[Outcome]:
    """A prompt that may have run is not sent again unasked (v2: only with the same key). One that the agent refused
    did not run, and a message that is part of a later seed is history."""
    for turn in view.turns:
        first = next((each for each in turn.prompts if each.holds(turn.label) and each.end.error is None), None)
        if first is None:
            continue
        if again := [each for each in view.prompts if each.at > first.at and _resends(each, first)]:
            yield Broken(f"The message of turn {turn.number} may have run, and was sent again unasked.", again[0].at)
        elif not first.finished:
            yield HELD


def _unsettled(turn: PlayedClientTurn) -> Broken | None:
    subject, at = f"Turn {turn.number}", turn.ended_at or turn.at
    for method, times in turn.requests.most_common(1):
        if times > MOST_REQUESTS:
            message = f"{subject} sent {excerpt(method, 60)} more than {MOST_REQUESTS} times."
            return Broken(message, at, kind="retries", detail=method)
    if turn.timeout is not None:
        message = f"{subject} never ended: it was given up by the suite, with a timeout of {turn.timeout:g} s."
        return Broken(message, at, kind="timeout")
    if turn.crashed:
        return Broken(f"{subject} never ended: it took the client down with it.", at, kind="crash")
    if turn.ended_at is not None and turn.error is None and not turn.answered:
        return Broken(f"{subject} ended with no error, although the user got no finished answer.", at, kind="silent")
    return None


def _resends(prompt: Prompt, first: Prompt) -> bool:
    as_live = prompt.turn is first.turn or not (prompt.history or prompt.holds(prompt.turn.label))
    return as_live and prompt.holds(first.turn.label) and not prompt.retries(first)
