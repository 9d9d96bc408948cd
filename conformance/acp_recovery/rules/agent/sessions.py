"""Rules on a session as a whole: its neighbours, its retried prompts and its settings."""

from collections.abc import Iterator

from acp_recovery.history.episodes import Episode, Turn
from acp_recovery.history.expected import markers_in
from acp_recovery.protocol.settings import chosen_by, current_settings
from acp_recovery.rules.agent.case import Case, next_turn, rule
from acp_recovery.rules.agent.context import context_outcome
from acp_recovery.rules.agent.loading import load_outcome
from acp_recovery.rules.agent.messages import wholeness
from acp_recovery.rules.rule import HELD, Broken, Outcome, excerpt
from acp_recovery.scenario.markers import Label, labels_in


@rule(
    harm="One conversation leaks into another, or takes another down with it.",
    fix="Key all that you store and cache by session, and read only the session that is asked for.",
)
def sessions_apart(case: Case) -> Iterator[Outcome]:
    """Nothing of one session shows in another, and damage to one leaves another whole."""
    owners = case.story.session_of_turn
    if len(set(owners.values())) < 2:
        return

    def leak(session: str, labels: list[Label], place: str, at: int) -> Outcome:
        foreign = [label for label in labels if label.kind != "aside" and owners.get(label.turn, session) != session]
        return Broken(f"The {foreign[0].describe()}, from another session, is in {place}.", at) if foreign else HELD

    despite_damage: list[Outcome] = []
    for debt in case.debts:
        despite_damage += load_outcome(debt) if debt.neighbour_damaged else ()
    for debt in case.replays:
        shown = debt.recovery.shown
        labels = [*shown.markers, *(call.marked for call in shown.calls.values() if call.marked)]
        yield leak(debt.recovery.session, labels, "the replay", debt.recovery.answered_at or debt.recovery.at)
        despite_damage += wholeness(debt) if debt.neighbour_damaged else ()
    for debt, at, request in case.contexts:
        # A system prompt may hold a memory that is meant to cross sessions.
        labels = [label for kind, text in request.parts if kind != "system" for label in labels_in(text)]
        yield leak(debt.recovery.session, labels, "the model's context", at)
        despite_damage += context_outcome(debt, at, request) if debt.neighbour_damaged else ()
    for outcome in despite_damage:
        yield outcome and Broken(f"Only another session was damaged. {outcome.message}", outcome.at)


@rule(
    harm="A client that retries after a drop has the agent do the work twice.",
    fix="Store the key with the message, and answer a known key with the original messageId.",
    spec='v2 Prompt Lifecycle, "Retrying a prompt"',
)
def prompt_idempotent(case: Case) -> Iterator[Outcome]:
    """In v2, a prompt that is retried with its `idempotencyKey` after a drop or a restart is inserted once."""
    for retry in (turn for turn in case.story.turns if turn.repeats and turn.end.accepted):
        label = Label("user", retry.number)
        twice = f"The {label.describe()} was retried with its key, and is now twice in"
        for recovery in (d.recovery for d in case.replays if d.recovery.at > retry.at):
            seen = recovery.shown.markers.get(label)
            spots = [spot for spot in seen.begins if spot.role == "user"] if seen else []
            if spots:
                yield Broken(f"{twice} the replay.", spots[1].at) if len(spots) > 1 else HELD
        for _, at, request in case.contexts:
            if at > retry.at and (times := markers_in(request).count(label.begin)):
                yield Broken(f"{twice} the model's context.", at) if times > 1 else HELD


@rule(
    severity="warning",
    harm="The editor shows one mode or model while the agent uses another.",
    fix="Store the settings with the session, and return those in force with the response.",
)
def settings_kept(case: Case) -> Iterator[Outcome]:
    """The mode and the config options chosen before the fault are in force, or the response says otherwise."""
    for debt in case.debts:
        recovery, turn = debt.recovery, next_turn(debt.recovery)
        choices = [c for c in case.story.choices if c.session == recovery.session and c.at < recovery.at and c.response]
        chosen = dict(chosen_by(choice.params) for choice in choices if choice.error is None)
        if not chosen or not recovery.succeeded or turn is None:
            continue
        said = current_settings(recovery.result)
        for _, _, raw in recovery.between(recovery.at, turn.until).heard:
            said |= current_settings(raw)
        if any(said.get(name, value) != value for name, value in chosen.items()):
            yield HELD
        elif reverted := _reverted(recovery.earlier, choices, turn):
            yield Broken(f"After {recovery.method}, {reverted}, and the response does not say so.", turn.at)
        elif said.keys() & chosen.keys():
            yield HELD


def _reverted(earlier: list[Turn], choices: list[Episode], turn: Turn) -> str:
    """Settings cannot be seen, but two things that they change can: the model, and whether permission is asked."""

    def behaviour(turns: list[Turn]) -> dict[str, str]:
        seen = {}
        for turn in (turn for turn in turns if turn.finished and turn.main_requests):
            seen["the model is"] = f'"{excerpt(turn.main_requests[0][1].model, 60)}"'
            if turn.calls:
                seen["permission is"] = "asked for" if turn.asked_permission else "not asked for"
        return seen

    before = behaviour([turn for turn in earlier if turn.at < choices[0].at])
    after = behaviour([turn for turn in earlier if turn.at > choices[-1].at])
    for what, now in behaviour([turn]).items():
        if now == before.get(what) != after.get(what, now):
            return f"{what} {now} again, as before the settings were chosen"
    return ""
