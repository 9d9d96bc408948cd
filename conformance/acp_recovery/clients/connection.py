"""The faulty agent on one connection. It is a correct agent, but for the fault that lands on a request."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from acp_recovery.clients.padding import PaddedPeer, padding
from acp_recovery.clients.state import FaultyAgentState, Message, Session
from acp_recovery.faults import Effect
from acp_recovery.history.client_view import RESTORES, read_prompt
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig
from acp_recovery.protocol.publishing import Updates
from acp_recovery.protocol.requests import replays, text_block

BURST_UPDATES = 5000
HUGE_LINE_BYTES = 20 * 1024 * 1024
# A slow load takes this many times the client's patience, in this many even steps.
_SLOWNESS, _SLOW_STEPS = 1.5, 30
_INFO = {"name": "acp-recovery-faulty-agent", "version": "1"}


class FaultyAgentConnection(PaddedPeer):
    def __init__(self, channel: Channel, number: int, state: FaultyAgentState, end: Callable[[], None]) -> None:
        super().__init__(channel, number, state.recorder)
        self._state, self._end = state, end
        self._updates = Updates(state.scenario.protocol)
        self._open: set[str] = set()
        self._restores = 0

    def die(self) -> None:
        self.ending = True
        self._end()

    async def on_request(self, method: str, params: Any) -> Any:
        try:
            if self.ending:
                raise BrokenPipeError
            return await self._serve(method, params)
        except ConnectionError:
            raise asyncio.CancelledError from None
        except RpcError:
            raise
        except Exception as crash:
            self.recorder.crashes.append(crash)
            raise

    async def _serve(self, method: str, params: Any) -> Any:
        version = self._updates.version
        match method:
            case "initialize":
                return self._introduce(dig(params, "protocolVersion"))
            case "authenticate" | "auth/login":
                return {}
            case "session/new":
                session = self._state.create()
                self._open.add(session.id)
                return {"sessionId": session.id}
            case "session/prompt":
                return await self._prompt(params)
            case "session/list" if version > 1:
                return {"sessions": []}
            case "session/close" if version > 1:
                self._open.discard(str(dig(params, "sessionId")))
                return {}
        offers = self._state.scenario.offers if version == 1 else {"resume"}
        if method in RESTORES and method.removeprefix("session/") in offers:
            return await self._restore(str(dig(params, "sessionId")), replay=replays(method, params))
        return await super().on_request(method, params)

    def _introduce(self, asked: Any) -> Json:
        if self._updates.version > 1:
            if asked == 1:
                self.recorder.missed = "The client has the feature v2, but asked the agent for version 1."
            return {"protocolVersion": 2, "info": _INFO, "capabilities": {"session": {}}}
        offers = self._state.scenario.offers
        offered = {
            "loadSession": "load" in offers,
            "promptCapabilities": {"embeddedContext": True},
            "sessionCapabilities": {"resume": {}} if "resume" in offers else {},
        }
        return {"protocolVersion": 1, "agentInfo": _INFO, "agentCapabilities": offered, "authMethods": []}

    async def _restore(self, session_id: str, *, replay: bool) -> Json | None:
        ordinal = self._restores = self._restores + 1
        fault = self._state.take_fault("restore")
        effect = fault.effect if fault else None
        if fault and effect == "error":
            raise _failure(fault.code)
        if fault and effect == "miss":
            self._state.sessions.clear()
            self._state.miss_code = fault.code
        if effect == "hang":
            await self.closed.wait()
            raise BrokenPipeError
        session = self._state.find(session_id)
        updates = self._replay(session, effect) if replay else []
        if fault and effect in ("die", "fail-half-way"):
            await self._publish(session, updates[: len(updates) // 2])
            raise self._death() if effect == "die" else _failure(fault.code)
        for update in updates:
            if effect == "slow":
                await asyncio.sleep(self._state.patience * _SLOWNESS / len(updates))
            if ordinal != self._restores:
                # No client could tell the rest of this replay from what follows the later one.
                raise RpcError(jsonrpc.INVALID_REQUEST, "A later restore took the place of this one")
            await self._publish(session, [update])
        await self._publish(
            session, [*(self._updates.replay_complete() if replay else []), *self._updates.state("idle")]
        )
        self._open.add(session.id)
        return None if effect == "null" else {}

    def _replay(self, session: Session, effect: Effect | None) -> list[Json]:
        parts = {"burst": BURST_UPDATES, "slow": _SLOW_STEPS}.get(effect or "", 0)
        updates = []
        for message in session.messages:
            if parts and message is session.messages[-1]:
                updates += self._chunks(message, parts)
            else:
                updates += self._updates.message(message.role, message.id, message.text)
        return updates

    async def _prompt(self, params: Any) -> Json:
        session, (text, _) = self._state.find(str(dig(params, "sessionId"))), read_prompt(params)
        if session.id not in self._open:
            raise RpcError(jsonrpc.NOT_FOUND, "Session not found on this connection", {"sessionId": session.id})
        fault = (
            self._state.take_fault("prompt", "seed") if self._state.is_seed(text) else self._state.take_fault("prompt")
        )
        effect = fault.effect if fault else None
        if fault and effect == "error":
            raise _failure(fault.code)
        if effect == "die-unread":
            raise self._death()
        if self._updates.version == 1:
            await self._answer_message(session, session.add("user", text), effect)
            return {"stopReason": "end_turn"}
        key = dig(params, "idempotencyKey")
        if not isinstance(key, str) or (message := session.keys.get(key)) is None:
            message = session.add("user", text)
            session.unanswered.add(message.id)
        if isinstance(key, str):
            session.keys[key] = message
        # It starts once the response is written.
        self.spawn(self._run(session, message, effect))
        return {"messageId": message.id}

    async def _run(self, session: Session, message: Message, effect: Effect | None) -> None:
        with suppress(ConnectionError):
            if message.id in session.unanswered:
                echo = self._updates.message("user", message.id, message.text)
                await self._publish(session, [*echo, *self._updates.state("running")])
                await self._answer_message(session, message, effect)
                session.unanswered.discard(message.id)
            await self._publish(session, self._updates.state("idle", stopReason="end_turn"))

    async def _answer_message(self, session: Session, message: Message, effect: Effect | None) -> None:
        answer = session.add("agent", self._state.answer_to(message.text, HUGE_LINE_BYTES * (effect == "huge-line")))
        chunks = self._chunks(answer, BURST_UPDATES if effect == "burst" else 2)
        if effect == "die":
            session.messages.remove(answer)
            await self._publish(session, chunks[:1])
            raise self._death()
        await self._publish(session, chunks)

    def _chunks(self, message: Message, parts: int) -> list[Json]:
        """A message as `parts` chunks: all but its last word, then filler, then that word."""
        head, _, tail = message.text.rpartition(" ")
        [shape] = self._updates.chunks(message.role, message.id, "")
        return [shape | {"content": text_block(text)} for text in (f"{head} ", *[padding(3)] * (parts - 2), tail)]

    async def _publish(self, session: Session, updates: Iterable[Json]) -> None:
        for update in updates:
            await self.notify("session/update", {"sessionId": session.id, "update": update})

    def _death(self) -> ConnectionError:
        self.die()
        return BrokenPipeError()


def _failure(code: int) -> RpcError:
    return RpcError(code, "Authentication required" if code == jsonrpc.AUTH_REQUIRED else "Internal error")
