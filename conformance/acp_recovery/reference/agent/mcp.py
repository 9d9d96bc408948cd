"""The session's stdio MCP servers. They start with the first turn, so a load waits for none of them."""

import asyncio
import re
from collections.abc import Collection, Sequence

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig, objects
from acp_recovery.reference.agent.mcp_client import McpClient, connect
from acp_recovery.reference.agent.model import Tool
from acp_recovery.reference.agent.params import Server
from acp_recovery.reference.recovery import ToolCall

START_SECONDS = 60


class Toolbox:
    def __init__(self, servers: Sequence[Server], cwd: str, reserved_names: Collection[str] = ()) -> None:
        self._servers, self._cwd, self._reserved_names = servers, cwd, reserved_names
        self._clients: list[McpClient] = []
        self._routes: dict[str, tuple[McpClient, str]] = {}
        self._tools: list[Tool] | None = None

    async def tools(self) -> list[Tool]:
        """What to offer the model. Starts the servers, and starts them again if one has died."""
        if self._tools is None or any(client.closed.is_set() for client in self._clients):
            await self.close()
            self._tools = [tool for server in self._servers for tool in await self._start(server)]
        return self._tools

    def problem(self, call: ToolCall) -> str | None:
        """Why the call cannot run, if it cannot."""
        if call.name not in self._routes:
            return f"There is no tool named {call.name!r}."
        return None if isinstance(call.input, dict) else "The arguments were not a JSON object, so nothing ran."

    async def run(self, call: ToolCall) -> tuple[str, bool]:
        """The text of the result, and whether it is a failure."""
        if problem := self.problem(call):
            return problem, True
        client, name = self._routes[call.name]
        try:
            result = await client.call(name, call.input)
        except (RpcError, ConnectionError) as error:
            return f"The tool failed: {error}", True
        texts = (str(block.get("text", f"[{block.get('type')}]")) for block in objects(dig(result, "content")))
        return "\n".join(texts), dig(result, "isError") is True

    async def close(self) -> None:
        clients, self._clients, self._routes, self._tools = self._clients, [], {}, None
        await asyncio.gather(*(client.stop() for client in clients))

    async def _start(self, server: Server) -> list[Tool]:
        try:
            async with asyncio.timeout(START_SECONDS):
                self._clients.append(client := await connect(server, self._cwd))
                return [self._offer(client, tool) for tool in await client.list_tools()]
        except (OSError, RpcError, ValueError) as error:
            cause = str(error) or f"no answer in {START_SECONDS} s"
            raise RpcError(jsonrpc.INTERNAL_ERROR, f"The MCP server {server.name!r} did not start: {cause}") from None

    def _offer(self, client: McpClient, tool: Json) -> Tool:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(tool.get("name")))[:56]
        while name in self._routes or name in self._reserved_names:
            name += "_"
        self._routes[name] = client, str(tool.get("name"))
        return Tool(name, str(tool.get("description") or ""), tool.get("inputSchema") or {"type": "object"})
