"""An agent that fails on cue. In memory it is a transport; run as a script, it serves stdio and keeps nothing."""

import asyncio
import sys
from collections import defaultdict, deque
from itertools import count

from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES, NOT_FOUND, RpcError
from acp_recovery.protocol.peer import Peer
from acp_recovery.protocol.requests import text_block


class Pipe:
    def __init__(self):
        self.inbox, self.other, self.ended = asyncio.Queue(), None, False

    async def send(self, data):
        if self.ended:
            raise BrokenPipeError
        self.other.inbox.put_nowait(data)

    async def receive(self):
        return await self.inbox.get()

    async def close(self):
        for end in (self, self.other):
            end.ended = True
            end.inbox.put_nowait(None)


class FakeAgent:
    """`faults[step]` queues what happens at that step: an error code, or an async function of the `Wire`."""

    def __init__(self, version=1, *, load=True, resume=False):
        self.version, self.load, self.resume = version, load, resume
        self.faults = defaultdict(deque)
        self.sessions, self.prompts, self.methods, self.wires = {}, [], [], []
        self.numbers, self.modes = count(1), {}

    def fail(self, step, *faults):
        self.faults[step].extend(faults)

    async def open(self, timeout):
        near, far = Pipe(), Pipe()
        near.other, far.other = far, near
        wire = Wire(far, self)
        wire.task = asyncio.create_task(wire.listen())
        return near

    async def crash(self):
        for wire in self.wires:
            await wire.channel.close()


class Wire(Peer):
    def __init__(self, channel, agent):
        super().__init__(channel)
        self.agent, self.session, self.cancelled = agent, None, asyncio.Event()
        agent.wires.append(self)

    async def update(self, kind, **fields):
        await self.notify("session/update", {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}})

    async def say(self, text, role="agent"):
        await self.update(f"{role}_message_chunk", content=text_block(text))

    async def state(self, state, **fields):
        if self.agent.version == 2:
            await self.update("state_update", state=state, **fields)

    async def step(self, name):
        fault = self.agent.faults[name].popleft() if self.agent.faults[name] else None
        if isinstance(fault, int):
            raise RpcError(fault, "on cue")
        return fault and await fault(self)

    def on_notification(self, method, params):
        if method == "session/cancel":
            self.cancelled.set()

    async def on_request(self, method, params):
        agent = self.agent
        agent.methods.append(method)
        self.session = params.get("sessionId")
        if method == "initialize":
            await self.step("initialize")
            if agent.version == 2:
                return {"protocolVersion": 2, "info": {"name": "fake"}, "capabilities": {"session": {}}}
            offered = {"loadSession": agent.load, "sessionCapabilities": {"resume": {}} if agent.resume else {}}
            return {"protocolVersion": 1, "agentCapabilities": offered}
        if method == "authenticate":
            return {}
        if method == "session/new":
            await self.step("new")
            session = f"s{next(agent.numbers)}"
            agent.sessions[session] = []
            return {"sessionId": session, "modes": {"currentModeId": "code", "availableModes": []}}
        if method == "session/set_mode":
            await self.step("set")
            agent.modes[self.session] = params["modeId"]
            return {}
        if method == "session/prompt":
            return await self.prompt(params["prompt"][0]["text"])
        return await self.restore(replay=method == "session/load" or "replayFrom" in params)

    async def restore(self, replay):
        await self.step("load")
        if self.session not in self.agent.sessions:
            raise RpcError(NOT_FOUND, "no such session")
        for role, text in self.agent.sessions[self.session] if replay else []:
            await self.say(text, role)
        await self.state("idle", stopReason="end_turn")
        await self.step("replayed")
        return None if self.agent.version == 1 else {}

    async def prompt(self, text):
        self.agent.prompts.append((self.session, text))
        await self.step("received")
        self.agent.sessions[self.session].append(("user", text))
        if self.agent.version == 1:
            return {"stopReason": await self.answer()}
        self.work = asyncio.create_task(self.run())
        return {"messageId": f"m{next(self.agent.numbers)}"}

    async def run(self):
        await self.state("running")
        try:
            await self.state("idle", stopReason=await self.answer())
        except RpcError:
            await self.state("idle", stopReason="error")

    async def answer(self):
        if stop_reason := await self.step("stored"):
            return stop_reason
        answer = f"<answer {len(self.agent.prompts)}>"
        self.agent.sessions[self.session].append(("agent", answer))
        await self.say(answer[:4])
        await self.say(answer[4:])
        return "end_turn"


async def hang(wire):
    await wire.closed.wait()
    raise asyncio.CancelledError


async def die(wire):
    await wire.channel.close()
    raise asyncio.CancelledError


async def serve_stdio():
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_MESSAGE_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    pipe, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sys.stdout)
    await Wire(LineChannel(reader, asyncio.StreamWriter(pipe, protocol, None, loop)), FakeAgent()).listen()


if __name__ == "__main__":
    asyncio.run(serve_stdio())
