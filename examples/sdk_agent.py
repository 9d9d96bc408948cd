"""An agent on the official Python SDK that recovers through the library: see `load_session` and `converse`.

    acp-recovery run -- python examples/sdk_agent.py

With `--listen PORT`, the SDK's own server serves it at 127.0.0.1:PORT/acp, over WebSocket and Streamable HTTP
(this needs uvicorn).
The store, the model client and the MCP client are the reference agent's; put your own in their place.
"""

import argparse
import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import acp
from acp import schema

from acp_recovery.protocol.jsonrpc import Json, RpcError
from acp_recovery.protocol.updates import Role
from acp_recovery.reference.agent.compaction import make_room
from acp_recovery.reference.agent.images import find_refused, without_refused
from acp_recovery.reference.agent.mcp import Toolbox
from acp_recovery.reference.agent.model import ContextTooLong, ImageRefused, Model
from acp_recovery.reference.agent.params import Server, read, user_entry
from acp_recovery.reference.agent.store import Store, default_folder, new_id
from acp_recovery.reference.agent.transcript import Transcript
from acp_recovery.reference.recovery import Abandoned, Entry, Event, ToolCall, rebuild_context, render, walk

MAX_REQUESTS = 100
SYSTEM = "Be helpful."


@dataclass
class Session:
    id: str
    transcript: Transcript
    toolbox: Toolbox
    client: acp.Client
    turn: asyncio.Task[Any] | None = None

    async def show(self, *events: Event) -> None:
        for event in events:
            for update in render(event):
                parsed = schema.SessionNotification.model_validate({"sessionId": self.id, "update": update})
                await self.client.session_update(self.id, parsed.update)

    def context(self) -> list[Entry]:
        refused = {digest for note in self.transcript.find("refusedImages") for digest in note["refusedImages"]}
        return [without_refused(entry, refused) for entry in rebuild_context(walk(self.transcript))]

    async def converse(self, prompt: Entry, unfinished: list[ToolCall]) -> Any:
        for _ in range(MAX_REQUESTS):
            try:
                answer = await self.ask_model()
            except ImageRefused:
                # Left in the context, it would fail every later turn.
                if not (refused := await find_refused(Model(), self.context())):
                    raise
                self.transcript.append({"role": "note", "refusedImages": refused})
                continue
            except ContextTooLong:
                if not (summary := await make_room(Model(), SYSTEM, self.context(), prompt)):
                    raise
                self.transcript.append(summary.to_json())
                continue
            self.transcript.append(answer.to_json(), {"role": "note"})  # The note shows if the answer goes missing.
            if not answer.tool_calls:
                return "end_turn"
            unfinished += answer.tool_calls
            await self.show(Entry(answer.id, "assistant", "", answer.tool_calls))
            for call in answer.tool_calls:
                text, failed = await self.toolbox.run(call) if await self.permits(call) else ("Not allowed.", True)
                result = Entry(new_id("result"), "tool", text, tool_call_id=call.id, is_error=failed)
                self.transcript.append(result.to_json())
                unfinished.remove(call)
                await self.show(result)
        return "max_turn_requests"

    async def ask_model(self) -> Entry:
        said: list[str] = []

        async def on_text(role: Role, text: str) -> None:
            if role == "agent":
                said.append(text)
            chunk = schema.AgentMessageChunk if role == "agent" else schema.AgentThoughtChunk
            await self.client.session_update(self.id, chunk(content=schema.TextContentBlock(text=text)))

        tools = await self.toolbox.tools()
        ending = await Model().complete(SYSTEM, self.context(), tools, on_text)
        return Entry(new_id("message"), "assistant", "".join(said), ending.calls)

    async def permits(self, call: ToolCall) -> bool:
        subject = schema.ToolCallUpdate(tool_call_id=call.id, title=call.name, raw_input=call.input)
        options = [
            schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        answer = await self.client.request_permission(self.id, subject, options)
        return getattr(answer.outcome, "option_id", None) == "allow"

    async def close(self) -> None:
        if self.turn:
            self.turn.cancel()
        self.transcript.close()
        await self.toolbox.close()


STORE = Store(default_folder())
SESSIONS: dict[str, Session] = {}  # Shared by all connections, so that a new one can take a session over.


class ExampleAgent:
    def __init__(self, client: acp.Client) -> None:
        self.client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        offered = schema.AgentCapabilities(load_session=True, prompt_capabilities=schema.PromptCapabilities(image=True))
        info = schema.Implementation(name="sdk-example", version="1")
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=offered, agent_info=info)

    async def new_session(self, cwd: str, mcp_servers: Any = None, **_: Any) -> schema.NewSessionResponse:
        session = await self.open(STORE.create(cwd), cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(self, cwd: str, session_id: str, mcp_servers: Any = None, **_: Any) -> Any:
        session = await self.open(session_id, cwd, mcp_servers)
        for events in walk(session.transcript):
            await session.show(*events)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: Any, **_: Any) -> schema.PromptResponse:
        session = SESSIONS.get(session_id)
        if session is None or session.client is not self.client or (session.turn and not session.turn.done()):
            raise acp.RequestError(-32600, "Load the session first, and let its turn end.")
        unfinished: list[ToolCall] = []
        try:
            entry = user_entry(new_id("message"), as_json(prompt))
            session.transcript.append(entry.to_json())
            session.turn = asyncio.create_task(session.converse(entry, unfinished))
            return schema.PromptResponse(stop_reason=await session.turn)
        except asyncio.CancelledError:
            return schema.PromptResponse(stop_reason="cancelled")
        except RpcError as error:
            raise acp.RequestError(error.code, error.message) from None
        finally:
            with suppress(ConnectionError):
                await session.show(*map(Abandoned, unfinished))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (session := SESSIONS.get(session_id)) and session.client is self.client and session.turn:
            session.turn.cancel()

    async def open(self, session_id: str, cwd: str, servers: Any) -> Session:
        if held := SESSIONS.pop(session_id, None):
            await held.close()
        try:
            transcript = STORE.open(session_id)
        except FileNotFoundError:
            raise acp.RequestError(-32002, "Session not found", {"sessionId": session_id}) from None
        except BlockingIOError:
            raise acp.RequestError(-32600, "The session is open in another process.") from None
        toolbox = Toolbox(read(as_json(servers or []), list[Server]), cwd)
        session = SESSIONS[session_id] = Session(session_id, transcript, toolbox, self.client)
        return session


def as_json(models: Any) -> list[Json]:
    return [model.model_dump(mode="json", by_alias=True, exclude_none=True) for model in models]


def listen(agent_factory: Any, port: int) -> None:
    import uvicorn
    from acp.http.asgi import create_asgi_app
    from starlette.responses import Response

    app = create_asgi_app(agent_factory)

    async def refuse_browsers(scope: Any, receive: Any, send: Any) -> None:
        from_a_page = b"origin" in dict(scope.get("headers", ()))
        await (Response(status_code=403) if from_a_page else app)(scope, receive, send)

    uvicorn.run(refuse_browsers, host="127.0.0.1", port=port, timeout_graceful_shutdown=1)


async def serve_stdio(agent_factory: Any) -> None:
    try:
        await acp.run_agent(agent_factory)
    finally:
        for session in SESSIONS.values():
            await session.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="An example agent on the official SDK.")
    parser.add_argument("--listen", metavar="PORT", type=int)
    if (port := parser.parse_args().listen) is None:
        asyncio.run(serve_stdio(ExampleAgent))
    else:
        listen(ExampleAgent, port)
