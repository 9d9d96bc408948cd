"""Rules on a session as a whole: its neighbours, its retried prompts and its settings."""

from collections.abc import Iterator
from dataclasses import replace

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.comparing import both
from acp_recovery.history.expected import markers_in
from acp_recovery.history.session_requests import PlayedTurn, Recovery
from acp_recovery.protocol.settings import chosen_by, current_settings
from acp_recovery.rules.agent.context import context_outcomes
from acp_recovery.rules.agent.loading import load_outcomes
from acp_recovery.rules.agent.messages import replay_outcomes
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, agent_rule
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.text import excerpt

_MODEL = "the model"
_PLACES = {"replay": "the replay", "context": "the model's context"}


@agent_rule(
    harm="One conversation leaks into another, or takes another down with it.",
    fix="Key all that you store and cache by session, and read only the session that is asked for.",
    by_fault=True,
)
def sessions_apart(view: AgentView) -> Iterator[Outcome]:
    """Nothing of one session shows in another, but for what a fork inherited. Damage to one leaves another whole."""
    owners = view.session_of_turn
    if len({*owners.values(), *(each.recovery.session for each in view.expectations if each.turns)}) < 2:
        return

    def leak(recovery: Recovery, labels: list[Label], place: str, at: int) -> Outcome:
        session, inherited = recovery.session, {turn.number for turn in recovery.earlier}
        others = (label for label in labels if label.kind != "aside" and label.turn not in inherited)
        foreign = [label for label in others if owners.get(label.turn, session) != session]
        if not foreign:
            return HELD
        return Broken(f"The {foreign[0].describe()}, from another session, is in {_PLACES[place]}.", at, kind=place)

    despite_damage: list[Outcome] = []
    for expected in view.expectations:
        despite_damage += load_outcomes(expected) if expected.neighbour_damaged else ()
    for expected in view.replays:
        shown = expected.recovery.shown
        labels = [*shown.markers, *(call.marked for call in shown.calls.values() if call.marked)]
        yield leak(expected.recovery, labels, "replay", expected.recovery.last_at)
        despite_damage += replay_outcomes(expected) if expected.neighbour_damaged else ()
    for expected, at, request in view.contexts:
        # A system prompt may hold a memory that is meant to cross sessions.
        labels = [label for part in request.parts if part.kind != "system" for label in labels_in(part.text)]
        yield leak(expected.recovery, labels, "context", at)
        despite_damage += context_outcomes(expected) if expected.neighbour_damaged else ()
    for outcome in despite_damage:
        yield (
            replace(outcome, message=f"Only another session was damaged. {outcome.message}")
            if isinstance(outcome, Broken)
            else outcome
        )


@agent_rule(
    harm="A client that retries after a drop has the agent do the work twice.",
    fix="Store the key with the message, and answer a known key with the original messageId.",
    spec='v2 Prompt Lifecycle, "Retrying a prompt"',
)
def prompt_idempotent(view: AgentView) -> Iterator[Outcome]:
    """In v2, a prompt that is retried with its `idempotencyKey` after a drop, a restart or a lost 202 is inserted
    once, and answered with the first one's `messageId`."""
    yield from (outcome for turn in view.turns if turn.repeats for outcome in _retry_answered(view, turn, turn.repeats))
    for retry in (turn for turn in view.turns if turn.repeats and turn.end.accepted):
        label = Label("user", retry.number)
        twice = f"The {label.describe()} was retried with its key, and is now twice in"
        for recovery in (each.recovery for each in view.replays if each.recovery.at > retry.at):
            seen = recovery.shown.markers.get(label)
            positions = [position for position in seen.begins if position.role == "user"] if seen else []
            if positions:
                yield Broken(f"{twice} the replay.", positions[1].at, kind="replay") if len(positions) > 1 else HELD
        for _, at, request in view.contexts:
            if at > retry.at and (times := markers_in(request).count(label.begin)):
                yield Broken(f"{twice} the model's context.", at, kind="context") if times > 1 else HELD


