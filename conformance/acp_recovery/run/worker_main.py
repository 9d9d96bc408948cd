"""The inside of a lab: see `lab`."""

import asyncio
import fcntl
import gc
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from acp_recovery.isolation.killing import kill_descendants, kill_dwellers
from acp_recovery.isolation.namespaces import Isolation, isolate, unmount_disk
from acp_recovery.isolation.sandbox import DISK_BYTES, Sandbox, remove_tree
from acp_recovery.run.worker import Outcome, Setup, read_frame, write_frame


@dataclass(frozen=True)
class Room:
    """`scratch` is the bench's own folder, outside the sandbox."""

    setup: Setup
    sandbox: Sandbox
    scratch: Path
    shared: Path
    isolation: Isolation

    @asynccontextmanager
    async def company(self, *, alone: bool) -> AsyncIterator[None]:
        """Run beside the other labs' jobs, or wait until there are none and keep new ones out."""
        with (self.shared / "door").open("a") as door, (self.shared / "floor").open("a") as floor:
            # Whoever waits to be alone holds the door, or a steady flow of others would keep it waiting for ever.
            await asyncio.to_thread(fcntl.flock, door, fcntl.LOCK_EX)
            await asyncio.to_thread(fcntl.flock, floor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            fcntl.flock(door, fcntl.LOCK_UN)
            yield


Bench = Callable[[bytes], Awaitable[Outcome]]


def serve(open_bench: Callable[[Room], Awaitable[Bench]]) -> NoReturn:
    root, status = Path(sys.argv[1]), 0
    try:
        if (first := read_frame(sys.stdin.buffer)) is not None:
            asyncio.new_event_loop().run_until_complete(_work(_furnish(root, first), open_bench))
    except asyncio.CancelledError:
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_descendants()
        if sys.platform == "linux":
            with suppress(OSError):
                unmount_disk(root / "box")
        else:
            kill_dwellers(root)
        remove_tree(root)
        # Threads may still be waiting for a lock or a pipe.
        os._exit(status)


def _furnish(root: Path, encoded_setup: bytes) -> Room:
    setup = msgspec.msgpack.decode(encoded_setup, type=Setup)
    isolation = isolate(network=setup.network)
    # Agents inherit these, so one cannot fill the machine's disk with one file, or with a core dump.
    for limit, most in ((resource.RLIMIT_FSIZE, DISK_BYTES), (resource.RLIMIT_CORE, 0)):
        soft, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (most if soft == resource.RLIM_INFINITY else min(soft, most), hard))
    # A worker on another machine has nothing to share.
    shared = Path(setup.shared) if Path(setup.shared).is_dir() else root
    gc.freeze()
    return Room(setup, Sandbox(root / "box", isolation), root, shared, isolation)


async def _work(room: Room, open_bench: Callable[[Room], Awaitable[Bench]]) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    jobs: asyncio.Queue[bytes] = asyncio.Queue()

    def read_jobs() -> None:
        while (job := read_frame(sys.stdin.buffer)) is not None:
            loop.call_soon_threadsafe(jobs.put_nowait, job)
        loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, task.cancel)
    threading.Thread(target=read_jobs, daemon=True).start()
    bench = await open_bench(room)
    while True:
        outcome = await bench(await jobs.get())
        outcome = msgspec.structs.replace(outcome, isolation=room.isolation.describe())
        write_frame(sys.stdout.fileno(), msgspec.msgpack.encode(outcome))
