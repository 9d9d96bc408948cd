"""The client's decisions, as pure functions.

A session gets at most one seeded prompt. Its debt is stored as in doubt before that prompt leaves, and as paid once the
turn has finished. A session left in doubt may or may not hold the seed. Sending the seed again could double the
conversation, and not sending it could lose it. So the session is given up, which costs only that unfinished turn, and a
new one is seeded.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.protocol.peer import ConnectionLost
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.reference.client.framing import DEFAULT_BUDGET, check_budget
from acp_recovery.reference.client.values import Debt, Session

_FINAL_MISSES = frozenset({jsonrpc.NOT_FOUND, jsonrpc.INVALID_PARAMS, jsonrpc.METHOD_NOT_FOUND})
# After these an agent is free to leave the prompt out of its context.
_UNFINISHED = frozenset({"refusal", "cancelled", "error"})


class Policy(Struct, frozen=True, kw_only=True):
    """The client's limits. Times are in seconds, and each deadline is on silence, not on the total."""

    setup_silence: float = 30
    turn_silence: float = 600
    late_replay: float = 0.25
    attempts: int = 3
    backoff: float = 0.5
    budget: int = DEFAULT_BUDGET

    def __post_init__(self) -> None:
        check_budget(self.budget)
        for name in ("setup_silence", "turn_silence", "attempts"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be more than 0")
        for name in ("late_replay", "backoff"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must not be negative")

    def pauses(self) -> Iterator[float]:
        """How long to wait before each attempt."""
        yield 0
        yield from (self.backoff * 2**retry for retry in range(self.attempts - 1))


def is_usable(session: Session) -> bool:
    return session.debt is not Debt.IN_DOUBT


def restore_method(agent: Capabilities) -> Literal["replay", "resume"] | None:
    """How to restore. A replay is preferred: it shows that a long load is alive, and that the session is not blank."""
    if agent.load:
        return "replay"
    return "resume" if agent.resume else None


def wants_credentials(error: Exception) -> bool:
    return isinstance(error, RpcError) and error.code == jsonrpc.AUTH_REQUIRED


def is_final_miss(error: Exception) -> bool:
    """Whether there is no point in trying this restore again. -32603 may be a miss or may pass, so it is retried."""
    return isinstance(error, TimeoutError) or (isinstance(error, RpcError) and error.code in _FINAL_MISSES)


def came_back_blank(session: Session, agent: Capabilities, replayed: int) -> bool:
    """Whether a v1 load replayed nothing of a session that had turns. Some agents load any id with success."""
    return session.debt is Debt.PAID and agent.version == 1 and agent.load and not replayed


def never_left(error: Exception) -> bool:
    return isinstance(error, ConnectionError) and not isinstance(error, ConnectionLost)


def debt_after(stop_reason: str | None) -> Debt:
    """The debt once a seeded turn has ended."""
    return Debt.IN_DOUBT if stop_reason in _UNFINISHED else Debt.PAID
