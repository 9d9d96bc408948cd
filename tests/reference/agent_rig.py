"""Runs the reference agent as a process, between a small client, a canned model and a canned MCP server."""

import asyncio
import json
import os
import socket
import struct
import sys
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES
from acp_recovery.protocol.peer import Peer
from acp_recovery.protocol.requests import McpServer, Requests, permission_answer, text_block
from acp_recovery.protocol.updates import State, Text, ToolUpdate, read_update

RESET = "reset"
AGENT = ("-m", "acp_recovery.reference.agent")
both_versions = pytest.mark.parametrize("version", [1, 2])
TOOL = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
    if message["method"] == "tools/call":
        word = message["params"]["arguments"]["word"]
        open("runs", "a").write(word + " ")
        result = {"content": [{"type": "text", "text": "echoed " + word}], "isError": word == "fail"}
        if word == "block":
            continue
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def calling(name, arguments, finish="tool_calls"):
    """A reply that makes one call. With no `finish`, or with RESET, its stream breaks off."""
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return [{"tool_calls": [{"index": 0, "id": "c0", "function": function}]}], finish


class ModelHandler(BaseHTTPRequestHandler):
    """The prompt `use A B` calls the tool with each word, `break` gets a 500, and anything else is answered.

    The server's `refuse` gives a request an error code, and its `replies` come ahead of all that.
    """

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if code := self.server.refuse(request):
            self.send_response(400)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": "Refused.", "code": code}}).encode())
            return
        last = request["messages"][-1]
        text = last["content"] if isinstance(last["content"], str) else last["content"][0]["text"]
        self.send_response(500 if text == "break" else 200)
        self.end_headers()
        deltas = [{"reasoning_content": "hm"}, {"content": "re: "}, {"content": text}]
        if text.startswith("use "):
            functions = [{"name": "echo", "arguments": json.dumps({"word": word})} for word in text.split()[1:]]
            deltas = [{"tool_calls": [{"index": n, "id": f"c{n}", "function": f}]} for n, f in enumerate(functions)]
        deltas, finish = self.server.replies.pop(0) if self.server.replies else (deltas, "stop")
        choices = [
            *({"delta": delta} for delta in deltas),
            {"delta": {}, "finish_reason": None if finish == RESET else finish},
        ]
        with suppress(ConnectionError):
            self.wfile.write("".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode())
        if finish == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())

    def log_message(self, *_):
        pass


class Client(Peer):
    def __init__(self, channel, version, cwd):
        super().__init__(channel)
        self.version, self.cwd, self.requests = version, str(cwd), Requests(version)
        self.servers = [McpServer("test", sys.executable, ["-S", "-c", TOOL])]
        self.raw, self.allow, self.heard = [], True, asyncio.Event()
        self.asked = asyncio.Event()
        self.listening = asyncio.create_task(self.listen())

    def on_notification(self, method, params):
        if method == "session/update":
            self.raw.append(params["update"])
            self.heard.set()

    def on_garbage(self, data, reason):
        assert not data, reason

    async def on_request(self, method, params):
        self.asked.set()
        if self.allow is None:
            await self.closed.wait()
        return permission_answer(params, allow=self.allow)

    def seen(self, kind):
        return [found for raw in self.raw if isinstance(found := read_update(raw, self.version), kind)]

    def texts(self):
        messages = {}
        for text in self.seen(Text):
            messages.setdefault((text.role, text.message_id), []).append(text.text)
        return [(role, "".join(parts)) for (role, _), parts in messages.items() if role != "thought"]

    def prompts(self):
        return [text for role, text in self.texts() if role == "user"]

    def statuses(self):
        return list({call.call_id: call.status for call in self.seen(ToolUpdate) if call.status}.values())

    async def until(self, condition):
        while not condition():
            self.heard.clear()
            await self.heard.wait()

    async def new(self):
        return (await self.request(*self.requests.new_session(self.cwd, self.servers)))["sessionId"]

    async def load(self, session, replay=True):
        self.raw.clear()
        return await self.request(*self.requests.restore(session, self.cwd, self.servers, replay=replay))

    async def say(self, session, text, *blocks, key=None):
        """The stop reason."""
        self.raw.clear()
        result = await self.request(*self.requests.prompt(session, [text_block(text), *blocks], key))
        if self.version == 1:
            return result["stopReason"]
        await self.until(lambda: any(state.stop_reason for state in self.seen(State)))
        return self.seen(State)[-1].stop_reason


class Rig:
    def __init__(self, folder, model):
        self.folder, self.model, self.processes = folder, model, []

    async def spawn(self, *arguments):
        url = f"http://127.0.0.1:{self.model.server_port}/v1"
        env = {"HOME": str(self.folder), "PATH": os.environ["PATH"], "OPENAI_BASE_URL": url}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, env=env, limit=MAX_MESSAGE_BYTES, **pipes
        )
        self.processes.append(process)
        return process

    async def connect(self, channel, version):
        client = Client(channel, version, self.folder)
        client.hello = await client.request(*client.requests.initialize("test", "1"))
        return client

    async def start(self, version=1, command=AGENT):
        process = await self.spawn(*command)
        client = await self.connect(LineChannel(process.stdout, process.stdin), version)
        client.process = process
        return client

    async def kill(self):
        for process in self.processes:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def restart(self, session, version=1):
        """A client of a new process, which has loaded the session."""
        await self.kill()
        client = await self.start(version)
        await client.load(session)
        return client

    def last_context(self):
        return [(message["role"], message["content"]) for message in self.model.requests[-1]["messages"][1:]]


@asynccontextmanager
async def open_rig(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as model:
        model.requests, model.replies, model.refuse = [], [], lambda request: None
        Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
        rig = Rig(folder, model)
        try:
            async with asyncio.timeout(60):
                yield rig
        finally:
            await rig.kill()
            model.shutdown()


def run(scenario, folder):
    async def main():
        async with open_rig(folder) as rig:
            await scenario(rig)

    asyncio.run(main())
