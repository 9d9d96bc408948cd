"""Rules on the messages in a replay."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, zip_longest

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.comparing import LOOKS_THE_SAME, difference, likeness, words
from acp_recovery.history.expected import Expected, Message
from acp_recovery.history.notices import load_notices
from acp_recovery.history.session_requests import Recovery, since_last_clear
from acp_recovery.history.transcript import OWN_ROLES, Transcript, unmarked
from acp_recovery.protocol.updates import Text
from acp_recovery.rules.agent.basis import LOADING, RESTART_IN_V1
from acp_recovery.rules.loss import Loss
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, Unexercised, agent_rule
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.scenario.texts import LINK_NAME
from acp_recovery.text import excerpt, listed

_WARNED = Excused("The agent said that it could not store the turn on a full disk.")
_NO_END = Unexercised("Not exercised: nothing marked the end of a replay on its stream, and no turn followed it.")
_REFERENCE = re.compile(rf"(?<!\S)\S*?(?:{re.escape(LINK_NAME)}|data:image)\S*")
_MOST_WORDS = 4


@agent_rule(
    harm="Part of the conversation is gone from the user's screen.",
    fix="Flush each turn before you acknowledge it. While replaying, go on past a bad entry, on both sides of it.",
    spec=LOADING,
    spec_when=RESTART_IN_V1,
    by_fault=True,
)
def replay_whole(view: AgentView) -> Iterator[Outcome]:
    """Every owed user and agent message is replayed whole, with no word, line or punctuation added, lost or moved.
    Text that only comes back escaped is a warning."""
    for expected in view.replays:
        if not expected.neighbour_damaged:
            yield from replay_outcomes(expected)
    for recovery in (each for each in view.recoveries if each.succeeded and each.replays):
        # Any other fault may have been aimed at the replay.
        yield from [_NO_END] * (not (recovery.ended or recovery.turns) and set(recovery.faults) <= {"close"})


def replay_outcomes(expected: Expected) -> Iterator[Outcome]:
    shown, at = expected.recovery.shown, expected.recovery.last_at
    missing = []
    for message in expected.messages:
        seen = shown.markers.get(message.label)
        if not message.marked:
            if _lost_word(message.text, shown.text["agent"]) is None:
                yield HELD
            else:
                missing.append(message)
        elif seen is None:
            missing.append(message)
        elif not seen.begins or (message.whole and not seen.ends):
            yield Broken(
                f"The {message.label.describe()} is replayed cut short.",
                seen.first.at,
                kind="cut-short",
                turns=[message.label.turn],
            )
        elif len(seen.begins) == 1 and message.text and message.whole:
            yield _compared(message, shown.said(message.label), seen.first.at)
        else:
            yield HELD
    if missing:
        names = listed([f"the {message.label.describe()}" for message in missing])
        share = f"{len(missing)} of {len(expected.messages)}"
        yield Broken(
            f"The replay lacks {share} owed messages: {names}.",
            at,
            kind="missing",
            turns={message.label.turn for message in missing},
            loss=Loss(expected, [each.label for each in missing], [each.label for each in expected.messages]),
        )
    for turn in expected.warned_turns:
        yield from [_WARNED] * (Label("user", turn.number) not in shown.markers)


def _compared(message: Message, replayed: str, at: int) -> Outcome:
    like = likeness(replayed, *filter(None, [message.text, message.original]))
    if like in LOOKS_THE_SAME:
        return HELD
    how = "escaped" if like == "escaped" else "changed"
    said = f"The {message.label.describe()} is replayed {how}. {difference(message.text, replayed)}"
    return Broken(said, at, kind=how, turns=[message.label.turn], only_a_warning=like == "escaped")


def _lost_word(original: str, replayed: str) -> str | None:
    if original in replayed:
        return None
    joined, position = "".join(words(replayed)), 0
    for word in words(original):
        position = joined.find(word, position)
        if position < 0:
            return str(word)
        position += len(word)
    return None


@agent_rule(
    harm="Answers stand before their questions.",
    fix="Replay in the order of the conversation, not by timestamp, id or role.",
    by_fault=True,
)
def replay_ordered(view: AgentView) -> Iterator[Outcome]:
    """Owed messages come in the order in which they happened, and each call stands in its place among them."""
    for expected in view.replays:
        markers = expected.recovery.shown.markers
        firsts = [(m, min(markers[m.label].begins)) for m in expected.messages if _begun(m, expected.recovery.shown)]
        for (before, position_before), (after, position) in pairwise(firsts):
            message = f"The {after.label.describe()} is replayed before the {before.label.describe()}."
            turns = [before.label.turn, after.label.turn]
            yield Broken(message, position.at, turns=turns) if position < position_before else HELD
        yield from _calls_in_place(expected, {message.label: position.at for message, position in firsts})


def _calls_in_place(expected: Expected, replayed_at: dict[Label, int]) -> Iterator[Outcome]:
    """A call may stand where the model made it, or where the agent showed it live."""
    for turn, following in zip_longest(expected.turns, expected.turns[1:]):
        around = [
            Label("user", turn.number),
            *(Label("answer", turn.number, reply) for reply in sorted(set(turn.replies))),
        ]
        around += [Label("user", following.number)] if following else []
        for label, live in turn.live_calls.items():
            call = expected.recovery.shown_calls.get(label)
            if call is None or call.by_place_alone or label in expected.damaged or label not in turn.reply_of:
                continue
            for other in (other for other in around if other in replayed_at):
                made_later = other.turn == turn.number and (other.kind == "user" or other.part <= turn.reply_of[label])
                seen = turn.live.markers.get(other)
                later = call.at > replayed_at[other]
                if later != made_later and (seen is None or later != (live.at > seen.first.at)):
                    message = (
                        f"The {label.describe()} is replayed {'after' if later else 'before'} the {other.describe()}."
                    )
                    yield Broken(message, call.at, kind="call", turns=[turn.number])
                    break
            else:
                yield HELD


def _begun(message: Message, shown: Transcript) -> bool:
    return message.label in shown.markers and bool(shown.markers[message.label].begins)


@agent_rule(
    harm="The user sees the same message twice.",
    fix="Replay each entry once, and replace a session's listeners on a load instead of adding to them.",
    by_fault=True,
)
def replay_once(view: AgentView) -> Iterator[Outcome]:
    """No message comes twice in a replay, or twice in a later live turn. In v2, the chunks of a message that the
    client may hold already follow an update that clears it."""
    # `prompt-idempotent` reports a retried prompt that was inserted twice.
    retried = view.retried_prompts
    for expected in view.replays:
        recovery = expected.recovery
        for message in expected.messages:
            if message.label in retried or not _begun(message, recovery.shown):
                continue
            positions = sorted(p for p in recovery.shown.markers[message.label].begins if p.role == message.role)
            if not recovery.late and message.label in recovery.afterwards.markers:
                positions += [p for p in recovery.afterwards.markers[message.label].begins if p.role == message.role]
            # A message that came twice while live, as after a retry, may be replayed as it was shown.
            twice = len(positions) > 1 and bool(message.text)
            repeated = f"The {message.label.describe()} is replayed {len(positions)} times."
            yield Broken(repeated, positions[1].at, kind="message", turns=[message.label.turn]) if twice else HELD
        yield from _repeated_calls(expected)
        yield from _uncleared(view, recovery) if recovery.version > 1 else ()
    for expected in view.expectations:
        yield from _doubled_live(expected.recovery)


def _uncleared(view: AgentView, recovery: Recovery) -> Iterator[Outcome]:
    earlier = [each.replay for each in view.recoveries if each.session == recovery.session and each.at < recovery.at]
    earlier += [turn.live for turn in recovery.earlier]
    held = set[str | None]().union(*(shown.message_ids for shown in earlier)) - {None}
    for at, update, _ in recovery.replay.updates:
        if isinstance(update, Text) and update.message_id in held:
            if update.replaces:
                held.remove(update.message_id)
            elif update.text:
                message = "A message that the client may still hold is replayed in chunks, and not cleared first."
                yield Broken(message, at, kind="uncleared")
                return


def _repeated_calls(expected: Expected) -> Iterator[Outcome]:
    live = Counter(call.marked for turn in expected.turns for call in turn.live.calls.values())
    seen: Counter[Label] = Counter()
    for call in expected.recovery.replay.calls.values():
        if call.marked is not None and call.marked in expected.calls:
            seen[call.marked] += 1
            if seen[call.marked] > max(live[call.marked], 1):
                yield Broken(f"The {call.marked.describe()} is replayed as two calls.", call.at, kind="call")


def _doubled_live(recovery: Recovery) -> Iterator[Outcome]:
    for turn in (turn for turn in recovery.turns if turn.finished and not turn.faults):
        asked = Counter(request.reply for _, request in turn.main_requests)
        for label, seen in turn.live.markers.items():
            if label.kind == "answer" and label.turn == turn.number and asked[label.part] == 1:
                positions = [position for position in seen.begins if position.role == "agent"]
                doubled = f"After {recovery.method}, the live {label.describe()} came {len(positions)} times."
                yield Broken(doubled, positions[1].at, kind="live") if len(positions) > 1 else HELD


@agent_rule(
    harm="Words are put in the wrong mouth.",
    fix="Store who said each thing, and do not replay the provider's message roles as the user's.",
)
def roles_kept(view: AgentView) -> Iterator[Outcome]:
    """No marker is replayed under another role. Unmarked agent text, such as a notice, is allowed."""
    # A reply that was asked for twice may once have been taken for something else, such as a summary in mid turn.
    served = Counter(Label("answer", turn.number, reply) for turn in view.turns for reply in turn.replies)
    for expected in view.replays:
        recovery = expected.recovery
        live = {
            (label, role) for t in recovery.earlier for label, seen in t.live.markers.items() for role in seen.roles
        }
        for label, seen in recovery.shown.markers.items():
            if label.kind == "aside" or label.turn not in recovery.past or served[label] > 1:
                continue
            # A notice may quote what is left of a damaged record.
            if label in expected.damaged and not (seen.begins and seen.ends):
                continue
            own = OWN_ROLES.get(label.kind)
            wrong = (each for each in seen.begins + seen.ends if each.role != own and (label, each.role) not in live)
            if first := next(wrong, None):
                yield Broken(
                    f"The {label.describe()} is replayed as {first.role} text.",
                    first.at,
                    kind=first.role,
                    turns=[label.turn],
                )
            else:
                yield HELD


@agent_rule(
    severity="warning",
    harm="The user takes what is left for the whole conversation.",
    fix="Replay a line of agent text where a record is bad, lacks its text, or has left a result with no call. A key "
    "of your own under _meta also serves, and so does a notice if the client offers session.notices.",
)
def loss_reported(view: AgentView) -> Iterator[Outcome]:
    """When content is gone, the replay says so: it holds `_meta`, a notice or text that an undamaged replay lacks."""
    judged: set[Label] = set()
    for expected in view.replays:
        recovery = expected.recovery
        gone = [
            m.label for m in expected.delivered if m.label in expected.damaged and m.label not in recovery.shown.markers
        ]
        gone += [
            c
            for turn in expected.turns
            for c in turn.live_calls
            if c in expected.damaged and c not in recovery.shown_calls
        ]
        # An append-only store that lost whole records from its end holds no trace of them.
        gone = [label for label in gone if label not in judged and label not in view.truncated_away]
        if not gone:
            continue
        judged.update(gone)
        silent = f"The {gone[0].describe()} is gone from the replay, and nothing says so."
        yield HELD if load_notices(recovery) - view.header.facts.usual_notices else Broken(silent, recovery.last_at)


@agent_rule(
    severity="warning",
    harm="What the user asked for, and what the agent did about it before it stopped, is gone from the screen.",
    fix="Store a prompt when you accept it, and a turn's entries as they come, however the turn ends.",
)
def failed_turns_kept(view: AgentView) -> Iterator[Outcome]:
    """The prompt of a turn that was cancelled or failed is replayed, if its tool ran or the model still got it in a
    later turn."""
    for expected in view.replays:
        recovery, last = expected.recovery, expected.last_request
        # An agent that loses finished turns breaks `replay-whole`.
        if expected.damaged or any(
            each.marked and each.label not in recovery.shown.markers for each in expected.messages
        ):
            continue
        for turn in since_last_clear(recovery.earlier):
            label = Label("user", turn.number)
            remembered = last is not None and last.turn is not turn and label in last.context.messages
            if turn.went_badly and turn.end.over and not turn.finished and (remembered or view.tool_ran(turn)):
                message = f'The replay lacks the {label.describe()}, which met the fault "{turn.faults[0]}".'
                yield (
                    HELD if label in recovery.shown.markers else Broken(message, recovery.last_at, turns=[turn.number])
                )


@agent_rule(
    severity="warning",
    harm="The user is shown saying things that they never said.",
    fix="Mark what you add to the model's context, and leave it out of the replay.",
)
def nothing_invented(view: AgentView) -> Iterator[Outcome]:
    """The replay shows no unmarked user text that the user did not send, also beside an attachment."""
    for expected in view.replays:
        recovery = expected.recovery
        commands = [turn.prompt.lstrip("/") for turn in recovery.earlier if not turn.number]
        attached = {turn.number for turn in recovery.earlier if turn.attachments}
        # What is left of a damaged record, or stands for a prompt that was refused, cannot be told from an invention.
        unclear = any(label.kind == "user" for label in expected.damaged)
        unclear |= any(
            turn.number and turn.end.over and not turn.main_requests for turn in recovery.earlier if turn.scripted
        )
        for role, at, text in recovery.replay.runs():
            labels = labels_in(text)
            if role != "user" or any(label.kind not in ("user", "aside") for label in labels):
                continue
            rest = unmarked(text)
            # `details-kept` reports an attachment that comes back as its name, its address or a word or two.
            stands_in = (
                any(label.turn in attached for label in labels) and len(words(_REFERENCE.sub("", rest))) <= _MOST_WORDS
            )
            if not words(rest) or stands_in or any(command in rest for command in commands):
                yield HELD
            elif not unclear:
                yield Broken(f'The replay has the user say "{excerpt(rest, 100)}".', at)
            else:
                yield Excused("The text may be what is left of a damaged or refused prompt.")
