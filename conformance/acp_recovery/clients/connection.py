"""The faulty agent on one connection. It is a correct agent, but for the fault that lands on a request."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from acp_recovery.clients.padding import PaddedPeer
from acp_recovery.clients.state import FaultyAgentState, Message, Session
from acp_recovery.clients.updates import BURST_UPDATES, HUGE_LINE_BYTES, FaultyUpdates
from acp_recovery.faults import Effect
from acp_recovery.history.client_choices import SETTERS
from acp_recovery.history.client_view import read_prompt
from acp_recovery.history.events import DID_NOT_LAND
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig
from acp_recovery.protocol.requests import RESTORES, replays

# A slow load takes this many times the client's patience.
_SLOWNESS = 1.5
_INFO = {"name": "acp-recovery-faulty-agent", "version": "1"}


class FaultyAgentConnection(PaddedPeer):
    def __init__(self, channel: Channel, number: int, state: FaultyAgentState, end: Callable[[], None]) -> None:
        super().__init__(channel, number, state.recorder)
        self._state, self._end = state, end
        self._updates = FaultyUpdates(state.scenario.protocol)
        self._open: set[str] = set()
        self._restores = 0
        self._behind_response: list[Json] = []

    def die(self) -> None:
        self.ending = True
        self._end()

    async def send(self, message: Json) -> None:
        # A late replay shares one write with the response, so it is there before the client can send a prompt.
        behind, self._behind_response = self._behind_response, []
        await self.send_together([message, *behind])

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
                return {"sessionId": session.id, **self._settings_of(session)}
            case "session/prompt":
                return await self._prompt(params)
            case "session/list" if version > 1:
                return {"sessions": []}
            case "session/close" if version > 1:
                self._open.discard(str(dig(params, "sessionId")))
                return {}
        if method in SETTERS and self._state.scenario.chooses:
            return self._set(method, params)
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

    def _open_session(self, params: Any) -> Session:
        session = self._state.find(str(dig(params, "sessionId")))
        if session.id not in self._open:
            raise RpcError(jsonrpc.NOT_FOUND, "Session not found on this connection", {"sessionId": session.id})
        return session

    def _settings_of(self, session: Session) -> Json:
        return session.settings.describe(self._updates.version) if self._state.scenario.chooses else {}

    def _set(self, method: str, params: Any) -> Json:
        session = self._open_session(params)
        if fault := self._state.take_fault("setting"):
            raise self._death() if fault.effect == "die" else _failure(fault.code)
        session.settings.change(method, params)
        return session.settings.options(self._updates.version) if method == "session/set_config_option" else {}

    async def _restore(self, session_id: str, *, replay: bool) -> Json | None:
        if not self._state.scenario.reloads and session_id in self._open and session_id in self._state.sessions:
            raise RpcError(jsonrpc.INVALID_PARAMS, f"Session {session_id} is already loaded")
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
        updates = self._updates.replay(session, effect) if replay else []
        if fault and effect in ("die", "fail-half-way"):
            await self._publish(session, updates[: len(updates) // 2])
            raise self._death() if effect == "die" else _failure(fault.code)
        ending = [*(self._updates.replay_complete() if replay else []), *self._updates.state("idle")]
        if effect == "late":
            if not updates:
                self.recorder.missed = f"{DID_NOT_LAND}: the restore had no history to send late."
            self._behind_response = [self._notification(session, update) for update in [*updates, *ending]]
        else:
            await self._stream_replay(session, updates, ordinal, slow=effect == "slow")
            await self._publish(session, ending)
        self._open.add(session.id)
        return None if effect == "null" else self._settings_of(session)

    async def _stream_replay(self, session: Session, updates: list[Json], ordinal: int, *, slow: bool) -> None:
        for update in updates:
            if slow:
                await asyncio.sleep(self._state.patience * _SLOWNESS / len(updates))
            if ordinal != self._restores:
                # No client could tell the rest of this replay from what follows the later one.
                raise RpcError(jsonrpc.INVALID_REQUEST, "A later restore took the place of this one")
            await self._publish(session, [update])

    async def _prompt(self, params: Any) -> Json:
        session, (text, _) = self._open_session(params), read_prompt(params)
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
        if effect == "die-mid-call":
            await self._publish(session, self._updates.tool_run(self._state.new_call(), finishes=False))
            raise self._death()
        answer = session.add("agent", self._state.answer_to(message.text, HUGE_LINE_BYTES * (effect == "huge-line")))
        if self._state.step.tool:
            answer.call = self._state.new_call()
            await self._publish(session, self._updates.tool_run(answer.call, finishes=True))
        chunks = self._updates.split(answer, BURST_UPDATES if effect == "burst" else 2)
        if effect == "die":
            session.messages.remove(answer)
            await self._publish(session, chunks[:1])
            raise self._death()
        await self._publish(session, chunks)

    async def _publish(self, session: Session, updates: Iterable[Json]) -> None:
        for update in updates:
            await self.send(self._notification(session, update))

    def _notification(self, session: Session, update: Json) -> Json:
        if not self._state.scenario.message_ids:
            update = {key: value for key, value in update.items() if key != "messageId"}
        return {"method": "session/update", "params": {"sessionId": session.id, "update": update}}

    def _death(self) -> ConnectionError:
        self.die()
        return BrokenPipeError()


def _failure(code: int) -> RpcError:
    return RpcError(code, "Authentication required" if code == jsonrpc.AUTH_REQUIRED else "Internal error")
