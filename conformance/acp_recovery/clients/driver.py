"""One run of a client's driver, which the suite talks to in JSON-RPC on its stdio."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp_recovery.clients.padding import PaddedPeer
from acp_recovery.history.events import DRIVER
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.launcher import Start
from acp_recovery.isolation.process import Process
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig
from acp_recovery.text import excerpt
from acp_recovery.transports.stdio import Pipes

_CLOSING_SECONDS = 15.0
_CONTRACT = "The driver's contract is in docs/recovering-clients.md."
# The fields that each of the driver's notifications must have.
_NOTIFICATIONS: dict[str, dict[str, type]] = {
    "output": {"text": str},
    "lost": {"text": str},
    "reset": {"setting": str, "text": str},
    "tool": {"id": str, "pending": bool},
}


class Driver(PaddedPeer):
    def __init__(self, process: Process, pipes: Pipes, recorder: Recorder) -> None:
        super().__init__(pipes, DRIVER, recorder)
        self.process, self._pipes = process, pipes
        self._violation = ""

    @classmethod
    async def start(cls, number: int, command: Sequence[str], cwd: Path, start: Start, recorder: Recorder) -> Driver:
        process = Process(number, command, cwd, start, recorder, stdio=True)
        await process.watch()
        return cls(process, await Pipes.of(process.popen), recorder)

    async def require(self, method: str, params: Json, purpose: str) -> None:
        """Send a request without which the scenario cannot go on."""
        outcome = await self.ask(method, params)
        if isinstance(outcome, RpcError):
            raise Abandon(f"The driver could not {purpose}: {excerpt(outcome.message, 1000)}")
        if isinstance(outcome, Exception):
            raise Abandon(f"The driver did not answer `{method}`: {outcome}.{await self.process.describe_exit()}")

    async def ask(self, method: str, params: Json, give_up: Callable[[], bool] = lambda: False) -> Any:
        """Send a request to the driver. Returns its result, or the exception that came instead."""
        asking = asyncio.create_task(self.request(method, params))
        asking.add_done_callback(lambda _: self.recorder.wake())
        try:
            await self.recorder.expect(lambda: asking.done() or self._violation or give_up(), DRIVER, method)
            if self._violation:
                raise Abandon(f"{self._violation} {_CONTRACT}")
            if not asking.done():
                return TimeoutError(f"nothing came for {self.recorder.timeout:g} s")
            error = asking.exception()
            return (
                ConnectionError("its output ended") if isinstance(error, ConnectionError) else error or asking.result()
            )
        finally:
            asking.cancel()

    async def close(self) -> None:
        """End its input, which asks it to close the client, and wait for it to exit."""
        self.ending = True
        self.process.note_children()
        with suppress(OSError):
            await self._pipes.close()
        await self.recorder.within(_CLOSING_SECONDS, lambda: self.process.status is not None)

    async def discard(self) -> None:
        await super().discard()
        await self.process.kill()
        self._pipes.discard()

    def on_notification(self, method: str, params: Any) -> None:
        if method not in _NOTIFICATIONS:
            self._violation = f'The driver sent "{excerpt(method, 60)}", which is none of: {", ".join(_NOTIFICATIONS)}.'
        for name, kind in _NOTIFICATIONS.get(method, {}).items():
            if not isinstance(dig(params, name), kind):
                wanted = "a string" if kind is str else "true or false"
                self._violation = f'The driver sent "{method}", whose `{name}` must be {wanted}.'

    def on_garbage(self, data: bytes, reason: str) -> None:
        super().on_garbage(data, reason)
        line = excerpt(data[:800].decode(errors="replace"))
        self._violation = f"The driver wrote a line to stdout that is {reason}: {line}\nLogs belong on stderr."
