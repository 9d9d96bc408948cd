"""The inside of a worker process. Its stdin is a socket, on which it gets the subject and then each job."""

import asyncio
import gc
import os
import resource
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.killing import kill_leftovers, process_tree, tag_descendants
from acp_recovery.isolation.launcher import Isolation, Launcher
from acp_recovery.isolation.mounts import unmount_disk
from acp_recovery.isolation.namespaces import enter_namespaces
from acp_recovery.isolation.sandbox import DISK_BYTES, Sandbox, remove_run_folder
from acp_recovery.isolation.shared_memory import note_shared_memory
from acp_recovery.isolation.system_tmp import NewEntries
from acp_recovery.isolation.writable import Writable
from acp_recovery.run.executor import Executor
from acp_recovery.subject import Group, Job


def main(root: Path) -> NoReturn:
    status = 0
    try:
        asyncio.new_event_loop().run_until_complete(_serve(Connection(sys.stdin.fileno()), root))
    except asyncio.CancelledError, EOFError:
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note_shared_memory(root, process_tree(os.getpid()))
        kill_leftovers(root)
        if sys.platform == "linux":
            with suppress(OSError):
                unmount_disk(root / "box")
        remove_run_folder(root)
        # Threads may still be waiting for a lock or a pipe.
        os._exit(status)


async def _serve(connection: Connection, root: Path) -> None:
    subject, shared = connection.recv()
    tag_descendants(root)
    network = subject.config.network or bool(subject.config.url)
    namespaces = enter_namespaces(network=network, services=subject.has_services)
    # Agents inherit these, so one cannot fill the machine's disk with one file, or with a core dump.
    for limit, most in ((resource.RLIMIT_FSIZE, DISK_BYTES), (resource.RLIMIT_CORE, 0)):
        soft, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (most if soft == resource.RLIM_INFINITY else min(soft, most), hard))
    # A worker on another machine has nothing to share.
    shared = Path(shared) if os.path.isdir(shared) else root
    # An agent that is already running could not see its working directory on a disk that only this worker has.
    sandbox = Sandbox(root / "box", mount=namespaces.mounts and not subject.config.url)
    writable = Writable([root, shared, *subject.writable], NewEntries(shared))
    launcher = Launcher(sandbox, namespaces, writable, network=network, began=subject.began)
    context = WorkerContext(sandbox, launcher, root, shared)
    # The suite did not start an agent that it reaches by --url.
    isolation = Isolation() if subject.config.url else launcher.isolation
    jobs = _receive_jobs(connection)
    executor = Executor(subject, context, isolation)
    gc.freeze()
    while True:
        work = await jobs.get()
        connection.send(await (executor.execute_group(work) if isinstance(work, Group) else executor.execute(work)))


def _receive_jobs(connection: Connection) -> asyncio.Queue[Job[Any] | Group[Any]]:
    """The jobs and groups as they come. The current task is cancelled when the connection ends, or on a signal."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    jobs: asyncio.Queue[Job[Any] | Group[Any]] = asyncio.Queue()

    def receive() -> None:
        try:
            while True:
                loop.call_soon_threadsafe(jobs.put_nowait, connection.recv())
        finally:
            loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, task.cancel)
    threading.Thread(target=receive, daemon=True).start()
    return jobs


if __name__ == "__main__":
    main(Path(sys.argv[1]))
