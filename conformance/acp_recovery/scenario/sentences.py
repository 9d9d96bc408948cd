"""The steps of an agent's scenario in plain sentences, made from their fields alone."""

from collections.abc import Iterator

from acp_recovery.faults import DamageKind, FileDamageKind, TearKind
from acp_recovery.scenario import steps
from acp_recovery.text import counted, excerpt, quoted

IMPLIED = (
    "A step first starts the agent, connects, and creates or recovers its session, where it has to. An agent that "
    "claims only session/resume is resumed wherever a step loads."
)

_FAULTS: dict[str, str] = {
    "close": "close the agent as an editor does when it quits",
    "kill": "kill the agent and all that it started, with SIGKILL",
    "terminate": "send the agent SIGTERM, and kill it if it stays",
    "drop": "drop the connection: reset every socket, or close both pipes and kill the agent if it stays",
    "drop-stdin": "close the agent's stdin, and kill it if it stays",
    "drop-stdout": "close the agent's stdout, and kill it if it stays",
    "ws-close": "close the WebSocket with a close frame",
    "ws-reset": "reset the WebSocket's TCP connection",
    "ws-half-open": "go silent, and leave the WebSocket open",
    "http-delete": "end the connection with a DELETE",
    "http-vanish": "leave the connection with no DELETE",
    "http-restart": "kill the agent, and try the old connection's id on the next process",
    "http-cut-session-stream": "cut the session's stream, and ask for it again",
    "http-cut-connection-stream": "cut the connection's stream, and ask for it again",
    "http-cut-in-event": "cut a stream in the middle of an event, and ask for it again",
    "http-half-open": "let the session's stream fall silent with its socket open, and ask for it again",
    "http-lose-202": "post the prompt again with its idempotency key, as if its 202 were lost",
    "cancel": "send session/cancel",
    "close-session": "send session/close",
    "deny": "reject the call",
    "model-error": "it answers with status 500, up to twice",
    "context-too-long": "it refuses the request as too long, and each later one that is no shorter",
    "arguments-cut-off": "it runs into its limit of tokens inside a call's arguments, once",
    "arguments-not-json": "it calls a tool with arguments that are no JSON, once",
    "unknown-tool": "it calls a tool that it was not offered, once",
    "empty-result": "it calls a tool that returns nothing, once",
    "empty-answer": "it replies with nothing, once",
    "thought-alone": "it replies with only a thought, once",
    "stream-cut-in-thought": "it ends its stream inside a thought, once",
    "stream-cut-in-text": "it resets the connection inside its text, once",
    "stream-cut-in-arguments": "it ends its stream inside a call's arguments, once",
}
_POINTS: dict[steps.Point, str] = {
    "model-asked": "When the model is asked for reply {} of the turn",
    "mid-stream": "When three chunks of reply {} of the turn are out",
    "permission": "While the agent waits for permission for call {} of the turn",
    "tool-start": "Just as call {} of the turn starts",
    "tool-running": "While call {} of the turn runs",
    "event": "At event {} of the turn, of those that the suite sees from the agent, the model and the tool",
}
_ATTACHMENTS = {
    "image": "an image (if the agent claims images)",
    "huge-image": "an image that the provider refuses for its size",
    "link": "a link to a file",
}
_DAMAGE: dict[DamageKind, str] = {
    "body-missing": "remove the field that holds the text from {}",
    "body-null": "put null for the text in {}",
    "truncated": "cut short {}",
    "garbled": "scramble {}",
    "nuls": "write NUL bytes over {}",
    "removed": "remove {}",
    "duplicated": "duplicate {}",
}
_MESSAGES = {"remark": "first remark", "call": "first tool call", "result": "first tool result"}
_FILE_DAMAGE: dict[FileDamageKind, str] = {
    "emptied": "empty {}",
    "cut-short": "keep only the first half of {}",
    "stale": "go back to the state before the last turn in {}",
    "gone": "remove {}",
}
_FILES: dict[steps.FilePart, str] = {
    "transcript": "the files that hold the conversation of {} and of no other",
    "header": "the header record of the transcript of {}",
    "metadata": "each index, metadata or settings file that the turns of {} wrote",
}
_TEARS: dict[TearKind, str] = {
    "half": "loses its second half",
    "nuls": "has NUL bytes for its second half",
    "no-newline": "lacks its newline",
}
_FOLDERS = {
    "trailing-slash": "Spell the working directory with a trailing slash.",
    "another": "Name another working directory, which the agent may refuse.",
    "moved": "First close the agent, move the working directory, and leave a link in its place.",
}
_IF_STORE_ALLOWS = "The scenario is skipped if the store cannot suffer that."


def describe_steps(scenario: steps.Scenario) -> Iterator[str]:
    """A text for each step, with the shorthands written out."""
    actions, turns = scenario.actions(), 0
    names = {name for action in actions if (name := getattr(action, "session", None)) is not None}
    named = names != {"main"} or any(isinstance(action, steps.Fork) for action in actions)
    for action in actions:
        session = f"the session {quoted(getattr(action, 'session', ''))}" if named else "the session"
        if isinstance(action, steps.Turn):
            first, turns = turns + 1, turns + action.repeat
            number = f"Turn {first}" if first == turns else f"Turns {first} to {turns}, each"
            yield f"{number}: {' '.join(_turn(action, session))}"
        elif isinstance(action, steps.Recover):
            yield " ".join(_recovery(action, session))
        elif isinstance(action, steps.StoreFault):
            yield f"Kill the agent if it is running, and {_store_fault(action, session)}"
        else:
            optional = " Leave this out if the agent does not claim it." * getattr(action, "optional", False)
            yield _other(action, session) + optional


