"""What a worker process gives the scenarios that it runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
lazy import fcntl  # Windows has none, and must get as far as being told so.

from acp_recovery.isolation.launcher import Launcher
from acp_recovery.isolation.sandbox import Sandbox


@dataclass(frozen=True)
class WorkerContext:
    """A worker's sandbox and launcher, its own `scratch` folder, and the folder that all workers of the run share."""

    sandbox: Sandbox
    launcher: Launcher
    scratch: Path
    shared: Path

    @asynccontextmanager
    async def machine_lock(self, *, exclusive: bool) -> AsyncIterator[None]:
        """Run beside the other workers' scenarios, or wait until there are none and keep new ones out."""
        with (self.shared / "queue.lock").open("a") as queue, (self.shared / "machine.lock").open("a") as machine:
            # Whoever waits for the machine holds the queue, or a steady flow of others would keep it waiting for ever.
            await asyncio.to_thread(fcntl.flock, queue, fcntl.LOCK_EX)
            await asyncio.to_thread(fcntl.flock, machine, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            fcntl.flock(queue, fcntl.LOCK_UN)
            yield
