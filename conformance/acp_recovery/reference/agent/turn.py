"""One turn, from a stored prompt to its end.

A call is on the disk before its tool runs, and a result before it is shown. Once `work` is cancelled it waits for
nothing, so a client that has stopped reading can never keep a session from its next owner.
"""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from acp_recovery.protocol.updates import Role
from acp_recovery.reference.agent.model import Ending
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.recovery import Abandoned, Entry, Event, ToolCall

if TYPE_CHECKING:
    from acp_recovery.reference.agent.session import Session

COMPACT = "compact"
_SUMMARISE = "Summarise the conversation so far, so that it can go on from the summary alone."


class Turn:
    max_requests = 100

    def __init__(self, session: "Session", prompt: Entry) -> None:
        self.session, self.prompt = session, prompt
        self.updates = session.client.updates
        # Calls that the client was shown, with the result of each if one is stored but not yet shown.
        self.unfinished: dict[ToolCall, Entry | None] = {}
        self.work = asyncio.create_task(self.run())
        self.outcome = asyncio.create_task(self.conclude())

    async def run(self) -> str:
        """Ask the model and run its tools until it answers. Returns the stop reason."""
        if self.updates.version > 1:
            await self.session.show([self.prompt])
        await self.session.publish(self.updates.state("running"))
        stop_reason = await (self.compact() if self.prompt.body.strip() == f"/{COMPACT}" else self.converse())
        self.session.mark_turn_end()
        return stop_reason

    async def conclude(self) -> str | RpcError:
        """Tell the client how the work ended."""
        await asyncio.wait([self.work])
        outcome: str | RpcError
        if self.work.cancelled():
            outcome = "cancelled"
        elif (error := self.work.exception()) is not None:
            outcome = error if isinstance(error, RpcError) else RpcError(INTERNAL_ERROR, f"The turn failed: {error}")
        else:
            outcome = self.work.result()
        endings: list[Event] = [result or Abandoned(call) for call, result in self.unfinished.items()]
        with suppress(ConnectionError):
            await self.session.show(endings)
            if isinstance(outcome, RpcError):
                await self.session.publish(self.updates.state("idle", stopReason="error", error=outcome.to_json()))
            else:
                await self.session.publish(self.updates.state("idle", stopReason=outcome))
        return outcome

    async def converse(self) -> str:
        for _ in range(self.max_requests):
            ending = await self.ask_model()
            if not ending.calls:
                return ending.stop_reason
            for call in ending.calls:
                self.unfinished[call] = None
                await self.session.publish([self.updates.call(call.id, call.name, call.input)])
            for call in ending.calls:
                await self.use_tool(call)
        return "max_turn_requests"

    async def ask_model(self) -> Ending:
        """Stream one reply to the client and store it. What was shown of a reply that breaks off is stored too."""
        session = self.session
        ids: dict[Role, str] = {"thought": new_id("thought"), "agent": new_id("message")}
        texts: dict[Role, list[str]] = {"thought": [], "agent": []}

        async def on_text(role: Role, text: str) -> None:
            texts[role].append(text)
            await session.publish(self.updates.chunks(role, ids[role], text))

        def store(calls: tuple[ToolCall, ...]) -> None:
            thought = Entry(ids["thought"], "thought", "".join(texts["thought"]))
            answer = Entry(ids["agent"], "assistant", "".join(texts["agent"]), calls)
            session.record(*(entry for entry in (thought, answer) if entry.body or entry.tool_calls))

        tools = await session.toolbox.tools()
        try:
            ending = await session.model.complete(session.settings.instructions(), session.context(), tools, on_text)
        except BaseException:
            with suppress(RpcError):
                store(())
            raise
        store(ending.calls)
        return ending

    async def use_tool(self, call: ToolCall) -> None:
        if await self.permitted(call):
            await self.session.publish([self.updates.status(call.id, "in_progress")])
            text, failed = await self.session.toolbox.run(call)
        else:
            text, failed = "The user did not allow this call, so it did not run.", True
        result = Entry(new_id("result"), "tool", text, tool_call_id=call.id, tool_name=call.name, is_error=failed)
        self.session.record(result)
        self.unfinished[call] = result
        await self.session.show([result])
        del self.unfinished[call]

    async def permitted(self, call: ToolCall) -> bool:
        await self.session.publish(self.updates.state("requires_action"))
        allowed = await self.session.client.permits(self.session.id, call)
        await self.session.publish(self.updates.state("running"))
        return allowed

    async def compact(self) -> str:
        """Put a summary in the place of the model's context. The transcript, and so the replay, keeps everything."""
        session = self.session
        summary: list[str] = []

        async def on_text(role: Role, text: str) -> None:
            if role == "agent":
                summary.append(text)

        context = [*session.context(), Entry(new_id("message"), "user", _SUMMARISE)]
        ending = await session.model.complete(session.settings.instructions(), context, (), on_text)
        if ending.stop_reason != "end_turn" or not summary:
            raise RpcError(INTERNAL_ERROR, "The model gave no whole summary, so the context is unchanged.")
        notice = Entry(new_id("message"), "assistant", "The context is now a summary.")
        session.record(notice, Entry(new_id("summary"), "summary", "".join(summary)))
        await session.show([notice])
        return "end_turn"