def _turn(turn: steps.Turn, session: str) -> Iterator[str]:
    extras = [_ATTACHMENTS[kind] for kind in dict.fromkeys(turn.attach)]
    prompt = _text("a prompt", turn.prompt, turn.prompt_size) + (f" with {' and '.join(extras)}" if extras else "")
    yield f"send {session} {prompt}."
    if turn.unloaded:
        yield "Do not recover the session first. The agent may refuse."
    if turn.first_owner:
        yield "Send it to the first process, if a second has the session too. The agent may refuse."
    if turn.at != "mid-request":
        if turn.disk_full:
            yield "The disk is full for this turn."
        yield from _script(turn)
    if turn.wide:
        yield "What fills a text up to its size is characters of two to four bytes."
    if turn.emoji:
        yield f"What fills a text up to its size is emoji{', moved by one unit of UTF-16' * (turn.emoji == 'odd')}."
    if turn.at == "mid-request":
        # A close frame cannot follow half a frame.
        ending = "end the WebSocket's connection" if turn.by == "ws-close" else _FAULTS[str(turn.by)]
        yield f"When half of the prompt is sent, {ending}."
    elif turn.at and turn.by:
        yield f"{_POINTS[turn.at].format(turn.nth)}, {_FAULTS[turn.by]}."


def _script(turn: steps.Turn) -> Iterator[str]:
    """What the model is to do. A fault may keep it from doing all of that."""
    replies = [f"call {_calls(calls)}" for calls in turn.tools]
    if turn.subagent:
        replies = [f"have a subagent {', then '.join(replies)}"]
    replies = [*["set a plan"] * turn.plan, *replies, f"give {_text('an answer', turn.answer, turn.answer_size)}"]
    yield f"The model is to {', then '.join(replies)}."
    if turn.thought:
        yield f"Each reply starts with {_text('a thought', turn.thought, 0)}."
    if turn.silent:
        yield "It makes no remark ahead of its calls."
    if turn.remark_size:
        yield f"Ahead of its calls it makes {_text('a remark', '', turn.remark_size)}."
    if turn.result or turn.result_size:
        yield f"Each call has {_text('a result', turn.result, turn.result_size)}."


def _calls(outcomes: tuple[steps.ToolOutcome, ...]) -> str:
    words = ["succeeds" if outcome == "ok" else "fails" for outcome in outcomes]
    if len(words) == 1:
        return f"a tool that {words[0]}"
    each = f"each {words[0]}" if len(set(words)) == 1 else f"in order: {', '.join(words)}"
    return f"{len(words)} tools in parallel ({each})"


def _text(noun: str, given: str, size: int) -> str:
    own = f" that says {excerpt(quoted(given), 60, keep_lines=True)}" if given else ""
    return noun + own + (f"{', filled up to' if given else ' of'} {size:,} bytes" if size else "")


def _recovery(step: steps.Recover, session: str) -> Iterator[str]:
    how = f"Load {session}, with its replay" if step.replay else f"Resume {session}, with no replay"
    yield how + ", in a second process while the first still has it" * step.second_owner + "."
    if step.elsewhere:
        yield "If a process is started for that, start it in another folder."
    if step.cwd:
        yield _FOLDERS[step.cwd]
    if step.other_server:
        yield "Name one more MCP server, which the session never had."
    if step.by:
        yield f"Once the replay has begun, {_FAULTS[step.by]}."
    elif step.slow_reader:
        yield "Once the replay has begun, stop reading for a second."
    elif step.measure:
        yield "Report its time and peak memory. The agent may refuse."
    if step.same_minute:
        yield "It must come in the clock's minute in which the session was made, or the scenario is tried again."


def _store_fault(fault: steps.StoreFault, session: str) -> str:
    match fault:
        case steps.Damage():
            message = f"the {_MESSAGES.get(fault.of, fault.of)} of turn {fault.turn}"
            message = "every prompt, remark and answer" if fault.of == "every-message" else message
            alone = " The scenario is skipped where a call and its result are one record." * fault.alone
            return f"{_DAMAGE[fault.kind].format(f'the stored record of {message}')}.{alone}"
        case steps.DamageFiles():
            return f"{_FILE_DAMAGE[fault.kind].format(_FILES[fault.of].format(session))}. {_IF_STORE_ALLOWS}"
        case steps.Tear():
            torn = f"the last record, or a file that is written over in place, {_TEARS[fault.kind]}"
            return f"tear its last write: {torn}. {_IF_STORE_ALLOWS}"
        case steps.Cut():
            kept = counted(fault.keep, "record") + " and half of the next" * fault.inside
            return f"cut its append-only store after {kept}. {_IF_STORE_ALLOWS}"


def _other(action: steps.Action, session: str) -> str:
    if isinstance(action, steps.Stop):
        return f"Between turns, {_FAULTS[action.by]}."
    if isinstance(action, steps.Fork):
        return f"Fork {session} into the session {quoted(action.into)}, with session/fork."
    skipped = "The scenario is skipped if"
    return {
        steps.Open: f"Create {session}, and send it no prompt.",
        steps.LoadUnknown: "Load a session that never was.",
        steps.Configure: f"Choose another mode and other config options in {session}. {skipped} none can be changed.",
        steps.Compact: f"Run the agent's command that compacts the context of {session}. {skipped} it lists none.",
        steps.Clear: f"Run the agent's /clear or /reset in {session}. {skipped} that clears nothing.",
        steps.ListSessions: "Ask for the sessions of the working directory, with session/list.",
        steps.Close: f"Close {session} with session/close, and leave the agent running.",
        steps.Delete: f"Delete {session}, with session/delete.",
        steps.Retry: "Send the last prompt again, with the same idempotency key.",
        steps.Upgrade: "Close the previous release, which ran the steps so far. This build runs the rest.",
    }[type(action)]
