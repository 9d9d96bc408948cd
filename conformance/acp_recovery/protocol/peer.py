"""One end of a JSON-RPC connection.

Notifications are handled in the order of the wire, before the next message is read. Each request is handled in a task
of its own, so a slow one blocks nothing.
"""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json, RpcError


class ConnectionLost(ConnectionError):
    """The connection ended after a request was sent and before its response came."""


class Peer:
    """A JSON-RPC peer. Subclass it, override the `on_*` hooks that you need, and keep `listen()` running."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.closed = asyncio.Event()
        self.last_heard = monotonic()
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Json | None]] = {}
        self._handlers: set[asyncio.Task[None]] = set()

    async def on_request(self, method: str, params: Any) -> Any:
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Method not found: {method}")

    def on_notification(self, method: str, params: Any) -> None:
        pass

    def on_message(self, message: Json) -> None:
        """Sees every incoming message, in order, before it is dispatched."""

    def on_garbage(self, data: bytes, reason: str) -> None:
        pass

    async def send(self, message: Json) -> None:
        await self.channel.send(jsonrpc.encode(message))

    async def notify(self, method: str, params: Json) -> None:
        await self.send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        """Ask, and return the result. Raises RpcError, ConnectionLost, or another ConnectionError if it never left."""
        if self.closed.is_set():
            raise BrokenPipeError("the connection has ended")
        request_id = next(self._ids)
        answered = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self.send({"id": request_id, "method": method, "params": params})
            response = await answered
        finally:
            del self._pending[request_id]
        if response is None:
            raise ConnectionLost(f"the connection ended before {method} was answered")
        if response.get("error") is not None:
            raise RpcError.from_json(response["error"])
        return response.get("result")

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` in a task that belongs to this connection, as a request's handler does."""
        task = asyncio.create_task(work)
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        return task

    async def unless_silent[T](self, work: Awaitable[T], seconds: float) -> T:
        """Wait for `work`, but raise TimeoutError once nothing has been heard for `seconds`."""
        task = asyncio.ensure_future(work)
        began = monotonic()
        try:
            while not task.done():
                left = max(began, self.last_heard) + seconds - monotonic()
                if left <= 0:
                    raise TimeoutError
                await asyncio.wait([task], timeout=left)
            return task.result()
        finally:
            task.cancel()

    async def listen(self) -> None:
        """Dispatch messages until the channel ends."""
        try:
            while (data := await self.channel.receive()) is not None:
                self.last_heard = monotonic()
                self._dispatch(data)
        except ConnectionError as error:
            self.on_garbage(b"", str(error))
        finally:
            self.closed.set()
            for answered in self._pending.values():
                if not answered.done():
                    answered.set_result(None)

    def _dispatch(self, data: bytes) -> None:
        if data.isspace():
            return
        try:
            message = jsonrpc.decode(data)
        except ValueError as error:
            self.on_garbage(data, str(error))
            return
        self.on_message(message)
        if "method" not in message:
            answered = self._pending.get(message["id"])
            if answered is not None and not answered.done():
                answered.set_result(message)
        elif "id" in message:
            self.spawn(self._answer(message))
        else:
            self.on_notification(message["method"], message.get("params"))

    async def _answer(self, request: Json) -> None:
        try:
            outcome = {"result": await self.on_request(request["method"], request.get("params"))}
        except RpcError as error:
            outcome = {"error": error.to_json()}
        except Exception as error:  # The other side waits for an answer, whatever went wrong here.
            outcome = {"error": RpcError(jsonrpc.INTERNAL_ERROR, f"{type(error).__name__}: {error}").to_json()}
        try:
            jsonrpc.encode(outcome)
        except (TypeError, ValueError, RecursionError) as error:
            # Checked ahead of `send`, which a subclass may have record the message.
            reason = f"The answer could not be encoded: {type(error).__name__}: {str(error)!a}"
            outcome = {"error": RpcError(jsonrpc.INTERNAL_ERROR, reason).to_json()}
        with suppress(ConnectionError):
            await self.send({"id": request["id"], **outcome})