def _retry_answered(view: AgentView, retry: PlayedTurn, first: PlayedTurn) -> Iterator[Outcome]:
    label = Label("user", retry.number)
    retried = f"The {label.describe()} was retried with its key, and"
    before = [each.recovery for each in view.replays if first.at < each.recovery.at < retry.at]
    # An agent may forget a key together with its message, but not while the turn runs.
    ids = [each for recovery in before for each in recovery.shown.prompt_ids(retry.number)]
    ids += [first.end.message_id] * (
        first.end.accepted and retry.at < first.ended_at and "http-lose-202" in first.faults
    )
    if retry.end.error is not None:
        yield Broken(f"{retried} {excerpt(retry.end.describe())}", retry.last_at, kind="error")
    elif (retry.timed_out or (first.timed_out and first.connection == retry.connection)) and not retry.end.accepted:
        yield Broken(f"{retried} was not answered in time.", retry.at, kind="timeout")
    elif retry.end.accepted and ids:
        # The fault may have taken the first response away.
        original, came = first.end.message_id or ids[0], retry.end.message_id
        message = f"{retried} got another messageId. {both(original, came)}"
        yield HELD if came == original else Broken(message, retry.last_at, kind="id")


@agent_rule(
    severity="warning",
    harm="The editor shows one mode or model while the agent uses another.",
    fix="Store the settings with the session, and return those in force with the response.",
)
def settings_kept(view: AgentView) -> Iterator[Outcome]:
    """The mode and the config options chosen before the fault are in force, or the response says otherwise. If
    it says that the model was reset, it was."""
    for expected in view.expectations:
        recovery, turn = expected.recovery, expected.recovery.next_turn
        choices = [
            c for c in view.setting_changes if c.session == recovery.session and c.at < recovery.at and c.response
        ]
        chosen = dict(chosen_by(choice.params) for choice in choices if choice.error is None)
        if not chosen or not recovery.succeeded or turn is None:
            continue
        said = current_settings(recovery.result)
        for _, _, raw in recovery.between(recovery.at, turn.until).updates:
            said |= current_settings(raw)
        before = _behaviour([each for each in recovery.earlier if each.at < choices[0].at])
        after = _behaviour([each for each in recovery.earlier if each.at > choices[-1].at])
        changed = {
            what: now
            for what, now in _behaviour([turn]).items()
            if what in before and after.get(what, before[what]) != before[what]
        }
        models = (each for each in view.first_settings.get(recovery.session, ()) if each.category == "model")
        says_first_model = any(
            said.get(each.name) == each.current != chosen.get(each.name, each.current) for each in models
        )
        if says_first_model and changed.get(_MODEL, "") == after.get(_MODEL):
            message = f"{recovery.method} says that the model was reset, but {after[_MODEL]} is still in use."
            yield Broken(message, recovery.last_at, kind="not-reset")
        elif any(said.get(name, value) != value for name, value in chosen.items()):
            yield Excused("The settings were reset, and the response says so.")
        elif what := next((what for what, now in changed.items() if now == before.get(what)), None):
            message = f"After {recovery.method}, {what} is {before[what]} again, as before the settings were chosen"
            yield Broken(f"{message}, and the response does not say so.", turn.at, kind=what.removeprefix("the "))
        elif said.keys() & chosen.keys():
            yield HELD


def _behaviour(turns: list[PlayedTurn]) -> dict[str, str]:
    """What can be seen of the settings in the last of these turns: the model, and whether a tool needs permission."""
    seen = {}
    for turn in (turn for turn in turns if turn.finished and turn.main_requests):
        seen[_MODEL] = f'"{excerpt(turn.main_requests[0][1].model, 60)}"'
        if turn.calls:
            seen["permission"] = "asked for" if turn.asked_permission else "not asked for"
    return seen
