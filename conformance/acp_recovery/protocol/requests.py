"""What a client asks of an agent, and what the answers mean, in v1 and v2."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from acp_recovery.protocol.jsonrpc import Json, dig, objects
from acp_recovery.protocol.settings import MODE

Request = tuple[str, Json]
VERSIONS = (1, 2)
RESTORES = ("session/load", "session/resume")
SESSION_METHODS = ("list", "close", "delete", "fork")
_BASELINE_IN_V2 = ("list", "close")


class McpServer(Struct, frozen=True):
    name: str
    command: str
    args: Sequence[str] = ()


class Capabilities(Struct, frozen=True):
    """What an agent says of itself. `version` is the one that its answer is shaped like, or 0 for none."""

    version: int = 0
    name: str = ""
    release: str = ""
    load: bool = False
    resume: bool = False
    images: bool = False
    stdio_mcp: bool = False
    auth_methods: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()  # which of SESSION_METHODS it claims


def read_capabilities(result: Any) -> Capabilities:
    claimed = dig(result, "protocolVersion")
    info = dig(result, "info") or dig(result, "agentInfo")
    name, release = str(dig(info, "name") or ""), str(dig(info, "version") or "")
    auth = tuple(str(method.get("methodId", method.get("id"))) for method in objects(dig(result, "authMethods")))
    # Some agents echo whatever version they are asked for, and go on speaking v1.
    if claimed == 2 and dig(result, "info") is not None:
        session = dig(result, "capabilities", "session")
        images, mcp = dig(session, "prompt", "image") is not None, dig(session, "mcp", "stdio") is not None
        methods = tuple(name for name in SESSION_METHODS if name in _BASELINE_IN_V2 or _claims(session, name))
        return Capabilities(2, name, release, session is not None, session is not None, images, mcp, auth, methods)
    offered = dig(result, "agentCapabilities")
    return Capabilities(
        version=1 if claimed in VERSIONS else 0,
        name=name,
        release=release,
        load=dig(offered, "loadSession") is True,
        resume=_claims(dig(offered, "sessionCapabilities"), "resume"),
        images=dig(offered, "promptCapabilities", "image") is True,
        stdio_mcp=True,
        auth_methods=auth,
        methods=tuple(name for name in SESSION_METHODS if _claims(dig(offered, "sessionCapabilities"), name)),
    )


def _claims(capabilities: Any, name: str) -> bool:
    return dig(capabilities, name) not in (None, False)


def replays(method: str, params: Any) -> bool:
    """Whether this request asks for the history."""
    return method == "session/load" or (method == "session/resume" and dig(params, "replayFrom") is not None)


class Requests(Struct, frozen=True):
    """Builds the requests of one protocol version."""

    version: int

    def initialize(self, name: str, release: str, *, every_update: bool = False, as_editor: bool = False) -> Request:
        """With `every_update`, it also accepts the updates that a v1 agent may send only on request.

        With `as_editor`, it offers files and terminals. v2 has neither.
        """
        info = {"name": name, "version": release}
        if self.version == 1:
            offered = {"fs": {"readTextFile": as_editor, "writeTextFile": as_editor}, "terminal": as_editor}
            offered |= (
                {"session": {"notices": {}, "compaction": {}}, "plan": {}, "subagents": {}} if every_update else {}
            )
            return "initialize", {"protocolVersion": 1, "clientInfo": info, "clientCapabilities": offered}
        return "initialize", {"protocolVersion": self.version, "info": info, "capabilities": {}}

    def authenticate(self, method_id: str) -> Request:
        return "authenticate" if self.version == 1 else "auth/login", {"methodId": method_id}

    def new_session(self, cwd: str, servers: Sequence[McpServer] = ()) -> Request:
        return "session/new", self._place(cwd, servers)

    def restore(self, session_id: str, cwd: str, servers: Sequence[McpServer] = (), *, replay: bool) -> Request:
        params = {"sessionId": session_id, **self._place(cwd, servers)}
        if not replay:
            return "session/resume", params
        if self.version == 1:
            return "session/load", params
        return "session/resume", params | {"replayFrom": {"type": "start"}}

    def fork(self, session_id: str, cwd: str, servers: Sequence[McpServer] = ()) -> Request:
        return "session/fork", {"sessionId": session_id, **self._place(cwd, servers)}

    def list_sessions(self, cwd: str, cursor: str | None = None) -> Request:
        return "session/list", {"cwd": cwd} | ({"cursor": cursor} if cursor else {})

    def close(self, session_id: str) -> Request:
        return "session/close", {"sessionId": session_id}

    def delete(self, session_id: str) -> Request:
        return "session/delete", {"sessionId": session_id}

    def prompt(self, session_id: str, blocks: Sequence[Json], key: str | None = None) -> Request:
        """A prompt. Its response ends the turn in v1. In v2 it only accepts it, and an idle state ends the turn."""
        params: Json = {"sessionId": session_id, "prompt": list(blocks)}
        if key is not None and self.version > 1:
            params["idempotencyKey"] = key
        return "session/prompt", params

    def cancel(self, session_id: str) -> Request:
        return "session/cancel", {"sessionId": session_id}

    def set_setting(self, session_id: str, name: str, value: str) -> Request:
        if name == MODE:
            return "session/set_mode", {"sessionId": session_id, "modeId": value}
        params = {"sessionId": session_id, "configId": name, "value": value}
        return "session/set_config_option", params if self.version == 1 else params | {"type": "id"}

    def _place(self, cwd: str, servers: Sequence[McpServer]) -> Json:
        kind = {} if self.version == 1 else {"type": "stdio"}
        listed = [{**kind, "name": s.name, "command": s.command, "args": list(s.args), "env": []} for s in servers]
        return {"cwd": cwd, "mcpServers": listed}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def permission_answer(params: Any, *, allow: bool) -> Json:
    """Choose the narrowest option that allows, or that rejects."""
    verb = "allow" if allow else "reject"
    for kind in (f"{verb}_once", f"{verb}_always"):
        for option in objects(dig(params, "options")):
            if option.get("kind") == kind:
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return {"outcome": {"outcome": "cancelled"}}
