"""One client's connection: the ACP methods of v1 and v2."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig
from acp_recovery.protocol.peer import Peer
from acp_recovery.protocol.publishing import Updates
from acp_recovery.reference.agent import params as shapes
from acp_recovery.reference.agent.params import read, user_entry
from acp_recovery.reference.agent.session import Session
from acp_recovery.reference.agent.settings import MODE
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.agent.turn import CLEAR, COMPACT
from acp_recovery.reference.recovery import ToolCall

if TYPE_CHECKING:
    from acp_recovery.reference.agent.agent import Agent

INFO = {"name": "acp-recovery-reference", "version": "1"}
COMMANDS = [
    {"name": COMPACT, "description": "Replace the model's context with a summary"},
    {"name": CLEAR, "description": "Empty the model's context"},
]


class Connection(Peer):
    def __init__(self, channel: Channel, agent: Agent) -> None:
        super().__init__(channel)
        self.agent = agent
        self.updates = Updates(1)

    def methods(self) -> dict[str, Callable[[Any], Awaitable[Json]]]:
        only_v1 = {"session/load": self.load_session, "session/set_mode": self.set_mode}
        return {
            "initialize": self.initialize,
            "session/new": self.new_session,
            "session/list": self.list_sessions,
            "session/resume": self.resume_session,
            "session/fork": self.fork_session,
            "session/delete": self.delete_session,
            "session/close": self.close_session,
            "session/prompt": self.prompt,
            "session/set_config_option": self.set_option,
            **(only_v1 if self.updates.version == 1 else {}),
        }

    async def on_request(self, method: str, params: Any) -> Any:
        handler = self.methods().get(method)
        return await (handler(params) if handler else super().on_request(method, params))

    def on_notification(self, method: str, params: Any) -> None:
        if method == "session/cancel":
            # Queued, so that a prompt that came just before it has begun its turn.
            asyncio.get_running_loop().call_soon(self.cancel, dig(params, "sessionId"))

    def on_garbage(self, data: bytes, reason: str) -> None:
        self.agent.log(f"refused a message: {reason}")
        if data:
            self.after_response(self.send({"id": None, "error": jsonrpc.error_for_garbage(data).to_json()}))

    async def initialize(self, params: Any) -> Json:
        self.updates = Updates(min(read(params, shapes.Initialize).protocol_version, 2))
        if self.updates.version > 1:
            session: Json = {"prompt": {"image": {}}, "mcp": {"stdio": {}}, "fork": {}, "delete": {}}
            return {"protocolVersion": 2, "info": INFO, "capabilities": {"session": session}}
        offered = {
            "loadSession": True,
            "promptCapabilities": {"image": True},
            "sessionCapabilities": {"resume": {}, "list": {}, "close": {}, "fork": {}, "delete": {}},
        }
        return {"protocolVersion": 1, "agentInfo": INFO, "agentCapabilities": offered, "authMethods": []}

    async def new_session(self, params: Any) -> Json:
        place = read(params, shapes.Place)
        return await self.begin_session(self.agent.create(place.cwd), place)

    async def fork_session(self, params: Any) -> Json:
        request = read(params, shapes.Fork)
        return await self.begin_session(await self.agent.fork(request.session_id, request.cwd), request)

    async def begin_session(self, session_id: str, place: shapes.Place) -> Json:
        session = await self.agent.open(session_id, place, self)
        return {"sessionId": session.id, **await self.introduce(session)}

    async def load_session(self, params: Any) -> Json:
        return await self.restore(read(params, shapes.Restore), replay=True)

    async def resume_session(self, params: Any) -> Json:
        request = read(params, shapes.Restore)
        return await self.restore(request, replay=self.updates.version > 1 and request.replay_from is not None)

    async def restore(self, request: shapes.Restore, *, replay: bool) -> Json:
        if request.session_id in self.sessions():
            await self.close_session({"sessionId": request.session_id})
        session = await self.agent.open(request.session_id, request, self)
        if replay:
            await self.replay(session)
        if session.closed:
            raise RpcError(jsonrpc.INVALID_REQUEST, "The session was closed or loaded again during its replay.")
        await session.publish(self.updates.state("idle"))
        return await self.introduce(session)

    async def replay(self, session: Session) -> None:
        await session.replay()
        if not session.closed:  # A close cuts the replay short, and then it is not complete.
            await session.publish(self.updates.replay_complete())

    async def introduce(self, session: Session) -> Json:
        """The settings and commands. v1 has no place for commands in the response, so an update follows it."""
        described = session.settings.describe(self.updates.version)
        if self.updates.version > 1:
            return described | {"availableCommands": [{"type": "command", **command} for command in COMMANDS]}
        update = {"sessionUpdate": "available_commands_update", "availableCommands": COMMANDS}
        self.after_response(session.publish([update]))
        return described

    async def list_sessions(self, params: Any) -> Json:
        cwd = read(params, shapes.Listing).cwd
        listed = self.agent.store.sessions()
        return {"sessions": [found for found in listed if cwd is None or PurePath(cwd) == PurePath(found["cwd"])]}

    async def delete_session(self, params: Any) -> Json:
        await self.close_session(params)
        await self.agent.delete(read(params, shapes.InSession).session_id)
        return {}

    async def close_session(self, params: Any) -> Json:
        if session := self.sessions().get(read(params, shapes.InSession).session_id):
            await self.agent.release(session)
            await session.settled()
        return {}

    async def prompt(self, params: Any) -> Json:
        request = read(params, shapes.Prompt)
        session = self.session(request.session_id)
        entry = user_entry(new_id("message"), request.prompt)
        if self.updates.version > 1:
            key = request.idempotency_key
            if key is not None and key in session.keys:
                return {"messageId": session.keys[key]}
            await session.begin_turn(entry, key)
            return {"messageId": entry.id}
        outcome = await (await session.begin_turn(entry)).outcome
        if isinstance(outcome, RpcError):
            raise outcome
        return {"stopReason": outcome}

    def cancel(self, session_id: Any) -> None:
        if isinstance(session_id, str) and (session := self.sessions().get(session_id)):
            session.cancel()

    async def set_mode(self, params: Any) -> Json:
        request = read(params, shapes.SetMode)
        self.session(request.session_id).choose(MODE, request.mode_id)
        return {}

    async def set_option(self, params: Any) -> Json:
        request = read(params, shapes.SetOption)
        session = self.session(request.session_id)
        session.choose(request.config_id, request.value)
        return {"configOptions": session.settings.describe(self.updates.version)["configOptions"]}

    def sessions(self) -> dict[str, Session]:
        return {session.id: session for session in self.agent.sessions.values() if session.client is self}

    def session(self, session_id: str) -> Session:
        if session := self.sessions().get(session_id):
            return session
        message = "The session is not open on this connection. Load or resume it first."
        raise RpcError(jsonrpc.NOT_FOUND, message, {"sessionId": session_id})

    async def publish(self, session_id: str, updates: Iterable[Json]) -> None:
        for update in updates:
            await self.send({"method": "session/update", "params": {"sessionId": session_id, "update": update}})

    async def permits(self, session_id: str, call: ToolCall) -> bool:
        question = self.updates.permission(session_id, call.id, call.name, call.input)
        try:
            outcome = dig(await self.request("session/request_permission", question), "outcome")
        except RpcError:
            return False
        return (dig(outcome, "outcome"), dig(outcome, "optionId")) == ("selected", "allow")

    def after_response(self, sending: Awaitable[None]) -> None:
        """Send after the response: the new task starts when the handler next waits, which is after it has responded."""

        async def send() -> None:
            try:
                await sending
            except ConnectionError:
                self.agent.log("the client left before an update was sent")

        self.spawn(send())

    async def wind_down(self) -> None:
        """The client is gone or has sent its last request: answer what can be answered, and free its sessions."""
        for session in self.sessions().values():
            session.cancel()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=1)
        for session in self.sessions().values():
            await self.agent.release(session)
