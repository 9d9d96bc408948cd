"""The history as it is written. Every wait in a scenario is a wait for something to be recorded."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Literal, NoReturn

import msgspec

from acp_recovery.history.events import Abandoned, Culprit, Event, Stderr, TimedOut, before_last_request
from acp_recovery.text import excerpt

MAX_EVENTS = 200_000
MAX_BYTES = 256 * 1024 * 1024
# However much an agent says meanwhile, one operation takes at most this many timeouts.
TIMEOUTS_PER_OPERATION = 5
# After this many scenarios have hung in one operation, later ones wait for it only this share of the timeout.
MOST_HANGS = 3
SHORT_WAIT = 0.1
_WATCH_SECONDS = 0.25


def operation(waiting_for: str) -> str:
    """The name of a wait without its turn number, so that it is the same in every scenario."""
    return re.sub(r"\d+", "N", waiting_for)


class Abandon(Exception):
    """Ends a scenario early. What was recorded until then is still judged."""

    def __init__(
        self, reason: str, status: Literal["skipped", "inconclusive"] = "inconclusive", culprit: Culprit | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.status, self.culprit = reason, status, culprit


class Recorder:
    """Records the events of one scenario, and waits for them.

    `missed` says why a fault did not land: the scenario goes on, as it may still break a rule, but it cannot pass.
    `crashes` has the suite's own exceptions. The operations in `hanging` get only a short wait. `watch` is asked
    during each wait for a reason to give up.
    """

    def __init__(self, timeout: float, hanging: frozenset[str] = frozenset()) -> None:
        self.timeout, self.hanging = timeout, hanging
        self.events: list[Event] = []
        self.missed = ""
        self.crashes: list[Exception] = []
        self.watch: Callable[[], Abandon | None] = lambda: None
        self.max_bytes = MAX_BYTES
        self._bytes = 0
        self._began = self._last_activity = monotonic()
        self._stopped: float | None = None
        self._changed = asyncio.Event()

    @property
    def flooded(self) -> bool:
        return len(self.events) > MAX_EVENTS or self._bytes > self.max_bytes

    def continue_from(self, events: Sequence[Event]) -> None:
        """Begin with the events of a conversation that was recorded earlier."""
        self.events += events
        self._began = monotonic() - events[-1].t

    def add(self, kind: Callable[..., Event], /, **fields: Any) -> None:
        now = monotonic()
        self.events.append(kind(t=round((self._stopped or now) - self._began, 4), **fields))
        if kind is not Stderr:
            self._last_activity = now
        self.wake()

    def stop_clock(self) -> None:
        """Leave the time from now on out of the history, while other scenarios have the agent."""
        self._stopped = monotonic()

    @contextmanager
    def running_clock(self) -> Iterator[None]:
        self._began += monotonic() - (self._stopped or monotonic())
        self._stopped = None
        try:
            yield
        finally:
            self.stop_clock()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Record why the scenario was abandoned, if it is in this block or its fault did not land."""
        try:
            yield
            if self.missed:
                raise Abandon(self.missed)
        except Abandon as abandon:
            self.add(Abandoned, status=abandon.status, reason=abandon.reason, culprit=abandon.culprit)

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
            if not await self.unless_silent(self.timeout * SHORT_WAIT, condition):
                self._give_up(
                    f"The suite stopped waiting for {waiting_for} after {self.timeout * SHORT_WAIT:g} s, because the "
                    f"agent had hung there in {MOST_HANGS} other scenarios. Run this one alone to have it judged."
                )
            return True
        came = await self.unless_silent(self.timeout, condition)
        if not came:
            self.add(TimedOut, connection=connection, waiting_for=waiting_for, seconds=self.timeout)
        return came

    async def poll(self, seconds: float, condition: Callable[[], object], every: float = 0.02) -> bool:
        """Wait for something that sends no event, such as a write to a file."""
        end = monotonic() + seconds
        while not condition():
            if monotonic() > end:
                return False
            await asyncio.sleep(every)
        return True

    async def _wait(self, condition: Callable[[], object], deadline: Callable[[], float]) -> bool:
        while True:
            if self.flooded:
                limits = f"{MAX_EVENTS:,} events or {self.max_bytes >> 20} MiB"
                last = excerpt(msgspec.json.encode(self.events[-1:])[1:-1].decode(), 300)
                self._give_up(f"The program under test sent more than a scenario may hold: {limits}. The last: {last}")
            if ending := self.watch():
                self._give_up(ending.reason, ending.culprit)
            if condition():
                return True
            left = deadline() - monotonic()
            if left <= 0:
                return False
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _WATCH_SECONDS)):
                    await self._changed.wait()

    def _give_up(self, reason: str, culprit: Culprit | None = None) -> NoReturn:
        self.events[:] = before_last_request(self.events)
        raise Abandon(reason, culprit=culprit)
