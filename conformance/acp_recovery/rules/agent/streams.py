"""Rules on what Streamable HTTP adds: streams that break, and connections that the server no longer has."""

from collections.abc import Iterator

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import OldConnectionTried, StreamReopened
from acp_recovery.protocol.streams import CONNECTION_STREAM
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule

# The proposal says 404. The Node SDK's client takes each of these for the end of its connection.
_GONE = (401, 403, 404, 410)


@agent_rule(
    harm="One broken socket leaves the client deaf, on a connection that still seems to be alive.",
    fix="Free a stream for its next reader when its socket closes or a write to it fails.",
)
def stream_reopens(view: AgentView) -> Iterator[Outcome]:
    """Over HTTP, a stream whose socket was reset can be opened again in time, or its GET gets 404 (or 401, 403 or
    410). While the old socket is still open, it may get 409."""
    for at, event in enumerate(view.events):
        if isinstance(event, StreamReopened):
            which = "connection's" if event.stream == CONNECTION_STREAM else "session's"
            waited = f", and still did after {event.seconds:.0f} s" if event.status == 409 else ""
            message = (
                f"After its socket was reset, a new GET of the {which} stream got {_status(event.status)}{waited}."
            )
            yield HELD if event.status in (200, *_GONE) else Broken(message, at, kind=f"status{event.status}")


@agent_rule(
    harm="The client cannot tell that it must connect again, so it waits or retries for ever.",
    fix="Answer an Acp-Connection-Id that you do not have with 404. Never make a connection for it.",
)
def old_connection_refused(view: AgentView) -> Iterator[Outcome]:
    """Over HTTP, the id of a connection that a restart or a DELETE has ended gets 404 (or 401, 403 or 410), unless
    the server still answers on it. Another refusal is a warning."""
    for at, event in enumerate(view.events):
        if isinstance(event, OldConnectionTried):
            said = f"The id of a connection that had ended got {_status(event.status)}"
            if event.served or event.status in _GONE:
                yield HELD
            elif event.status == 200:
                yield Broken(f"{said}, and a request on it was never answered.", at, kind="accepted")
            else:
                yield Broken(f"{said}, not 404.", at, kind=f"status{event.status}", only_a_warning=event.status > 0)


def _status(status: int) -> str:
    return f"HTTP {status}" if status else "no response"
