"""What a client must do where a connection has several streams: wait for one that lags, and mend one that breaks."""

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.faults import TransportFault
from acp_recovery.model.open_turn import OpenTurn
from acp_recovery.protocol.streams import barrier

_BARRIER_SECONDS = 5.0
_QUIET_SECONDS = 2.0
_UNREAD_SECONDS = 0.5


async def catch_up(connection: AgentConnection, session: str) -> None:
    """Wait for the session's updates that a response on another stream may have overtaken."""
    wire, recorder = connection.wire, connection.recorder

    def stopped() -> bool:
        return wire.paused or connection.closed.is_set()

    if wire.lags(session) and not stopped():
        request_id = connection.ask(barrier(session))
        await recorder.unless_silent(_BARRIER_SECONDS, lambda: request_id in connection.responses or stopped())
        # This server answers no such request on the session's stream, so only silence shows that nothing more is due.
        await recorder.unless_silent(_QUIET_SECONDS, lambda: not wire.lags(session) or stopped())


async def break_stream(connection: AgentConnection, fault: TransportFault, turn: OpenTurn | None) -> bool:
    """Break one stream, let the turn go on meanwhile, and open the stream again.

    Returns False if the client must connect anew: the stream was refused, or the end of a turn or a replay may be lost.
    """
    wire, recorder = connection.wire, connection.recorder
    end = connection.sessions[turn.session].turn if turn is not None and not turn.ended else None
    if turn is None or end is None or wire.paused:
        await wire.drop(fault)
        return await wire.reopen() and not wire.paused
    if fault == "http-cut-in-event":
        turn.breakpoint.release()
    await wire.drop(fault)
    if fault != "http-half-open":
        turn.breakpoint.release()
        await recorder.unless_silent(_UNREAD_SECONDS, lambda: turn.answered)
    if not await wire.reopen():
        return False
    turn.breakpoint.release()
    await recorder.unless_silent(_QUIET_SECONDS, lambda: end.over or connection.closed.is_set())
    turn.ended = end.over
    return end.over
