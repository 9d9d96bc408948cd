"""The suite as an ACP client on one connection. It records the wire, and keeps what it needs to know when to go on."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from acp_recovery.history.events import Connected, Disconnected, Garbage, Received, Sent
from acp_recovery.history.recorder import Recorder
from acp_recovery.model import tool
from acp_recovery.model.script import Script
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.jsonrpc import Json, dig, objects
from acp_recovery.protocol.peer import Peer
from acp_recovery.protocol.requests import Capabilities, Request, permission_answer
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import State, Text, ToolUpdate, permission_call, read_update
from acp_recovery.scenario.markers import PATTERN
from acp_recovery.transports.transport import Breakable

_LONGEST_MARKER = 40
# What an array or an object takes in memory, however few bytes it has on the wire.
_CONTAINER_BYTES = 64
_TEST_CALL = re.compile(rf"MKcall|(?<![a-z0-9]){tool.NAME}(?![a-z0-9])".encode())


@dataclass
class SessionView:
    markers: set[str] = field(default_factory=set)
    statuses: dict[str, str | None] = field(default_factory=dict)
    commands: set[str] = field(default_factory=set)
    state: str | None = None
    turn: TurnEnd | None = None
    prompt_id: int | None = None
    tail: str = ""


class Connection(Peer):
    """`attached` maps each session that was created or recovered here to the response. `on_history` fires once."""

    def __init__(self, number: int, process: int, wire: Breakable, version: int, recorder: Recorder, script: Script):
        super().__init__(wire)
        self.number, self.process, self.wire = number, process, wire
        self.capabilities = Capabilities()
        self.attached: dict[str, Any] = {}
        self.responses: dict[Any, Json] = {}
        self.sessions: dict[str, SessionView] = defaultdict(SessionView)
        self.on_history: Callable[[], None] | None = None
        self.ending = False
        self._version, self._recorder, self._script = version, recorder, script
        self._request_ids = count(1)
        self._test_calls: set[str] = set()
        self._sending: set[asyncio.Task[None]] = set()
        recorder.add(Connected, connection=number, process=process)
        self._listening = asyncio.create_task(self._listen())

    def ask(self, request: Request) -> int:
        """Send it in the background, since an agent may have stopped reading. Its response will be in `responses`."""
        request_id = next(self._request_ids)
        self._post({"id": request_id, "method": request[0], "params": request[1]})
        return request_id

    def tell(self, notification: Request) -> None:
        self._post({"method": notification[0], "params": notification[1]})

    async def call(self, request: Request) -> Json | None:
        """The whole response, or None if it timed out or the connection ended."""
        return await self.response_to(self.ask(request), request[0])

    async def response_to(self, request_id: int, method: str) -> Json | None:
        await self.expect(lambda: request_id in self.responses, method)
        return self.responses.get(request_id)

    async def expect(self, condition: Callable[[], object], what: str) -> bool:
        await self._recorder.expect(lambda: condition() or self.closed.is_set(), self.number, what)
        return bool(condition())

    def prompt(self, request: Request) -> TurnEnd:
        view = self.sessions[request[1]["sessionId"]]
        view.turn, view.prompt_id = TurnEnd(self._version), self.ask(request)
        return view.turn

    async def cut(self, request: Request) -> None:
        await self.wire.cut(jsonrpc.encode({"id": next(self._request_ids), "method": request[0], "params": request[1]}))

    async def discard(self) -> None:
        self.ending = True
        for task in (self._listening, *self._sending):
            task.cancel()
        await asyncio.wait([self._listening])
        self.wire.discard()

    async def send(self, message: Json) -> None:
        self._recorder.add(Sent, connection=self.number, message=message)
        await super().send(message)

    def on_garbage(self, data: bytes, reason: str) -> None:
        self._recorder.add(Garbage, connection=self.number, reason=reason, excerpt=data[:200].decode(errors="replace"))

    def on_message(self, message: Json) -> None:
        self._recorder.add(Received, connection=self.number, message=message)
        if "method" not in message:
            self.responses.setdefault(message["id"], message)
            for view in self.sessions.values():
                if view.turn is not None and view.prompt_id == message["id"]:
                    view.turn.see_response(message)

    def on_notification(self, method: str, params: Any) -> None:
        if method != "session/update":
            return
        view, raw = self.sessions[str(dig(params, "sessionId"))], dig(params, "update")
        update = read_update(raw, self._version)
        if view.turn is not None:
            view.turn.see_update(update)
        if isinstance(update, Text) and update.role == "agent":
            text = view.tail + update.text
            view.markers.update(match[0] for match in PATTERN.finditer(text))
            view.tail = text[-_LONGEST_MARKER:]
        elif isinstance(update, ToolUpdate):
            view.statuses[update.call_id] = update.status or view.statuses.get(update.call_id)
            if _is_test_call(update.fields):
                self._test_calls.add(update.call_id)
        elif isinstance(update, State):
            view.state = update.state
        view.commands |= command_names(raw)
        if isinstance(update, Text | ToolUpdate) and (hook := self.on_history):
            self.on_history = None
            hook()

    async def on_request(self, method: str, params: Any) -> Any:
        if method != "session/request_permission":
            return await super().on_request(method, params)
        turn = self._script.turn
        is_ours = _is_test_call(params) or str(permission_call(params).get("toolCallId")) in self._test_calls
        if turn is not None and is_ours and turn.trap.fires_at("permission"):
            await turn.trap.hold()
            if turn.trap.step.by == "cancel":
                return {"outcome": {"outcome": "cancelled"}}
            if self.ending:
                raise asyncio.CancelledError
        return permission_answer(params, allow=is_ours and self._script.has_called)

    def _post(self, message: Json) -> None:
        async def write() -> None:
            with suppress(ConnectionError):
                await self.wire.send(jsonrpc.encode(message))

        self._recorder.add(Sent, connection=self.number, message=message)
        task = asyncio.create_task(write())
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    def _dispatch(self, data: bytes) -> None:
        self._recorder.count_bytes(len(data) + _CONTAINER_BYTES * (data.count(b"{") + data.count(b"[")))
        if self._recorder.flooded:
            self.wire.pause()
        else:
            super()._dispatch(data)

    async def _listen(self) -> None:
        try:
            await self.listen()
        finally:
            self._recorder.add(Disconnected, connection=self.number, unexpected=not self.ending)


def command_names(fields: Any) -> set[str]:
    return {str(command.get("name")).lstrip("/") for command in objects(dig(fields, "availableCommands"))}


def _is_test_call(fields: Any) -> bool:
    return _TEST_CALL.search(msgspec.json.encode(fields)) is not None
