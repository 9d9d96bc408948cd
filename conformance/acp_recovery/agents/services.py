"""The profile's services in one worker. Each scenario gets them new and empty, and they outlive the agent's crashes.

A service has a HOME of its own, outside the agent's sandbox. So no fault finds its files, and its disk is never full.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from acp_recovery.config.services import SERVICE_PORT, Service, port_variables
from acp_recovery.config.target import Target
from acp_recovery.config.variables import fill
from acp_recovery.history.events import first_timeout
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.helper import Helper
from acp_recovery.isolation.launcher import Start
from acp_recovery.isolation.ports import accepts_connections, claim_port
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.isolation.shared_memory import (
    keep_noting_shared_memory,
    note_shared_memory,
    remove_shared_memory,
    track_shared_memory,
)
from acp_recovery.text import quoted

STOP_SECONDS = 2.0
_POLL_SECONDS = 0.01

# Gives the function that starts programs with this sandbox and these variables.
Starter = Callable[[Sandbox, dict[str, str]], Start]


class _Server:
    """One service. Its HOME is kept as `setup` left it, so that this runs once in a worker."""

    def __init__(self, service: Service, number: int, scratch: Path, output: Path) -> None:
        self.sandbox = Sandbox(scratch / f"db{number}")
        self._process: Helper | None = None
        self._service, self._prepared, self._output = service, scratch / f"db{number}-prepared", output / str(number)
        self._name = quoted(service.title)
        self._port, self._listened = 0, False
        self._in_use: Helper | None = None

    async def set_up(
        self, port: int, variables: dict[str, str], files: Mapping[str, str], starter: Starter, recorder: Recorder
    ) -> None:
        variables = variables | {"home": str(self.sandbox.home)}
        self._port, self._start = port, starter(self.sandbox, variables)
        self._commands = fill(self._service.commands, variables | {SERVICE_PORT: port})
        words = [word for command in self._commands.values() for word in command]
        # No others, since a program such as initdb wants an empty folder.
        named = {name: text for name, text in files.items() if any(f"{self.sandbox.home}/{name}" in w for w in words)}
        if self._prepared.exists():
            self.sandbox.restore(self._prepared)
        else:
            self.sandbox.reset({})
        self.sandbox.write(fill(named, variables))
        if self._service.setup and not self._prepared.exists():
            setup = self._run("setup", "The setup of the service")
            await setup.finish(recorder)
            if setup.status:
                raise setup.failure(f"{setup.ending}.")
            self.sandbox.save(self._prepared)

    async def start(self, recorder: Recorder) -> None:
        self._process = process = self._run("command", "The service")
        deadline = monotonic() + recorder.timeout
        while (waits_for := await self._why_not_ready(recorder, deadline - monotonic())) or process.status is not None:
            if await recorder.within(_POLL_SECONDS, lambda: process.status is not None):
                stay = "" if process.status else " It must stay in the foreground."
                raise process.failure(f"{process.ending} as it started.{stay}")
            if monotonic() > deadline:
                late = f"was not ready in {recorder.timeout:g} s. If it is only slow, raise --timeout."
                raise Abandon(f"{process.failure(late).reason}\n{waits_for}", culprit="service")
        self._in_use, self._listened = process, not self._service.ready or accepts_connections(self._port)

    async def stop(self, recorder: Recorder) -> None:
        process, self._process, self._in_use = self._process, None, None
        if process is not None:
            process.terminate()
            await recorder.poll(STOP_SECONDS, lambda: process.status is not None, every=_POLL_SECONDS)

    def death(self) -> Abandon | None:
        process = self._in_use
        return None if process is None or process.status is None else self._lost(process, process.ending)

    async def outage(self, recorder: Recorder) -> Abandon | None:
        """Why it can no longer be used, if so. A script that started it may live on after it."""
        if (process := self._in_use) is None or process.status is not None:
            return self.death()
        if self._listened and not accepts_connections(self._port):
            await recorder.poll(STOP_SECONDS / 4, self.death)
            return self.death() or self._lost(process, "stopped listening")
        if first_timeout(recorder.events):
            with suppress(Abandon):  # It has died meanwhile, or the scenario is past a limit.
                if killing.is_stopped(process.popen.pid) or await self._why_not_ready(recorder, recorder.timeout):
                    return self._lost(process, "stopped answering")
        return self.death()

    def _lost(self, process: Helper, how: str) -> Abandon:
        stay = " It must stay in the foreground." if process.status == 0 and accepts_connections(self._port) else ""
        return process.failure(f"{how} while the agent needed it, so the agent was not judged.{stay}")

    async def _why_not_ready(self, recorder: Recorder, seconds: float) -> str:
        if not self._service.ready:
            return "" if accepts_connections(self._port) else "It never listened on ${service_port}."
        ready = self._run("ready", "The `ready` command of the service")
        # A last try that is cut short would hide what the earlier ones said.
        if not await ready.ends_within(max(seconds, 1.0), recorder):
            return "Its `ready` command did not end."
        return f"Its `ready` command {ready.ending}.{ready.describe_output()}" if ready.status else ""

    def _run(self, key: str, title: str) -> Helper:
        helper = partial(Helper, f"{title} {self._name}", "service")
        return helper(self._commands[key], self.sandbox.home, self._start, self._output.with_suffix(f".{key}"))


class Services:
    """`sessions` has those of the services' processes, which the agent's end must spare."""

    def __init__(self, target: Target, context: WorkerContext, output: Path) -> None:
        self.sessions: set[int] = set()
        self._profile, self._context = target.profile, context
        self._servers = [_Server(each, n, context.scratch, output) for n, each in enumerate(target.services, 1)]
        self._claims: Sequence[socket.socket] = ()
        self._noting: asyncio.Task[None] | None = None
        if self._servers:
            track_shared_memory(context.scratch)

    @property
    def folders(self) -> list[Path]:
        return [server.sandbox.root for server in self._servers]

    def new_ports(self) -> dict[str, str]:
        """The variables for the next start. Not every server can listen again on a port that it has just used."""
        for claim in self._claims:
            claim.close()
        self._claims = [claim_port() for _ in self._servers]
        names = port_variables(self._profile.service)
        return {name: str(self._ports[index]) if self._servers else "" for name, index in names.items()}

    async def start(self, variables: dict[str, str], starter: Starter, recorder: Recorder) -> None:
        """Start each in turn, once the one before it is ready."""
        if self._servers:
            self._noting = asyncio.create_task(keep_noting_shared_memory(self._context.scratch))
        for server, port in zip(self._servers, self._ports, strict=True):
            try:
                await server.set_up(port, variables, self._profile.files, starter, recorder)
                killing.kill_descendants(self.sessions)
                await server.start(recorder)
            except Abandon as failure:
                await self.stop(recorder)
                raise Abandon(failure.reason.strip(), culprit=failure.culprit or "service") from None
            self.sessions |= {session for session, _ in killing.children_by_session()}
            note_shared_memory(self._context.scratch, killing.process_tree(os.getpid()))
            self._link_sockets(server.sandbox.home)

    def death(self) -> Abandon | None:
        return next(filter(None, (server.death() for server in self._servers)), None)

    async def check(self, recorder: Recorder) -> None:
        """Abandon the scenario if a service has failed. It is not known since when, so nothing of the history stays."""
        for server in self._servers:
            if outage := await server.outage(recorder):
                recorder.events.clear()
                raise outage

    async def stop(self, recorder: Recorder) -> None:
        """End them and all else that runs. SIGTERM comes first, so that each can give back its shared memory."""
        if self._noting is None:
            return
        self._noting.cancel()
        self._noting = None
        note_shared_memory(self._context.scratch, killing.process_tree(os.getpid()))
        for server in reversed(self._servers):
            await server.stop(recorder)
        self.sessions.clear()
        killing.kill_descendants()
        remove_shared_memory(self._context.scratch)

    @property
    def _ports(self) -> list[int]:
        return [claim.getsockname()[1] for claim in self._claims]

    def _link_sockets(self, home: Path) -> None:
        """Make `${home}/x.sock` mean the same socket to the agent as to the service."""
        for path in filter(Path.is_socket, home.iterdir()):
            with suppress(FileExistsError):
                (self._context.sandbox.home / path.name).symlink_to(path)
