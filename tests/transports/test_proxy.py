import asyncio
import shutil
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosedError, WebSocketException

from acp_recovery.transports.proxy import HOST, FaultProxy


def run(coroutine):
    asyncio.run(asyncio.wait_for(coroutine, 20))


def dial(proxy):
    return connect("ws://localhost/acp", host=HOST, port=proxy.port, proxy=None, compression=None, max_size=None)


@asynccontextmanager
async def proxy_to(port, **options):
    proxy = FaultProxy(HOST, port, **options)
    await proxy.start()
    try:
        yield proxy
    finally:
        await proxy.close()


@asynccontextmanager
async def connected(context=None):
    """The proxy and both ends of one connection through it."""
    accepted = asyncio.Queue()

    async def handle(connection):
        accepted.put_nowait(connection)
        await connection.wait_closed()

    async with (
        serve(handle, HOST, 0, ssl=context) as server,
        proxy_to(server.sockets[0].getsockname()[1], ssl=bool(context)) as proxy,
    ):
        try:
            client = await dial(proxy)
        except OSError, WebSocketException:
            raise proxy.last_error from None
        yield proxy, client, await accepted.get()


async def cause_of_end(connection):
    with pytest.raises(ConnectionClosedError) as ended:
        await connection.recv()
    return ended.value.__cause__


def test_a_sound_link_carries_messages_and_a_clean_close():
    async def scenario():
        async with connected() as (proxy, client, server):
            await client.send("ping")
            assert await server.recv() == "ping"
            before = proxy.link.bytes_from_server
            await server.send("pong")
            assert await client.recv() == "pong"
            assert proxy.link.bytes_from_server - before == len("pong") + 2
            await client.close()
            await server.wait_closed()
            assert server.close_code == 1000

    run(scenario())


def test_a_reset_reaches_the_server_and_a_new_link_works():
    async def scenario():
        async with connected() as (proxy, client, server):
            first = proxy.link
            first.reset()
            assert isinstance(await cause_of_end(server), ConnectionResetError)
            await cause_of_end(client)
            async with dial(proxy):
                assert proxy.link is not first

    run(scenario())


def test_a_cut_leaves_the_server_with_half_a_frame():
    async def scenario():
        async with connected() as (proxy, client, server):
            happened = proxy.link.cut_mid_frame()
            assert not happened.is_set()
            await client.send("x" * 94)
            await happened.wait()
            await cause_of_end(server)
            assert "after 44 bytes, expected 94" in str(server.protocol.parser_exc)
            await cause_of_end(client)

    run(scenario())


def test_a_half_open_link_is_silent_until_the_proxy_closes():
    async def scenario():
        async with connected() as (proxy, client, server):
            proxy.link.half_open()
            await cause_of_end(client)
            pong = await server.ping()
            done, _ = await asyncio.wait([pong], timeout=0.1)
            assert not done
            assert server.close_code is None
            await proxy.close()
            await cause_of_end(server)

    run(scenario())


def test_a_pause_holds_the_server_up_and_loses_nothing():
    async def scenario():
        async with connected() as (proxy, client, server):
            flood = bytes(16 * 1024 * 1024)
            proxy.link.pause()
            sending = asyncio.create_task(server.send(flood))
            await proxy.link.held_back.wait()
            await client.send("still heard")
            assert await server.recv() == "still heard"
            assert not sending.done()
            assert proxy.link.bytes_from_server < 100_000
            proxy.link.resume()
            assert await client.recv() == flood
            await sending

    run(scenario())


def test_a_refused_target_is_told_apart():
    async def scenario():
        with socket.socket() as not_listening:
            not_listening.bind((HOST, 0))
            async with proxy_to(not_listening.getsockname()[1]) as proxy:
                with pytest.raises((OSError, WebSocketException)):
                    await dial(proxy)
                assert isinstance(proxy.last_error, ConnectionRefusedError)

    run(scenario())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_to_the_target_is_verified(tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=test"
    command = ["openssl", *request.split(), "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    async def scenario(fault):
        async with connected(context) as (proxy, client, server):
            await client.send("ping")
            assert await server.recv() == "ping"
            if fault == "reset":
                proxy.link.reset()
            else:
                proxy.link.cut_mid_frame()
                await client.send("never whole")
            await cause_of_end(server)
            proxy.link.reset()  # harmless on a link that has ended

    with pytest.raises(ssl.SSLCertVerificationError):
        run(scenario("reset"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    run(scenario("reset"))
    run(scenario("cut"))


def test_the_proxy_does_not_take_the_port_of_a_target_that_is_still_starting(monkeypatch):
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    offered, start_server = iter([port, 0]), asyncio.start_server
    monkeypatch.setattr(asyncio, "start_server", lambda accept, host, _: start_server(accept, host, next(offered)))

    async def check():
        async with proxy_to(port) as proxy:
            assert proxy.port != port
            socket.create_server((HOST, port)).close()

    run(check())
