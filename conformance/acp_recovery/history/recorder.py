"""The history as it is written. Every wait of the harness is a wait for something to be recorded."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Literal, NoReturn

import msgspec

from acp_recovery.history.events import Event, Sent, Stderr, TimedOut
from acp_recovery.run.hangs import PATIENCE, PROVEN_AFTER, operation

MAX_EVENTS = 200_000
MAX_BYTES = 256 * 1024 * 1024
# However much an agent says meanwhile, one operation takes at most this many timeouts.
TIMEOUTS_PER_OPERATION = 5
_WATCH_SECONDS = 0.25


class Abandon(Exception):
    """Ends a scenario early. What was recorded until then is still judged."""

    def __init__(self, reason: str, status: Literal["skipped", "inconclusive"] = "inconclusive") -> None:
        super().__init__(reason)
        self.reason, self.status = reason, status


class Recorder:
    """`missed` says why a fault did not land. The scenario goes on, as it may still break a rule, but cannot pass.

    `hanging` has the operations that get little patience. `watch` is asked during each wait for a reason to give up.
    """

    def __init__(self, timeout: float, events: Sequence[Event] = ()) -> None:
        self.timeout = timeout
        self.events = list(events)
        self.missed = ""
        self.hanging: frozenset[str] = frozenset()
        self.watch: Callable[[], str] = lambda: ""
        self._bytes = 0
        self._last_activity = monotonic()
        self._began = monotonic() - (events[-1].t if events else 0)
        self._changed = asyncio.Event()

    @property
    def flooded(self) -> bool:
        return len(self.events) > MAX_EVENTS or self._bytes > MAX_BYTES

    def add(self, kind: Callable[..., Event], /, **fields: Any) -> None:
        now = monotonic()
        self.events.append(kind(t=round(now - self._began, 4), **fields))
        if kind is not Stderr:
            self._last_activity = now
        self.wake()

    def count_bytes(self, size: int) -> None:
        self._bytes += size
        if self.flooded:
            self.wake()

    def wake(self) -> None:
        """Have the waiter look at its condition again."""
        self._changed.set()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        end = monotonic() + seconds
        return await self._wait(condition, lambda: end)

    async def unless_silent(self, seconds: float, condition: Callable[[], object]) -> bool:
        began = monotonic()
        latest = began + TIMEOUTS_PER_OPERATION * seconds
        return await self._wait(condition, lambda: min(max(began, self._last_activity) + seconds, latest))

    async def expect(self, condition: Callable[[], object], connection: int, waiting_for: str) -> bool:
        """Wait for what the other side owes, and record a timeout if it does not come."""
        if operation(waiting_for) in self.hanging:
            if not await self.unless_silent(self.timeout * PATIENCE, condition):
                self._give_up(
                    f"The suite stopped waiting for {waiting_for} after {self.timeout * PATIENCE:g} s, because the "
                    f"agent had hung there in {PROVEN_AFTER} other scenarios. Run this one alone to have it judged."
                )
            return True
        came = await self.unless_silent(self.timeout, condition)
        if not came:
            self.add(TimedOut, connection=connection, waiting_for=waiting_for, seconds=self.timeout)
        return came

    async def poll(self, seconds: float, condition: Callable[[], object], every: float = 0.02) -> bool:
        """For what sends no event, such as a write to a file."""
        end = monotonic() + seconds
        while not condition():
            if monotonic() > end:
                return False
            await asyncio.sleep(every)
        return True

    async def _wait(self, condition: Callable[[], object], deadline: Callable[[], float]) -> bool:
        while True:
            if self.flooded:
                limits = f"{MAX_EVENTS:,} events or {MAX_BYTES >> 20} MiB"
                last = msgspec.json.encode(self.events[-1:])[1:-1][:300].decode(errors="ignore")
                self._give_up(f"The program under test sent more than a scenario may hold: {limits}. The last: {last}")
            if reason := self.watch():
                self._give_up(reason)
            if condition():
                return True
            left = deadline() - monotonic()
            if left <= 0:
                return False
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _WATCH_SECONDS)):
                    await self._changed.wait()

    def _give_up(self, reason: str) -> NoReturn:
        """The last request leaves the history: the suite did not see it through, so no rule may judge it."""
        for at in reversed(range(len(self.events))):
            if isinstance(event := self.events[at], Sent) and "method" in event.message and "id" in event.message:
                del self.events[at:]
                break
        raise Abandon(reason)
