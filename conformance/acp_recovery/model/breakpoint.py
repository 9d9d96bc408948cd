"""Holds a turn at the point where its fault is to land."""

import asyncio
from collections import Counter

from acp_recovery.history.recorder import Recorder
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import MODEL_FAULTS, Turn


class Breakpoint:
    """A point in a turn. It fires once, and is `holding` while the agent waits on it. `call` is the tool call there."""

    def __init__(self, step: Turn, recorder: Recorder) -> None:
        self.step = step
        self.reached = self.holding = False
        self.call: Label | None = None
        self._recorder = recorder
        # The model injects its own faults, and holds nothing for them.
        self._fired = step.by in MODEL_FAULTS
        self._passes: Counter[str] = Counter()
        self._released = asyncio.Event()

    def fires_at(self, point: str, nth: int | None = None) -> bool:
        """Whether to stop here, now that the turn has reached `point` for the `nth` time, or by default once more."""
        self._passes[point] += 1
        fires = not self._fired and (point, nth or self._passes[point]) == (self.step.at, self.step.nth)
        self._fired |= fires
        return fires

    async def hold(self) -> None:
        self.reached = self.holding = True
        self._recorder.wake()
        try:
            await self._released.wait()
        finally:
            self.holding = False
            self._recorder.wake()

    def release(self) -> None:
        self._released.set()
