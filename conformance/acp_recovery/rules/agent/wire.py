"""The rule on the form of messages."""

from collections.abc import Iterator

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Garbage
from acp_recovery.history.session_requests import Recovery
from acp_recovery.protocol.mismatch import MISSING, Mismatch
from acp_recovery.protocol.schema import Schema, schema_for
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule
from acp_recovery.text import excerpt

_GARBAGE = "not-json-rpc", "Write only JSON-RPC to the client, one message to a line. Log to stderr."
_STRAY = "stray-response", "Answer each request once, with its own id, and answer no notification."


@agent_rule(
    harm="A strict client drops the message, or the connection.",
    fix="Log to stderr, and check what you replay against the schema.",
    spec='Transports, "stdio"; Schema',
)
def wire_valid(view: AgentView) -> Iterator[Outcome]:
    """Stdout holds only JSON-RPC, and the messages of a recovery fit the schema. An update kind that is newer than the
    schema is a warning."""
    for at, what in view.invalid_messages:
        kind, fix = _GARBAGE if isinstance(view.events[at], Garbage) else _STRAY
        yield Broken(f"The agent sent something that is no ACP message: {excerpt(what)}", at, kind=kind, fix=fix)
    for recovery in view.recoveries:
        yield from _schema_outcomes(recovery, schema_for(view.header.protocol))


def _schema_outcomes(recovery: Recovery, schema: Schema) -> Iterator[Outcome]:
    for at, _, raw in recovery.replay.updates:
        if raw is None:
            continue
        kind = raw.get("sessionUpdate")
        if "sessionUpdate" not in raw:
            yield Broken("A session/update has no update with a sessionUpdate field.", at, kind="no-update")
        elif not isinstance(kind, str):
            yield _schema_outcome("A replayed update", Mismatch(("sessionUpdate",), kind, "a string"), at, "update")
        elif schema.knows_update(kind):
            problem = schema.update_problem(raw)
            yield _schema_outcome(f"A replayed {kind}", problem, at, kind)
        elif not kind.startswith("_"):
            message = f'The update kind "{excerpt(kind, 60)}" is not in the schema.'
            yield Broken(message, at, kind="unknown-update", only_a_warning=True)
    # The protocol's own example answers a v1 load with null.
    if recovery.succeeded and not recovery.is_fork and (recovery.result is not None or recovery.version > 1):
        problem = schema.response_problem(recovery.method, recovery.result)
        yield _schema_outcome(f"The response to {recovery.method}", problem, recovery.last_at, "response")


def _schema_outcome(subject: str, problem: Mismatch | None, at: int, kind: str) -> Outcome:
    if problem is None:
        return HELD
    message = f"{subject} does not fit the schema: {problem.describe()}."
    lacks_text = problem.value in (None, MISSING) and problem.names[-1:] in (["text"], ["content"])
    fix = "Send that field as the schema has it. The SDK's types say the same."
    return Broken(message, at, kind="-".join([kind, *problem.names]), fix=fix, lacks_text=lacks_text)
