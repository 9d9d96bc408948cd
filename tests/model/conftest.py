import asyncio
import queue
import threading

import pytest

from acp_recovery.model.exchange import Reply
from acp_recovery.model.server import Answer, Failure, ModelServer


class Recorder:
    """A responder that records what it is asked, refuses what the dialect refuses, and else gives `answer`."""

    def __init__(self):
        self.answer = Answer(Reply(["fine"]))
        self.strays = []
        self.tool_events = queue.Queue()

    def respond(self, dialect, request, refusals):
        self.dialect, self.request, self.refusals = dialect, request, refusals
        return Failure(400, refusals[0].reason) if refusals else self.answer

    def stray(self, method, path):
        self.strays.append((method, path))

    async def run_tool(self, body):
        if body.get("block"):
            self.tool_events.put("entered")
            try:
                await asyncio.Future()
            finally:
                self.tool_events.put("cancelled")
        return {"got": body}


@pytest.fixture(scope="session")
def server():
    """Runs in a thread, so that tests can use the providers' blocking clients."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = ModelServer()
    asyncio.run_coroutine_threadsafe(server.start(), loop).result()
    yield server
    asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def model(server):
    server.responder = Recorder()
    yield server.responder
    crashes, server.crashes = server.crashes, []
    assert crashes == []
