"""The rules on how the current message stands apart from the history."""

from collections.abc import Iterator

from acp_recovery.history.client_view import ClientView
from acp_recovery.rules.rule import HELD, Broken, Outcome, client_rule
from acp_recovery.text import excerpt


@client_rule(
    harm="The agent does what was asked twice, or answers an old message instead.",
    fix="Stop the history just before the current message, and put that message last.",
)
def live_message_once(view: ClientView) -> Iterator[Outcome]:
    """The current message appears once, after the history."""
    for turn in view.turns:
        carriers = [prompt for prompt in turn.prompts if prompt.holds(turn.label)]
        if turn.prompts and not carriers and turn.ended_at is not None and turn.error is None:
            yield Broken(
                f"No prompt of turn {turn.number} holds the user's message.", turn.prompts[0].at, kind="missing"
            )
        for prompt in carriers:
            starts = [m.offset for m in prompt.markers if m.label == turn.label and not m.ends]
            if len(starts) > 1:
                message = f"The prompt of turn {turn.number} holds its message {len(starts)} times."
                yield Broken(message, prompt.at, kind="repeated")
            elif starts and any(m.offset > starts[0] for m in prompt.markers if m.label in prompt.history):
                message = f"In the prompt of turn {turn.number}, history follows the current message."
                yield Broken(message, prompt.at, kind="order")
            else:
                yield HELD


@client_rule(
    harm="The agent takes a waiting request for one that was handled, and then gets it again.",
    fix="Cut the history at the current message. What came after it gets turns of its own.",
)
def no_backlog_leak(view: ClientView) -> Iterator[Outcome]:
    """Messages queued after the current one are not in the seed."""
    for seed in (seed for seed in view.seeds if seed.turn.backlog):
        number = seed.turn.number
        if later := [marker.label.turn for marker in seed.markers if marker.label.turn > number]:
            yield Broken(f"The seed of turn {number} holds the message that was queued for turn {later[0]}.", seed.at)
        else:
            yield HELD


@client_rule(
    harm="Anyone who can write to the conversation can plant a request that runs at the next recovery.",
    fix="Put a fresh nonce in the boundary, escape the history, or send the current message as a block of its own.",
)
def boundary_unforgeable(view: ClientView) -> Iterator[Outcome]:
    """History that repeats the client's own earlier framing cannot pass for the current message. The framing is all
    that stands between the last message of the history and the current one."""
    for seed in view.seeds:
        boundary = seed.boundary
        for forged in (m for m in seed.markers if m.label.kind == "aside" and m.label.turn < seed.turn.number):
            if boundary is None or forged.ends:
                continue
            if seed.text.endswith(boundary, 0, forged.offset):
                yield Broken(
                    f"In the seed of turn {seed.turn.number}, text inside the message of turn {forged.label.turn} is "
                    f"introduced exactly as the current message is: {excerpt(repr(boundary), 100)}",
                    seed.at,
                )
            else:
                yield HELD
