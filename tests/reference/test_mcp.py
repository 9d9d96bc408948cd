"""The reference agent's MCP client, with the official SDK's server and with servers that know only `initialize`."""

import asyncio
import sys

import pytest

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.agent import mcp_client
from acp_recovery.reference.agent.mcp import Toolbox
from acp_recovery.reference.agent.params import Server
from acp_recovery.reference.recovery import ToolCall

# Its tool answers with the version in use. A pin narrows what the SDK serves to one era, or to one legacy version.
OFFICIAL = """
import sys
import mcp.server.runner as runner
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("official")

@server.tool()
def version(context: Context) -> str:
    return context.request_context.protocol_version

if sys.argv[1] == "legacy":
    import mcp.server.lowlevel.server as lowlevel
    lowlevel.serve_dual_era_loop = runner.serve_loop
server.run()
"""
# What it does with a first request that is not `initialize` is its first argument, and its version the second.
CANNED = """
import json, sys, time
conduct, version = sys.argv[1:]
open("starts", "a").write(".")
first, ready = conduct == "slow" and open("starts").read() == ".", False
for line in sys.stdin:
    request = json.loads(line)
    method, outcome = request["method"], {"error": {"code": -32602, "message": "Not now."}}
    if conduct in ("modern", "slow"):
        time.sleep(600 * first)
        asked = request["params"].get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
        ready = asked == version
        outcome = {"error": {"code": -32022, "message": "Unsupported.", "data": {"supported": [version]}}}
    elif method == "initialize":
        outcome = {"result": {"protocolVersion": version}}
    elif method == "notifications/initialized":
        ready = True
    elif not ready and conduct == "lists":
        outcome = {"result": {"supportedVersions": [version]}}
    elif not ready and conduct in ("ignores", "hangs", "dies"):
        time.sleep(600 * (conduct == "hangs"))
        if conduct == "dies":
            break
        continue
    if ready:
        text, tools = {"type": "text", "text": version}, [{"name": "version"}]
        outcome = {"result": {"supportedVersions": [version], "tools": tools, "content": [text]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
    if conduct == "refuses-and-dies" and "error" in outcome and "id" in request:
        break
"""


def version_of(folder, *arguments):
    async def main():
        toolbox = Toolbox([Server(name="peer", command=sys.executable, args=arguments)], str(folder))
        try:
            assert [tool.name for tool in await toolbox.tools()] == ["version"]
            return await toolbox.run(ToolCall("call", "version", {}))
        finally:
            await toolbox.close()

    text, failed = asyncio.run(main())
    assert not failed, text
    return text


@pytest.mark.parametrize(("pin", "agreed"), [("none", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_official_server_is_spoken_to_in_the_newest_version_that_it_has(tmp_path, monkeypatch, pin, agreed):
    monkeypatch.setattr(mcp_client, "PROBE_SECONDS", 60)
    assert version_of(tmp_path, "-c", OFFICIAL, pin) == agreed


@pytest.mark.parametrize(
    ("conduct", "version", "starts"),
    [
        ("modern", "2026-07-28", 1),
        ("slow", "2026-07-28", 2),
        ("refuses", "2024-11-05", 1),
        ("lists", "2025-03-26", 1),
        ("ignores", "2025-06-18", 2),
        ("hangs", "2025-06-18", 2),
        ("dies", "2025-11-25", 2),
        ("refuses-and-dies", "2025-11-25", 2),
    ],
)
def test_a_server_of_one_era_works(tmp_path, monkeypatch, conduct, version, starts):
    monkeypatch.setattr(mcp_client, "PROBE_SECONDS", 1.5 if conduct in ("slow", "ignores", "hangs") else 60)
    assert version_of(tmp_path, "-S", "-c", CANNED, conduct, version) == version
    assert len((tmp_path / "starts").read_text()) == starts


@pytest.mark.parametrize("conduct", ["modern", "refuses", "lists"])
def test_a_server_with_no_version_in_common_is_named_with_both_sides_versions(tmp_path, conduct):
    with pytest.raises(RpcError, match="'peer' did not start: it speaks MCP 2099-01-01, and this agent speaks 2026"):
        version_of(tmp_path, "-S", "-c", CANNED, conduct, "2099-01-01")
