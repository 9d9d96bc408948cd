"""One turn, from a stored prompt to its end.

A call is on the disk before its tool runs, and a result before it is shown. Once `work` is cancelled it waits for
nothing, so a client that has stopped reading can never keep a session from its next owner.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from acp_recovery.protocol.updates import Role
from acp_recovery.reference.agent.builtin import BUILT_IN, TaskArguments, read_arguments
from acp_recovery.reference.agent.compaction import make_room, summarise
from acp_recovery.reference.agent.images import find_refused
from acp_recovery.reference.agent.model import ContextTooLong, Ending, ImageRefused
from acp_recovery.reference.agent.store import new_id
from acp_recovery.reference.agent.subagent import run_subagent
from acp_recovery.reference.recovery import Abandoned, Entry, Event, ToolCall

if TYPE_CHECKING:
    from acp_recovery.reference.agent.session import Session

RunTool = Callable[[ToolCall], Awaitable[tuple[str, bool]]]

COMPACT = "compact"
CLEAR = "clear"
DENIED = "The user did not allow this call, so it did not run."


class Turn:
    max_requests = 100
    max_repairs = 3  # One for the images, and two for the length.

    def __init__(self, session: Session, prompt: Entry) -> None:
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
        commands = {f"/{COMPACT}": self.compact, f"/{CLEAR}": self.clear}
        stop_reason = await commands.get(self.prompt.body.strip(), self.converse)()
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
            ending = await self.ask_until_accepted()
            if not ending.calls:
                return ending.stop_reason
            await self.use_tools(ending.calls, self.run_tool)
        return "max_turn_requests"

    async def ask_until_accepted(self) -> Ending:
        """Ask the model. Where the provider refuses the context itself, mend that and ask again."""
        for _ in range(self.max_repairs):
            try:
                return await self.ask_model()
            except ContextTooLong:
                if not await self.shorten_context():
                    raise
            except ImageRefused:
                if not await self.leave_out_images():
                    raise
        return await self.ask_model()

    async def shorten_context(self) -> bool:
        session = self.session
        if summary := await make_room(session.model, session.settings.instructions(), session.context(), self.prompt):
            session.record(summary)
        return summary is not None

    async def leave_out_images(self) -> bool:
        if refused := await find_refused(self.session.model, self.session.context()):
            self.session.refuse_images(refused)
        return bool(refused)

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

        tools = [*await session.toolbox.tools(), *BUILT_IN.values()]
        try:
            ending = await session.model.complete(session.settings.instructions(), session.context(), tools, on_text)
        except BaseException:
            with suppress(RpcError):
                store(())
            raise
        store(ending.calls)
        return ending

    async def use_tools(self, calls: Sequence[ToolCall], run: RunTool) -> list[Entry]:
        """Show calls that are stored, run them in order, and return their results."""
        for call in calls:
            self.unfinished[call] = None
            await self.session.publish([self.updates.call(call.id, call.name, call.input)])
        return [await self.finish_call(call, *await run(call)) for call in calls]

    async def finish_call(self, call: ToolCall, text: str, failed: bool) -> Entry:
        result = Entry(new_id("result"), "tool", text, tool_call_id=call.id, tool_name=call.name, is_error=failed)
        self.session.record(result)
        self.unfinished[call] = result
        await self.session.show([result])
        del self.unfinished[call]
        return result

    async def run_tool(self, call: ToolCall) -> tuple[str, bool]:
        """The text of the result, and whether it is a failure."""
        if call.name not in BUILT_IN:
            return await self.run_mcp_tool(call)
        try:
            arguments = read_arguments(call)
        except ValueError as error:
            return f"The arguments do not fit, so nothing ran: {error}", True
        if isinstance(arguments, TaskArguments):
            return await self.run_task(call, arguments.prompt)
        await self.session.set_plan(msgspec.to_builtins(arguments.items))
        return "The user sees the plan.", False

    async def run_task(self, call: ToolCall, prompt: str) -> tuple[str, bool]:
        await self.session.publish([self.updates.status(call.id, "in_progress")])
        return await run_subagent(self, call, prompt)

    async def run_mcp_tool(self, call: ToolCall) -> tuple[str, bool]:
        if problem := self.session.toolbox.problem(call):
            return problem, True
        if not await self.permitted(call):
            return DENIED, True
        await self.session.publish([self.updates.status(call.id, "in_progress")])
        return await self.session.toolbox.run(call)

    async def permitted(self, call: ToolCall) -> bool:
        await self.session.publish(self.updates.state("requires_action"))
        allowed = await self.session.client.permits(self.session.id, call)
        await self.session.publish(self.updates.state("running"))
        return allowed

    async def compact(self) -> str:
        session = self.session
        summary = await summarise(session.model, session.settings.instructions(), session.context())
        return await self.replace_context(summary, "The context is now a summary.")

    async def clear(self) -> str:
        return await self.replace_context(Entry(new_id("summary"), "summary", ""), "The context is now empty.")

    async def replace_context(self, summary: Entry, text: str) -> str:
        notice = Entry(new_id("message"), "assistant", text)
        self.session.record(notice, summary)
        await self.session.show([notice])
        return "end_turn"
