"""The reference over Streamable HTTP, with the official Python SDK's client and with bare requests."""

import sys

import acp
import aiohttp
import httpx2
from acp import schema
from acp.http.client import create_http_stream

from reference.agent_rig import AGENT, TOOL, run

HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
EVENTS = {"Accept": "text/event-stream"}


async def listen(rig):
    process = await rig.spawn(*AGENT, "--listen", "0")
    return (await process.stderr.readline()).split()[-3].decode()


class Editor:
    def __init__(self):
        self.shown = []

    async def session_update(self, session_id, update, **_):
        if update.session_update != "available_commands_update":
            self.shown.append(getattr(update, "status", None) or update.content.text)

    async def request_permission(self, **_):
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id="allow"))


def test_the_sdk_client_runs_a_tool_and_loads_the_session_after_a_kill(tmp_path):
    place = {
        "cwd": str(tmp_path),
        "mcp_servers": [{"name": "t", "command": sys.executable, "args": ["-c", TOOL], "env": []}],
    }

    async def connected(rig, http):
        editor = Editor()
        connection = acp.connect_to_agent(editor, create_http_stream(await listen(rig), client=http))
        await connection.initialize(protocol_version=1)
        return editor, connection

    async def scenario(rig):
        async with httpx2.AsyncClient(trust_env=False, timeout=None) as http:
            editor, connection = await connected(rig, http)
            session = (await connection.new_session(**place)).session_id
            ending = await connection.prompt(session_id=session, prompt=[schema.TextContentBlock(text="use one")])
            assert (ending.stop_reason, editor.shown[-1]) == ("end_turn", "echoed one")
            await rig.kill()
            await connection.close()

            editor, connection = await connected(rig, http)
            await connection.load_session(session_id=session, **place)
            await connection.prompt(session_id=session, prompt=[schema.TextContentBlock(text="more")])
            assert editor.shown == ["use one", "pending", "completed", "hm", "re: echoed one", "hm", "re: ", "more"]
            assert rig.last_context()[0] == ("user", "use one")
            await connection.close()

    run(scenario, tmp_path)


def test_each_bad_request_gets_its_status(tmp_path):
    async def scenario(rig):
        url = await listen(rig)
        async with aiohttp.ClientSession() as http:

            async def status(method, headers=None, **options):
                async with http.request(method, url, headers=headers, **options) as response:
                    return response.status

            async with http.post(url, json=HELLO) as response:
                named = {"Acp-Connection-Id": response.headers["Acp-Connection-Id"]}
            close = HELLO | {"method": "session/close", "params": {"sessionId": "s"}}
            assert await status("POST", {"Origin": "https://example.com"}, json=HELLO) == 403
            assert await status("GET", named | EVENTS | {"Host": "example.com"}) == 403
            assert await status("POST", data=b"{}") == 415
            assert await status("POST", named, json=[close]) == 400
            assert await status("POST", json=close) == 400
            assert await status("POST", named, json=close) == 400
            assert await status("POST", named | {"Acp-Session-Id": "s"}, json=close) == 202
            assert await status("PUT", named) == 405
            assert await status("GET", named) == 406
            async with http.get(url, headers=named | EVENTS | {"Acp-Session-Id": "s"}) as stream:
                assert await stream.content.readline() == b'data: {"jsonrpc":"2.0","id":1,"result":{}}\n'
                assert await status("GET", named | EVENTS | {"Acp-Session-Id": "s"}) == 409
                assert await status("DELETE", named) == 202
                assert await stream.read() == b"\n"
            assert await status("GET", named | EVENTS) == 404

    run(scenario, tmp_path)
