"""The warning for a hang that did not repeat, which agents and clients share."""

from collections.abc import Iterator

from acp_recovery.history.events import Event, FirstAttempt, TimedOut, first_timeout
from acp_recovery.rules.rule import Broken


def unrepeated_hangs(events: list[Event]) -> Iterator[Broken]:
    again = {event.waiting_for for event in events if isinstance(event, TimedOut)}
    for at, event in enumerate(events):
        if isinstance(event, FirstAttempt) and (hang := first_timeout(event.events)) and hang.waiting_for not in again:
            waited = f"The suite waited {hang.seconds:g} s in vain for {hang.waiting_for}."
            message = f"{waited} That did not happen again when the scenario ran alone."
            yield Broken(message, at, kind="once", detail=hang.waiting_for, only_a_warning=True)
