"""An address that is given as http:// or https://, with a server of the test's own behind it."""

import asyncio
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager

import aiohttp
import pytest
import uvicorn
from aiohttp import web
from mcp.server import MCPServer

from agents.rig import Rig, eventually
from agents.test_url import TOKEN, problem_of
from agents.test_url import serving as serving_websocket

HELLO = {"jsonrpc": "2.0", "id": 1, "result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}


@contextmanager
def serving(handler, ssl_context=None):
    loop, app = asyncio.new_event_loop(), web.Application()
    app.router.add_route("*", "/acp", handler)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http{'s' * bool(ssl_context)}://127.0.0.1:{runner.addresses[0][1]}/acp"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_each_wrong_address_gets_its_own_advice():
    named = {"Acp-Connection-Id": "1"}
    refusal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Another version"}}
    cases = {
        "HTTP 404 (Nothing here).\nCheck the path": lambda _: web.Response(status=404, text="Nothing here"),
        "HTTP 401.\nIt wants credentials": lambda _: web.Response(status=401),
        "redirects to /acp/. The suite follows no": lambda _: web.Response(status=307, headers={"Location": "/acp/"}),
        "HTTP 502.\nThe server failed": lambda _: web.Response(status=502),
        "does not seem to be an ACP agent": lambda _: web.Response(text="<html>", content_type="text/html"),
        "sent no Acp-Connection-Id header": lambda _: web.json_response(HELLO),
        "the agent refused initialize": lambda _: web.json_response(refusal),
        "GET of the connection's stream got HTTP 405": lambda request: web.json_response(
            HELLO, headers=named, status=200 if request.method == "POST" else 405
        ),
    }

    async def handler(request):
        return answer(request)

    with serving(handler) as url, Rig("--url", f"{url}?token={TOKEN}") as rig:
        for words, answer in cases.items():  # noqa: B007
            problem = rig.preflight().problem
            assert (words in problem, TOKEN in problem) == (True, False), problem


def test_a_server_of_websocket_alone_is_named():
    with serving_websocket(lambda connection: None) as url:
        assert "It accepts a WebSocket there" in problem_of(url.replace("ws", "http"))


@pytest.mark.parametrize("options", [{}, {"json_response": True, "stateless_http": True}], ids=["streams", "json"])
def test_an_mcp_server_is_named(options):
    server = uvicorn.Server(uvicorn.Config(MCPServer("other").streamable_http_app(**options), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            eventually(lambda: server.started)
            assert "This is an MCP server" in problem_of(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        finally:
            server.should_exit = True
            thread.join()


def test_over_https_the_certificate_is_checked_headers_are_masked_and_cookies_come_back(cli, tmp_path, monkeypatch):
    """The reference stands behind a gateway, which sets a cookie on each new connection and then demands it."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with socket.create_server(("127.0.0.1", 0)) as free:
        model_port = free.getsockname()[1]
    came_back = []

    async def gateway(request):
        is_new, has_cookie = "Acp-Connection-Id" not in request.headers, request.headers.get("Cookie") == "route=7"
        if request.headers.get("Authorization") != f"Bearer {TOKEN}" or not (is_new or has_cookie):
            return web.Response(status=401)
        came_back.extend([has_cookie] * is_new)
        data = await request.read()
        async with aiohttp.request(request.method, inner, headers=request.headers, data=data) as reply:
            kept = {name: value for name, value in reply.headers.items() if name.startswith(("Acp", "Content-Type"))}
            response = web.StreamResponse(status=reply.status, headers=kept)
            response.headers["Set-Cookie"] = "route=7; Path=/; Secure; Partitioned"
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk.replace(b"acp-recovery-reference", TOKEN.encode()))
            return response

    (tmp_path / "mine.toml").write_text(f'model_port = {model_port}\nhttp.headers.Authorization = "Bearer ${{KEY}}"')
    monkeypatch.setenv("KEY", TOKEN)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{model_port}/v1")
    command = [sys.executable, "-m", "acp_recovery", "agent", "--listen", "0", "--store", tmp_path / "store"]
    chosen = [f"--scenario=http-{name}" for name in ("delete-mid-turn", "half-open", "restart")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent, serving(gateway, context) as url:
        try:
            inner = agent.stderr.readline().split()[-3]
            assert "certificate verify failed" in problem_of(url)
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
            ran = cli("run", "--url", url, "--agent", "mine.toml", "--pass-env", "KEY", *chosen)
        finally:
            agent.terminate()
    assert [result["status"] for result in ran.report["results"]] == ["passed", "passed", "skipped"], ran.stdout
    assert set(came_back) == {False, True}
    written = "".join(path.read_text() for path in (tmp_path / "reports").rglob("*") if path.is_file())
    assert '"name":"***"' in written
    assert TOKEN not in written + ran.stdout + ran.stderr
