"""What each transport provides. A transport is a subclass of `Transport`, listed in `TRANSPORTS`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import ClassVar, TypeGuard

from acp_recovery.config.target import Target
from acp_recovery.faults import TRANSPORT_FAULTS, FaultKind, Interruption, TransportFault
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.process import Process
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json

# Serves one client until it leaves. The second argument ends the connection as the agent's death would.
Accept = Callable[[Channel, Callable[[], None]], Awaitable[None]]


class BreakableChannel(ABC):
    """A channel that can suffer faults. While it is paused nothing is received, and the other side's writes back up."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._flowing = asyncio.Event()
        self._flowing.set()

    @property
    def paused(self) -> bool:
        return not self._flowing.is_set()

    @property
    def last_stream(self) -> str:
        """The stream that carried the message which was received last. It is empty if there is only one."""
        return ""

    @property
    def problem(self) -> str:
        """A sentence on what the other side refused or did not offer, if that is known."""
        return ""

    def lags(self, session: str) -> bool:
        """Whether the last response about this session may have overtaken some of its updates."""
        return False

    async def reopen(self) -> bool:
        """Ask again for the stream that a fault broke, and return whether it was given."""
        return False

    async def send(self, data: bytes) -> None:
        await self._channel.send(data)

    async def receive(self) -> bytes | None:
        await self._flowing.wait()
        return await self._channel.receive()

    def pause(self) -> None:
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    @abstractmethod
    async def close(self) -> None:
        """Close it as a client does when it is done."""

    @abstractmethod
    async def cut(self, data: bytes) -> None:
        """Send the first half of a message, and then the end of the stream."""

    @abstractmethod
    async def drop(self, fault: TransportFault) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Release it without telling the other side."""


class Transport(ABC):
    """Connects to the agent's processes for the length of one scenario.

    `advice` is for a command that shows no sign of speaking ACP. `unreached` begins the sentence which says that no
    connection opened. `agent_death` is the fault that a client sees when its agent dies.
    """

    advice: ClassVar[str]
    unreached: ClassVar[str] = ""
    agent_death: ClassVar[Interruption]

    def __init__(self, target: Target, recorder: Recorder) -> None:
        self.target, self.recorder = target, recorder

    def can_suffer(self, fault: FaultKind) -> TypeGuard[TransportFault]:
        return fault in TRANSPORT_FAULTS[self.target.transport]

    def seconds_to_notice(self, fault: FaultKind) -> float:
        """How long after this fault the agent may still take the old connection for a live one."""
        return 0.0

    def variables(self) -> dict[str, str]:
        """What to fill into the command of a new process, such as its port."""
        return {}

    @abstractmethod
    async def connect(self, process: Process | None, variables: dict[str, str]) -> BreakableChannel:
        """Connect to the process that was started with `variables`, or with None to a running agent."""

    async def release(self) -> None:  # noqa: B027
        """Drop what is left of all connections. Another may be made afterwards."""

    @staticmethod
    @abstractmethod
    def serve(accept: Accept) -> AbstractAsyncContextManager[Json]:
        """Listen as an agent, to test a client. It gives the address, in the form that a driver's `open` takes."""
