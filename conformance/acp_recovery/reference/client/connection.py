"""One connection to an agent. It tells a turn's output from replayed history, and knows when a turn has ended."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, Json, RpcError, dig
from acp_recovery.protocol.peer import ConnectionLost, Peer
from acp_recovery.protocol.publishing import Updates
from acp_recovery.protocol.requests import Capabilities, McpServer, Request, Requests, permission_answer, text_block
from acp_recovery.protocol.updates import (
    BUSY_STATES,
    FINAL_STATUSES,
    Other,
    State,
    Text,
    ToolUpdate,
    Update,
    read_update,
)
from acp_recovery.reference.client.settings import SessionSettings, unreported


class Listener(Protocol):
    def on_update(self, update: Update) -> None: ...

    def on_replayed(self, update: Update) -> None: ...

    async def permit(self, request: Json) -> bool: ...


class PendingTurn:
    """What has come of a prompt. In v2 nothing belongs to it until the agent has accepted it or begun to run."""

    def __init__(self, *, begun: bool) -> None:
        self.begun = begun
        self.worked = False
        self.ended = asyncio.Event()
        self.stop_reason: str | None = None
        self._messages: dict[str | int, list[str]] = {}
        self._tool_calls = 0
        self._statuses: dict[str, str | None] = {}

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, map("".join, self._messages.values())))

    @property
    def open_calls(self) -> list[str]:
        return [call_id for call_id, status in self._statuses.items() if status not in FINAL_STATUSES]

    def take(self, update: Update) -> bool:
        """Whether the update is part of this turn."""
        if isinstance(update, State) and update.state in BUSY_STATES:
            self.begun = self.worked = True
        if not self.begun or self.ended.is_set():
            return False
        match update:
            # An idle state before any work is a repeated snapshot.
            case State("idle", reason) if self.worked:
                self.stop_reason = reason
                self.ended.set()
            case Text("agent", text, message_id, replaces):
                self.worked = True
                # Without ids, a tool call is what parts one message from the next.
                chunks = self._messages.setdefault(message_id or self._tool_calls, [])
                if replaces:
                    chunks.clear()
                chunks.append(text)
            case ToolUpdate(call_id, creates, _, status):
                self._tool_calls += creates
                if creates or status:
                    self._statuses[call_id] = status or self._statuses.get(call_id)
        return True


class Connection(Peer):
    def __init__(self, channel: Channel, listener: Listener) -> None:
        super().__init__(channel)
        self.agent = Capabilities()
        self.session_id: str | None = None
        self.settings = SessionSettings()
        self._listener = listener
        self._turn: PendingTurn | None = None
        self._replayed = 0
        self._idle = asyncio.Event()
        self._deciding: set[asyncio.Future[bool]] = set()
        self._listening = asyncio.create_task(self.listen())

    @property
    def requests(self) -> Requests:
        return Requests(self.agent.version)

    async def call(self, request: Request, silence: float) -> Any:
        return await self._wait(self.request(*request), silence)

    async def create(self, cwd: str, servers: Sequence[McpServer], silence: float) -> str:
        result = await self.call(self.requests.new_session(cwd, servers), silence)
        if not isinstance(session_id := dig(result, "sessionId"), str):
            raise RpcError(INTERNAL_ERROR, "session/new was answered without a session id")
        self.session_id, self.settings = session_id, SessionSettings()
        self.settings.see(result)
        return session_id

    async def restore(self, request: Request, silence: float, late_replay: float) -> int:
        """Returns how many updates of the conversation were replayed, once the session is ready for a prompt."""
        self.session_id, self._replayed, self.settings = request[1]["sessionId"], 0, SessionSettings()
        self._idle.set()
        self.settings.see(await self.call(request, silence))
        # Some agents respond first and replay afterwards. v1 has no barrier for that but a moment's quiet.
        with suppress(TimeoutError):
            async with asyncio.timeout(silence):
                await self.unless_silent(self.closed.wait(), late_replay)
        # A v2 turn can outlive its connection; its end must not be taken for the end of the next one.
        await self._wait(self._until(self._idle), silence)
        if self.closed.is_set():
            raise ConnectionLost("the connection ended as the session was restored")
        return self._replayed

    async def set(self, session_id: str, name: str, value: str, silence: float) -> None:
        """Give a setting this value, unless the agent has said that it has it."""
        setting = self.settings.find(name) or unreported(name, self.agent.version)
        if setting.current != value:
            result = await self.call(self.requests.set_setting(session_id, setting.name, value), silence)
            self.settings.note(setting, value)
            self.settings.see(result)

    async def prompt(self, session_id: str, text: str, silence: float) -> PendingTurn:
        turn = self._turn = PendingTurn(begun=self.agent.version == 1)
        try:
            result = await self.call(self.requests.prompt(session_id, [text_block(text)]), silence)
            if self.agent.version == 1:
                reason = dig(result, "stopReason")
                turn.stop_reason = reason if isinstance(reason, str) else None
            else:
                await self._wait(self._until(turn.ended), silence)
        except BaseException:
            # The connection of a failed turn is closed, so no later update can end these calls.
            for call_id in turn.open_calls:
                failed = Updates(self.agent.version).status(call_id, "failed")
                self._listener.on_update(read_update(failed, self.agent.version))
            raise
        finally:
            self._turn = None
        return turn

    async def cancel(self) -> None:
        if self._turn is not None and self.session_id is not None:
            with suppress(ConnectionError):
                await self.notify(*self.requests.cancel(self.session_id))
            self._drop_decisions()

    async def close(self) -> None:
        """End the connection. Raises what a listener's hook raised, if that is what ended it."""
        self._drop_decisions()
        self._listening.cancel()
        await self.channel.close()
        await asyncio.wait([self._listening])
        if not self._listening.cancelled():
            self._listening.result()

    def on_message(self, message: Json) -> None:
        if self._turn is not None and "result" in message:
            self._turn.begun = True
            # Updates that are read along with a v1 response come before `prompt` wakes, and are no part of the turn.
            if self.agent.version == 1:
                self._turn.ended.set()

    def on_notification(self, method: str, params: Any) -> None:
        if method != "session/update" or dig(params, "sessionId") != self.session_id:
            return
        update = read_update(dig(params, "update"), self.agent.version)
        if isinstance(update, State):
            (self._idle.set if update.state == "idle" else self._idle.clear)()
        elif isinstance(update, Other):
            self.settings.see(update.fields)
        if self._turn is not None and self._turn.take(update):
            self._listener.on_update(update)
        else:
            self._replayed += isinstance(update, Text | ToolUpdate)
            self._listener.on_replayed(update)

    async def on_request(self, method: str, params: Any) -> Any:
        if method != "session/request_permission":
            return await super().on_request(method, params)
        decision = asyncio.ensure_future(self._listener.permit(params))
        self._deciding.add(decision)
        await asyncio.wait([decision])
        self._deciding.discard(decision)
        self.last_heard = monotonic()
        if decision.cancelled():
            return {"outcome": {"outcome": "cancelled"}}
        return permission_answer(params, allow=decision.result())

    def _drop_decisions(self) -> None:
        for decision in self._deciding:
            decision.cancel()

    async def _wait[T](self, work: Awaitable[T], silence: float) -> T:
        """Wait for `work`, unless the agent goes silent. Waiting for the user's permission is not silence."""
        task = asyncio.ensure_future(work)
        try:
            while True:
                with suppress(TimeoutError):
                    return await self.unless_silent(asyncio.shield(task), silence)
                if task.done():
                    return task.result()
                if not self._deciding:
                    raise TimeoutError(f"the agent was silent for {silence:g} s")
        finally:
            task.cancel()

    async def _until(self, event: asyncio.Event) -> None:
        waits = [asyncio.create_task(each.wait()) for each in (event, self.closed)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if self.closed.is_set() and not event.is_set():
            raise ConnectionLost("the connection ended before the turn did")
