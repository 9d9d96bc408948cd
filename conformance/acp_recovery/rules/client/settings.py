"""The rule on the mode and the model that the user chose."""

from collections.abc import Iterator

from acp_recovery.history.client_choices import Choice
from acp_recovery.history.client_view import ClientView
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, client_rule


@client_rule(
    harm="A user who chose a mode that only plans gets an agent that edits files, or pays for another model.",
    fix="Store the user's choices, and set them in each new session before its first prompt. If that fails, say so.",
)
def settings_carried_over(view: ClientView) -> Iterator[Outcome]:
    """The mode and the model that the user chose are set again before a new session's first prompt, or the user is
    told that they are not. To say that the conversation is gone is not enough. For the model it is a warning."""
    for choice in view.choices:
        yield from _carried_over(view, choice)


def _carried_over(view: ClientView, choice: Choice) -> Iterator[Outcome]:
    if (first := choice.first_set) is None:
        return
    last_in_force = first.at
    for prompt in view.prompts:
        if prompt.at < first.at or not (prompt.history or prompt.holds(prompt.turn.label)):
            continue
        ended_at = prompt.turn.ended_at
        if choice.in_force(prompt.session, prompt.at):
            last_in_force = prompt.at
            if prompt.session != first.session:
                yield HELD
        elif any(last_in_force < at < (ended_at or at + 1) for at in choice.resets):
            yield Excused("the user was told that the setting is no longer in force")
        elif ended_at is not None:
            yield Broken(
                f'The user chose the {choice.name} "{choice.value}", but turn {prompt.turn.number} went to a session '
                "in which it was not set, and the user was not told of that.",
                prompt.at,
                kind=choice.name,
                only_a_warning=choice.name != "mode",
            )
