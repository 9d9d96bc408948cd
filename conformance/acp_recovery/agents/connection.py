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

from acp_recovery.agents.editor.editor import Editor
from acp_recovery.agents.editor.requests import REFUSED
from acp_recovery.history.events import Received, Sent, before_last_request
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.model import tool
from acp_recovery.model.script import Script
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.jsonrpc import Json, dig, objects, strings_in
from acp_recovery.protocol.requests import Capabilities, Request, permission_answer
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import PLAN_UPDATES, State, Text, ToolUpdate, permission_call, read_update
from acp_recovery.scenario.markers import PATTERN
from acp_recovery.transports.recording import RecordedPeer
from acp_recovery.transports.transport import BreakableChannel

_LONGEST_MARKER = 40
# What an array or an object takes in memory, however few bytes it has on the wire.
_CONTAINER_BYTES = 64
_ACTION_ARGUMENTS = ("command", "cmd", "path", "file_path", "filePath", "url")
_TEST_CALL = re.compile(rf"MKcall|MKtask|(?<![a-z0-9]){tool.NAME}(?![a-z0-9])".encode())


@dataclass
class SessionState:
    markers: set[str] = field(default_factory=set)
    statuses: dict[str, str | None] = field(default_factory=dict)
    commands: set[str] = field(default_factory=set)
    activity: str | None = None
    turn: TurnEnd | None = None
    prompt_id: int | None = None
    tail: str = ""
    has_plan: bool = False


class AgentConnection(RecordedPeer):
    """The suite's end of a connection to the agent.

    `attached` has the response for each session that was created or recovered here. `on_history` is called once, at
    the next update that shows some of the conversation.
    """

    def __init__(
        self,
        number: int,
        process: int,
        wire: BreakableChannel,
        version: int,
        recorder: Recorder,
        script: Script,
        sandbox: Sandbox,
    ) -> None:
        super().__init__(wire, number, recorder, process)
        self.wire = wire
        self.capabilities = Capabilities()
        self.attached: dict[str, Any] = {}
        self.responses: dict[Any, Json] = {}
        self.sessions: dict[str, SessionState] = defaultdict(SessionState)
        self.on_history: Callable[[], None] | None = None
        self._version, self._script = version, script
        self.request_ids = count(1)
        self._test_calls: set[str] = set()
        self._editor = Editor(number, sandbox, script, recorder, self.spawn)
        self._failed_for_refusal = False
        self._counted_bytes = 0  # of the message that is being dispatched

    def ask(self, request: Request) -> int:
        """Send a request in the background, since the agent may have stopped reading. `responses` gets its response."""
        request_id = next(self.request_ids)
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
        await self.recorder.expect(lambda: condition() or self.closed.is_set(), self.number, what)
        if self._failed_for_refusal:
            # An editor would have served the agent, so no rule may judge the request that failed.
            self.recorder.events[:] = before_last_request(self.recorder.events)
            raise Abandon(f"The agent failed because {self._editor.refusal}")
        return bool(condition())

    def prompt(self, request: Request) -> TurnEnd:
        state = self.sessions[request[1]["sessionId"]]
        state.turn, state.prompt_id = TurnEnd(self._version), self.ask(request)
        return state.turn

    async def cut(self, request: Request) -> None:
        await self.wire.cut(jsonrpc.encode({"id": next(self.request_ids), "method": request[0], "params": request[1]}))

    async def discard(self) -> None:
        await super().discard()
        self.wire.discard()

    async def listen(self) -> None:
        try:
            await super().listen()
        finally:
            self._editor.terminals.close()

    def record(self, kind: type[Sent | Received], message: Json) -> None:
        kept = self._editor.kept_of_sent(message) if kind is Sent else self._editor.kept_of_received(message)
        if kind is Received and kept is not message:
            # A store that is written whole after each message is no flood, since the history does not hold it.
            self.recorder.count_bytes(_memory_for(msgspec.json.encode(kept)) * bool(kept) - self._counted_bytes)
        if kept is not None:
            super().record(kind, kept)

    def on_message(self, message: Json) -> None:
        super().on_message(message)
        if "method" not in message:
            if self._editor.refusal:
                self._failed_for_refusal |= any(REFUSED in text for text in strings_in(message.get("error")))
            self.responses.setdefault(message["id"], message)
            for state in self.sessions.values():
                if state.turn is not None and state.prompt_id == message["id"]:
                    state.turn.see_response(message)

    def on_notification(self, method: str, params: Any) -> None:
        if method != "session/update":
            return
        state, raw = self.sessions[str(dig(params, "sessionId"))], dig(params, "update")
        update = read_update(raw, self._version)
        if state.turn is not None:
            state.turn.see_update(update)
        if isinstance(update, Text) and update.role == "agent":
            text = state.tail + update.text
            state.markers.update(match[0] for match in PATTERN.finditer(text))
            state.tail = text[-_LONGEST_MARKER:]
        elif isinstance(update, ToolUpdate):
            state.statuses[update.call_id] = update.status or state.statuses.get(update.call_id)
            if _is_test_call(update.fields):
                self._test_calls.add(update.call_id)
        elif isinstance(update, State):
            state.activity = update.state
        state.has_plan |= dig(raw, "sessionUpdate") in PLAN_UPDATES
        state.commands |= command_names(raw)
        if isinstance(update, Text | ToolUpdate) and (hook := self.on_history):
            self.on_history = None
            hook()

    async def on_request(self, method: str, params: Any) -> Any:
        if self._version == 1 and method in self._editor.methods:
            return await self._editor.serve(method, params)
        if method != "session/request_permission":
            return await super().on_request(method, params)
        turn = self._script.turn
        call = permission_call(params)
        is_ours = _is_test_call(params) or str(call.get("toolCallId")) in self._test_calls
        if turn is not None and turn.has_waiting_call:
            # The model calls nothing but the test tool, so a request that names no other action is about that call.
            is_ours |= bool(objects(dig(params, "options"))) and not _names_an_action(call)
            turn.approvals += is_ours
        if turn is not None and is_ours and turn.breakpoint.fires_at("permission"):
            await turn.breakpoint.hold()
            if turn.breakpoint.step.by in ("cancel", "close-session"):
                return {"outcome": {"outcome": "cancelled"}}
            if turn.breakpoint.step.by == "deny":
                return permission_answer(params, allow=False)
            if self.ending:
                raise asyncio.CancelledError
        return permission_answer(params, allow=is_ours and self._script.has_called)

    def _post(self, message: Json) -> None:
        async def write() -> None:
            with suppress(ConnectionError):
                await self.wire.send(jsonrpc.encode(message))

        self.record(Sent, message)
        self.spawn(write())

    def _dispatch(self, data: bytes) -> None:
        self.dispatch(data)

    def dispatch(self, data: bytes) -> None:
        """Take in a message from the agent."""
        self._counted_bytes = _memory_for(data)
        self.recorder.count_bytes(self._counted_bytes)
        if self.recorder.flooded:
            self.wire.pause()
        else:
            super()._dispatch(data)


def command_names(fields: Any) -> set[str]:
    return {str(command.get("name")).lstrip("/") for command in objects(dig(fields, "availableCommands"))}


def _memory_for(data: bytes) -> int:
    return len(data) + _CONTAINER_BYTES * (data.count(b"{") + data.count(b"["))


def _names_an_action(call: Json) -> bool:
    return bool(call.get("locations")) or any(dig(call, "rawInput", name) for name in _ACTION_ARGUMENTS)


def _is_test_call(fields: Any) -> bool:
    return _TEST_CALL.search(msgspec.json.encode(fields)) is not None
