"""Answers one connection's requests for terminals and files, and says what the history keeps of them."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from acp_recovery.agents.editor.files import Files
from acp_recovery.agents.editor.requests import Refused
from acp_recovery.agents.editor.terminals import Spawn, Terminals
from acp_recovery.history.events import Remark
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import Json, dig

# An agent that asks for a dead terminal without end must count as silent, and not as busy or as a flood.
_MOST_MISSES_KEPT = 10


class Editor:
    def __init__(self, connection: int, sandbox: Sandbox, script: Script, recorder: Recorder, spawn: Spawn) -> None:
        self.terminals = terminals = Terminals(connection, str(sandbox.cwd), script, recorder, spawn)
        files = Files(sandbox)
        self.methods: dict[str, Callable[[Any], Awaitable[Json | None]]] = {
            "fs/read_text_file": files.read,
            "fs/write_text_file": files.write,
            "terminal/create": terminals.create,
            "terminal/output": terminals.output,
            "terminal/wait_for_exit": terminals.wait_for_exit,
            "terminal/kill": terminals.kill,
            "terminal/release": terminals.release,
        }
        self.refusal = ""  # the latest
        self._recorder = recorder
        self._misses: Counter[str] = Counter()
        self._not_kept: set[object] = set()

    async def serve(self, method: str, params: Any) -> Json | None:
        try:
            return await self.methods[method](params)
        except Refused as refusal:
            if not self.refusal:
                self._recorder.add(Remark, text=refusal.message)
            self.refusal = refusal.message
            raise

    def kept_of_received(self, message: Json) -> Json | None:
        """What the history keeps of a message from the agent, if anything."""
        method, params = message.get("method"), message.get("params")
        if method not in self.methods or "id" not in message:
            return message
        if isinstance(terminal := dig(params, "terminalId"), str) and terminal not in self.terminals:
            self._misses[terminal] += 1
            if self._misses[terminal] > _MOST_MISSES_KEPT:
                self._not_kept.add(message["id"])
                return None
        if isinstance(content := dig(params, "content"), str):
            return message | {"params": message["params"] | {"content": _size_of(content)}}
        return message

    def kept_of_sent(self, message: Json) -> Json | None:
        """What the history keeps of a message to the agent, if anything."""
        if "method" not in message and message["id"] in self._not_kept:
            self._not_kept.remove(message["id"])
            return None
        match message.get("result"):
            case {"output": str(output)}:
                return message | {"result": message["result"] | {"output": _size_of(output)}}
            case {"content": str(content)}:
                return message | {"result": {"content": _size_of(content)}}
        return message


def _size_of(text: str) -> str:
    return f"[{len(text)} characters]"
