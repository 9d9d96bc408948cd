"""The rule on a tool call that the agent never finishes."""

from collections.abc import Iterator
from itertools import pairwise

from acp_recovery.history.client_view import ClientView
from acp_recovery.rules.rule import HELD, Broken, Outcome, client_rule


@client_rule(
    harm="Nothing will ever finish the call, so the user sees a tool at work that has long stopped.",
    fix="When the connection ends in a turn, mark that turn's open tool calls as failed, in the store too.",
    severity="warning",
)
def open_call_ended(view: ClientView) -> Iterator[Outcome]:
    """A tool call that was open when the agent died is no longer shown as pending once a later turn has been answered,
    nor after the client restarts. It is judged only if the driver has reported the end of a call that did finish."""
    if not view.shows_calls:
        return
    for call in (call for call in view.calls if not call.finished):
        number = max(turn.number for turn in view.turns if turn.at < call.at)
        for start, stop in pairwise([-1, *view.restarts, len(view.events)]):
            later = [turn.number for turn in view.turns if turn.answered and max(start, call.at) < turn.at < stop]
            if not later:
                continue
            if (at := call.pending_since(start, stop)) is None:
                yield HELD
                continue
            restarted = start > call.at
            yield Broken(
                f"The agent died in a tool call of turn {number}, which was still shown as pending when turn "
                f"{later[-1]} had been answered{', after a restart of the client' if restarted else ''}.",
                at,
                kind="after-restart" if restarted else "",
            )
