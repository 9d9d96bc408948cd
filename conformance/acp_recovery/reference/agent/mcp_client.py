"""The client of one stdio MCP server, of either era.

A legacy server opens with `initialize`. A modern one has no handshake: each request names its version.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig, objects
from acp_recovery.protocol.peer import Peer
from acp_recovery.reference.agent.params import Server

PROBE_SECONDS = 3.0
MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_UNSUPPORTED_VERSION = -32022
_INFO = {"name": "acp-recovery", "version": "1"}
_MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
    "io.modelcontextprotocol/clientInfo": _INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class McpClient(Peer):
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        assert process.stdin is not None
        super().__init__(LineChannel(process.stdout, process.stdin))
        self._process, self._stdin = process, process.stdin
        self._last_request: object = None
        self._envelope: Json = {}
        self._listening = asyncio.create_task(self.listen())

    async def on_request(self, method: str, params: object) -> object:
        return {} if method == "ping" else await super().on_request(method, params)

    async def send(self, message: Json) -> None:
        if message.get("method") == "tools/call":
            self._last_request = message["id"]
        await super().send(message)

    async def discover(self) -> bool:
        """Whether the server is modern. Raises ValueError if it names its versions, and none is known here."""
        try:
            versions = dig(await self.request("server/discover", {"_meta": _MODERN_META}), "supportedVersions")
        except RpcError as error:
            versions = dig(error.data, "supported") if error.code == _UNSUPPORTED_VERSION else None
        if not isinstance(versions, list):
            return False
        if MODERN_VERSION in versions:
            self._envelope = {"_meta": _MODERN_META}
        elif not any(version in LEGACY_VERSIONS for version in versions):
            raise _no_common_version(versions)
        return MODERN_VERSION in versions

    async def initialize(self) -> None:
        hello = {"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}, "clientInfo": _INFO}
        version = dig(await self.request("initialize", hello), "protocolVersion")
        if version not in (None, *LEGACY_VERSIONS):
            raise _no_common_version([version])
        await self.notify("notifications/initialized", {})

    async def list_tools(self) -> list[Json]:
        page = await self._ask("tools/list", {})
        tools = objects(dig(page, "tools"))
        while cursor := dig(page, "nextCursor"):
            page = await self._ask("tools/list", {"cursor": cursor})
            tools += objects(dig(page, "tools"))
        return tools

    async def call(self, name: str, arguments: Json) -> object:
        try:
            return await self._ask("tools/call", {"name": name, "arguments": arguments})
        except asyncio.CancelledError:
            # Written without waiting: a server that has stopped reading must not hold up the cancellation.
            notice = {"method": "notifications/cancelled", "params": {"requestId": self._last_request}}
            self._stdin.write(jsonrpc.encode(notice) + b"\n")
            raise

    async def stop(self) -> None:
        self._stdin.close()
        for end in (self._process.terminate, self._process.kill):
            with suppress(ProcessLookupError):
                end()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
                break
        self._listening.cancel()

    async def _ask(self, method: str, params: Json) -> Any:
        result = await self.request(method, params | self._envelope)
        if (kind := dig(result, "resultType")) not in (None, "complete"):
            raise RpcError(jsonrpc.INTERNAL_ERROR, f"its result is {kind!r}, and this agent takes only complete ones")
        return result


async def connect(server: Server, cwd: str) -> McpClient:
    """Start the server, and agree on a version. Raises OSError, RpcError or ValueError."""
    try:
        return await _started(server, cwd, _probe_first)
    except TimeoutError, ConnectionError:
        # A legacy server may ignore the probe, hang on it or die of it. So it gets a new process, and no probe.
        return await _started(server, cwd, _initialize_first)


async def _probe_first(client: McpClient) -> None:
    async with asyncio.timeout(PROBE_SECONDS):
        is_modern = await client.discover()
    if not is_modern:
        await client.initialize()


async def _initialize_first(client: McpClient) -> None:
    try:
        await client.initialize()
    except RpcError:
        # A modern server may only have been too slow to start.
        with suppress(TimeoutError, ConnectionError):
            if await asyncio.wait_for(client.discover(), PROBE_SECONDS):
                return
        raise


async def _started(server: Server, cwd: str, negotiate: Callable[[McpClient], Awaitable[None]]) -> McpClient:
    inherited = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    process = await asyncio.create_subprocess_exec(
        server.command,
        *server.args,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=cwd,
        env=inherited | {variable.name: variable.value for variable in server.env},
        limit=jsonrpc.MAX_MESSAGE_BYTES,
    )
    client = McpClient(process)
    try:
        await negotiate(client)
    except BaseException:
        await client.stop()
        raise
    return client


def _no_common_version(theirs: list[Any]) -> ValueError:
    ours = ", ".join([MODERN_VERSION, *LEGACY_VERSIONS])
    return ValueError(f"it speaks MCP {', '.join(map(str, theirs))}, and this agent speaks {ours}")
