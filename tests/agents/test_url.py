"""An agent that is already running, on a server of the test's own."""

import asyncio
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from subprocess import PIPE, Popen

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from acp_recovery.protocol.websocket import Dialer
from agents.fake_agent import Agent
from agents.rig import SHORT, Rig

TOKEN = "Xk3v9QpLm27ZtR8w"


@contextmanager
def serving(handler=None, **options):
    with serve(handler, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/acp"


def problem_of(url, **options):
    with Rig("--url", url) as rig:
        return rig.preflight(**options).problem


@pytest.mark.parametrize(("scheme", "said"), [("ws", "got no answer"), ("http", "did not answer initialize")])
def test_a_refused_connection_and_then_a_server_that_never_answers(scheme, said):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with Rig("--url", f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/acp") as rig:
            refused = rig.preflight().problem
            silent.listen()
            unanswered = rig.preflight(timeout=SHORT / 2).problem
    assert "Check that the agent is running" in refused
    assert "could not connect" in refused
    assert f"{said} in 1 s" in unanswered


def test_a_failed_upgrade_names_the_status_and_not_the_token():
    with serving(process_request=lambda connection, _: connection.respond(401, "No.")) as url:
        problem = problem_of(f"{url}?token={TOKEN}")
    assert "the upgrade to WebSocket failed" in problem
    assert "HTTP 401" in problem
    assert TOKEN not in problem


def test_a_redirect_to_another_server_is_a_failed_upgrade():
    def redirect(connection, _request):
        response = connection.respond(302, "")
        response.headers["Location"] = elsewhere
        return response

    with serving() as elsewhere, serving(process_request=redirect) as url:
        assert "the upgrade to WebSocket failed" in problem_of(url)


def test_a_frame_that_is_not_utf8_is_named():
    def handler(connection):
        connection.recv()
        connection.send(b"\xff", text=True)
        with suppress(ConnectionClosed):
            connection.recv()

    with serving(handler) as url:
        assert "a text frame that is not UTF-8" in problem_of(url)


def test_headers_are_sent_and_masked_and_cookies_last_through_a_scenario(cli, tmp_path, monkeypatch):
    """Each new client gets a store of its own, as behind a balancer: without its cookie no session comes back."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        model_port = free.getsockname()[1]

    def admit(connection, request, response):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return connection.respond(401, "No.")
        connection.route = request.headers.get("Cookie", f"route={connection.id.hex}")
        response.headers["Set-Cookie"] = f"{connection.route}; Path=/; Secure; Partitioned"
        return None

    def handler(connection):
        agent = Agent(connection.recv, connection.send)
        agent.folder, agent.model_url = tmp_path / connection.route, f"http://127.0.0.1:{model_port}"
        with suppress(ConnectionClosed):
            agent.write({"method": "_welcome", "params": {"token": TOKEN}})
            agent.serve()

    (tmp_path / "mine.toml").write_text(f'model_port = {model_port}\nws.headers.Authorization = "Bearer ${{KEY}}"')
    monkeypatch.setenv("KEY", TOKEN)
    chosen = [word for name in ("ws-close-idle", "two-sessions", "kill-after-turn") for word in ("--scenario", name)]
    with serving(handler, process_response=admit) as url:
        ran = cli("run", "--url", url, "--agent", "mine.toml", "--pass-env", "KEY", *chosen, "-n", 2)
    statuses = {result["scenario"]: result["status"] for result in ran.report["results"]}
    assert statuses == {"ws-close-idle": "passed", "two-sessions": "passed", "kill-after-turn": "skipped"}, ran.stdout
    written = "".join(path.read_text() for path in (tmp_path / "reports").rglob("*") if path.is_file())
    assert '"token":"***"' in written
    assert TOKEN not in written + ran.stdout + ran.stderr


def test_the_reference_listens_on_loopback_and_refuses_a_web_page(tmp_path):
    async def dial(url, **options):
        await (await Dialer(url).dial(60, **options)).close()

    command = [sys.executable, "-m", "acp_recovery", "agent", "--listen", "0", "--store", tmp_path]
    with Popen(command, stderr=PIPE, text=True) as agent:
        try:
            url = agent.stderr.readline().split()[-1]
            assert url.startswith("ws://127.0.0.1:")
            asyncio.run(dial(url))
            with pytest.raises(ConnectionError, match="HTTP 403"):
                asyncio.run(dial(url, origin="https://example.com"))
        finally:
            agent.terminate()
