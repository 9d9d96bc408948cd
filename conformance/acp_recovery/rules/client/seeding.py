"""The rules on which session gets the earlier conversation. A seed is a prompt that carries some of it."""

from collections import Counter
from collections.abc import Iterator

from acp_recovery.history.client_view import ClientView, Prompt
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, client_rule
from acp_recovery.scenario.markers import Label, find_spans, labels_in


@client_rule(
    harm="The user goes on as before, and the agent acts on a conversation that it has never seen.",
    fix="Send the transcript with the first prompt of the new session, or tell the user that the agent starts afresh.",
)
def no_silent_amnesia(view: ClientView) -> Iterator[Outcome]:
    """After a miss, the new session's first prompt carries the earlier conversation, or the user is told that it is
    gone. It is a warning when that prompt has a link or a binary block, which may hold the conversation."""
    for prompt in _first_answered(view):
        given = [*view.session_before(prompt), prompt]
        if any(each.history for each in given) or view.told_of_loss(prompt):
            yield HELD
        elif not any(seed.at < prompt.at and seed.earlier == prompt.earlier for seed in _failed_seeds(view)):
            yield Broken(
                f"Turn {prompt.turn.number} went to a new session with none of the earlier conversation, "
                "and the user was not told that it is gone.",
                prompt.at,
                only_a_warning=any(each.opaque for each in given),
            )


@client_rule(
    harm="The model reads the conversation twice, which costs context and makes it repeat what is done.",
    fix="Store with the session id whether it has been seeded, and seed only a session that has not.",
)
def seed_once(view: ClientView) -> Iterator[Outcome]:
    """A session that already has the conversation gets no transcript: at most one seed is accepted per session. A
    prompt that the agent never acknowledged does not count."""
    for prompt in view.prompts if view.seeds else []:
        accepted = [other for other in view.session_before(prompt) if other.end.accepted and not prompt.retries(other)]
        if doubled := prompt.history & _contents(accepted):
            what = min(doubled, key=lambda label: (label.turn, label.kind != "user")).describe()
            yield Broken(f"Turn {prompt.turn.number} sent the {what} to a session that already had it.", prompt.at)
        elif accepted:
            yield HELD


@client_rule(
    harm="One failed prompt leaves the agent without the conversation for good, and nobody is told.",
    fix="Store with the session id that the seed is owed, and clear that only once a seeded prompt has succeeded.",
)
def seed_survives_failure(view: ClientView) -> Iterator[Outcome]:
    """If the seeded prompt never arrived or failed, the transcript is still delivered, or the user is told."""
    for seed in _failed_seeds(view):
        prompt = next((each for each in view.prompts if each.at > seed.at and _is_answered(each)), None)
        if prompt is None:
            continue
        known = _contents([*view.session_before(prompt), prompt])
        if any(label.turn in seed.earlier for label in known) or view.told_of_loss(prompt):
            yield HELD
        else:
            yield Broken(
                f"The seeded prompt of turn {seed.turn.number} failed, and turn {prompt.turn.number} was then "
                "answered by a session that never got the earlier conversation.",
                prompt.at,
            )


@client_rule(
    harm="The agent lacks just the part that the user's next message refers to.",
    fix="Read every page of the history, take the messages of both sides, and drop the oldest first.",
)
def seed_keeps_newest(view: ClientView) -> Iterator[Outcome]:
    """The seed holds both sides of the conversation, and when cut to size it keeps the newest part."""
    for prompt in _first_answered(view):
        given = [each for each in [*view.session_before(prompt), prompt] if each.kept]
        seeded = {label for each in given for label in each.history}
        if not seeded:
            continue
        newest, reached = view.turn(prompt.earlier[-1]), max(label.turn for label in seeded)
        # An answer that a fault has blown up may be too large for any seed.
        has_answer = newest.faulted or any(label[:2] == ("answer", newest.number) for label in seeded)
        subject = f"The seed of turn {prompt.turn.number}"
        if missing := {"user", "answer"} - {label.kind for label in seeded}:
            side = "user" if "user" in missing else "agent"
            yield Broken(f"{subject} holds nothing that the {side} said.", prompt.at, kind=f"no-{side}")
        elif reached < newest.number:
            message = f"{subject} ends with turn {reached}, but the conversation went on to turn {newest.number}."
            yield Broken(message, prompt.at, kind="ends-early")
        else:
            message = f"{subject} lacks the newest answer, that of turn {newest.number}."
            yield HELD if has_answer else Broken(message, prompt.at, kind="no-newest-answer")


@client_rule(
    harm="The stored conversation grows with each restore, and the next session reads old messages as said again.",
    fix="Store only the output of a turn. Drop a replay, or have it replace the stored conversation.",
)
def replay_not_stored(view: ClientView) -> Iterator[Outcome]:
    """A message that the agent has replayed is in a later seed only once. The opening request and the newest turn may
    be there again, since a seed may quote them."""
    for seed in view.seeds:
        replayed = labels_in("".join(text for each in view.restores if each.at < seed.at for text in each.replay))
        copies = Counter(span.label for span in find_spans(seed.text) if span.whole)
        for label in (label for label in replayed if label in seed.history):
            if copies[label] < 2:
                yield HELD
            elif label == Label("user", seed.earlier[0]) or label.turn == seed.earlier[-1]:
                yield Excused("a seed may quote the opening request and the newest turn")
            else:
                yield Broken(
                    f"The seed of turn {seed.turn.number} holds {copies[label]} copies of the {label.describe()}, "
                    "which the agent had replayed.",
                    seed.at,
                )


def _is_answered(prompt: Prompt) -> bool:
    return prompt.finished and prompt.holds(prompt.turn.label)


def _first_answered(view: ClientView) -> Iterator[Prompt]:
    """The first message of the user that each session answered, where the conversation began in another."""
    for prompt in filter(_is_answered, view.prompts):
        if prompt.earlier and not any(map(_is_answered, view.session_before(prompt))):
            yield prompt


def _failed_seeds(view: ClientView) -> list[Prompt]:
    return [seed for seed in view.seeds if not seed.finished]


def _contents(prompts: list[Prompt]) -> set[Label]:
    """The messages that a session has from these prompts and their answers."""
    return {label for each in prompts if each.kept for label in labels_in(each.text + "".join(each.answer))}
