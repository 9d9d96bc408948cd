"""The test tool as an MCP server, with the official SDK's client as its peer."""

import asyncio
import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS, LATEST_MODERN_VERSION

from acp_recovery.bundled import script_command
from acp_recovery.model import tool

VERSION, CAPABILITIES = (f"io.modelcontextprotocol/{key}" for key in ("protocolVersion", "clientCapabilities"))
MODERN = {"_meta": {VERSION: LATEST_MODERN_VERSION, CAPABILITIES: {}}}


@pytest.fixture
def command(server, model):
    async def run_tool(body):
        return {"text": body.get("run"), "failed": "bad" in body.get("run", "")}

    model.run_tool = run_tool
    return script_command(tool.__file__, server.port)


@pytest.fixture
def ask(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def ask(method, params, *, first=b""):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(first + json.dumps(request).encode() + b"\n")
            return json.loads(process.stdout.readline())

        yield ask


@pytest.mark.parametrize(
    ("mode", "agreed"), [("auto", "2026-07-28"), ("2026-07-28", "2026-07-28"), ("legacy", "2025-11-25")]
)
def test_the_official_client_lists_and_calls_the_tool(command, mode, agreed):
    async def main():
        async with Client(StdioServerParameters(command=command[0], args=command[1:]), mode=mode) as client:
            assert client.protocol_version == agreed
            assert [each.name for each in (await client.list_tools()).tools] == ["probe"]
            return [await client.call_tool("probe", {"note": note}) for note in ("good", "bad")]

    results = [(result.content[0].text, result.is_error) for result in asyncio.run(main())]
    assert results == [('{"note": "good"}', False), ('{"note": "bad"}', True)]


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_the_official_client_gets_the_old_version_that_it_asks_for(command, monkeypatch, version):
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", version)
    test_the_official_client_lists_and_calls_the_tool(command, "legacy", version)


@pytest.mark.parametrize("asked", ["1999-01-01", "2026-07-28", None, {}])
def test_initialize_offers_the_newest_legacy_version_for_any_other(ask, asked):
    assert ask("initialize", {"protocolVersion": asked})["result"]["protocolVersion"] == "2025-11-25"
    assert ask("tools/list", {})["result"].keys() == {"tools"}


@pytest.mark.parametrize("method", ["server/discover", "tools/list", "tools/call"])
def test_a_modern_request_must_name_a_known_version_and_the_capabilities(ask, method):
    error = ask(method, {"_meta": {VERSION: "2099-01-01", CAPABILITIES: {}}})["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    assert sorted(error["data"]["supported"]) == list(KNOWN_PROTOCOL_VERSIONS)
    for meta in ({VERSION: LATEST_MODERN_VERSION}, {VERSION: [7], CAPABILITIES: {}}):
        assert ask(method, {"_meta": meta})["error"]["code"] == -32602
    assert ask(method, MODERN)["result"]["resultType"] == "complete"


def test_ping_is_legacy_and_a_bad_line_ends_nothing(ask):
    assert ask("ping", MODERN)["error"]["code"] == -32601
    assert ask("server/discover", {})["error"]["code"] == -32602
    assert ask("ping", {}, first=b"7\n\n")["result"] == {}
    assert ask("ping", {}, first=b"{\n")["error"]["code"] == -32700
