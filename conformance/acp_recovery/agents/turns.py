"""Playing turns, and landing the faults that interrupt them."""

import zlib

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.prompts import prompt_blocks
from acp_recovery.agents.sessions import Sessions
from acp_recovery.faults import END_OF_INPUT
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.recorder import Abandon
from acp_recovery.model.open_turn import OpenTurn
from acp_recovery.protocol.requests import Request
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import LARGE_BYTES, MODEL_FAULTS, SECOND_TRY, Scenario, Turn
from acp_recovery.scenario.texts import TurnTexts
from acp_recovery.stores.search import on_disk
from acp_recovery.subject import Job
from acp_recovery.text import excerpt

_SETTLE_SECONDS = 2.0
_MCP_SECONDS = 5.0
_CANCEL_SECONDS = 5.0


class TurnPlayer:
    def __init__(self, controller: AgentController, sessions: Sessions, job: Job[Scenario]) -> None:
        self._controller, self._sessions, self._job = controller, sessions, job
        self._recorder, self._script = controller.recorder, controller.script
        self._target, self._sandbox = controller.launch.target, controller.launch.sandbox
        self._last: tuple[str, TurnTexts, Request] | None = None

    async def play(self, step: Turn, number: int, *, brief: bool = False) -> None:
        if step.unloaded and step.session in self._sessions.ids:
            connection, session = await self._controller.connection(), self._sessions.ids[step.session]
        else:
            connection, session = await self._sessions.attach(step.session)
        first = self._controller.instances[0].connection
        if step.first_owner and first is not None and session in first.attached and not first.closed.is_set():
            connection = first
        texts = TurnTexts(number, step, self._target.seed, self._job.header.first_turn)
        blocks = prompt_blocks(texts, self._controller.launch, connection.capabilities)
        request = self._controller.requests.prompt(session, blocks, _key(session, number))
        self._last = (step.session, texts, request)
        previous = self._script.turn
        turn = self._script.begin(texts, session, brief=brief)
        if (control := self._job.control) is not None:
            turn.without_tools = number in control.second_tries
            if control.patient and step.tools:
                await self._recorder.within(_MCP_SECONDS, lambda: self._script.tool_listed)
        if step.at == "mid-request":
            await self._controller.inject(END_OF_INPUT[self._target.transport], half_of=request)
            return
        if step.disk_full:
            await self._wait_for_answer_on_disk(previous)
            self._sandbox.fill_disk()
            self._recorder.add(ev.Fault, kind="disk-full")
        self._recorder.add(ev.TurnBegan, turn=number, calls=step.calls, large=step.largest >= LARGE_BYTES)
        end = connection.prompt(request)
        goes_on = step.at is None or not await self._interrupt(turn, connection, end)
        if goes_on and (failure := await self._finish(turn, connection, end)):
            await self._restart_after(failure, number)
            await self.play(step, number + SECOND_TRY)
            return
        if step.disk_full:
            if end.normal:
                await self._wait_for_answer_on_disk(turn)
            self._sandbox.free_disk()
            self._recorder.add(ev.Fault, kind="disk-freed")
        if added := self._sessions.take_added_server(session):
            await self._recorder.within(_MCP_SECONDS, lambda: added in self._script.listed)
        self._note_limits(turn, connection)
        await self._check_landed(turn)

    def _note_limits(self, turn: OpenTurn, connection: AgentConnection) -> None:
        """Say so where the agent kept the turn from testing what it is for."""
        step = turn.texts.step
        if "huge-image" in step.attach and turn.answered and not turn.errors:
            self._recorder.add(ev.Remark, text="The agent never sent the image as it was, so it was not refused.")
        if step.plan and turn.own_calls and not connection.sessions[turn.session].has_plan:
            self._recorder.add(ev.Remark, text="The agent showed the client no plan, so it owes none.")

    async def _check_landed(self, turn: OpenTurn) -> None:
        """Check that the turn made its calls and met its fault. One that lacked the test tool is played again."""
        step, number = turn.texts.step, turn.texts.number
        if (step.subagent or step.plan) and turn.answered and not (turn.own_calls or turn.without_tools):
            table = "subagent" if step.subagent else "plan"
            raise Abandon(f"{ev.DID_NOT_LAND}: the model is not offered the tool that [{table}] names.")
        lacked_tool = step.tools and turn.answered and not turn.calls and not step.unloaded
        if lacked_tool and step.subagent and turn.own_calls and not turn.subagent_ended.is_set():
            raise Abandon(f"{ev.DID_NOT_LAND}: the tool that [subagent] names started none. Check its arguments.")
        if lacked_tool and self._controller.launch.facts.tool_works and number < SECOND_TRY:
            # Agents connect to MCP servers in the background, so a turn that comes at once may have no test tool.
            await self._recorder.within(_MCP_SECONDS, lambda: self._script.tool_listed)
            await self.play(step, number + SECOND_TRY)
        elif lacked_tool and step.subagent:
            raise Abandon("The agent does not offer the test tool to a subagent.", "skipped")
        elif step.at is not None and not turn.breakpoint.reached:
            self._recorder.missed = f'{ev.DID_NOT_LAND}: turn {number} never came to "{step.at}".'

    async def retry(self) -> None:
        assert self._last is not None
        name, texts, request = self._last
        connection, session = await self._sessions.attach(name)
        if session != request[1]["sessionId"]:
            return
        turn = self._script.begin(TurnTexts(texts.number, Turn(session=name), texts.seed), session)
        self._recorder.add(ev.TurnBegan, turn=texts.number)
        end, state = connection.prompt(request), connection.sessions[session]
        if not await connection.expect(lambda: end.accepted or end.over, "session/prompt"):
            raise Abandon(await self._controller.why_unanswered(connection, "the retried prompt"))
        if end.error is not None:
            raise Abandon(f"The retried prompt {end.describe()}")
        # A prompt that the agent recognises starts no work, and then no idle state follows.
        if await self._recorder.within(_SETTLE_SECONDS / 4, lambda: turn.prompt_seen or state.activity != "idle"):
            await connection.expect(lambda: end.over, "the end of the turn")
        turn.ended = True

    async def _restart_after(self, failure: str, number: int) -> None:
        """Restart an agent whose turn failed before any recovery, to see whether its session is still dead."""
        events = self._recorder.events
        recovered = AgentView(ev.History(self._job.header, events)).recoveries
        if self._job.preflight or self._job.control or recovered or ev.first_timeout(events) or number > SECOND_TRY:
            raise Abandon(failure)
        await self._controller.inject(END_OF_INPUT[self._target.transport] if self._target.url else "close")

    async def _finish(self, turn: OpenTurn, connection: AgentConnection, end: TurnEnd) -> str:
        """Wait for the end of the turn. Returns how it failed, unless it worked or was free to fail."""
        step, number = turn.texts.step, turn.texts.number
        await connection.expect(lambda: end.over, f"the end of turn {number}")
        turn.ended = True
        if end.accepted:
            connection.attached.setdefault(turn.session, None)
        if end.normal and (turn.answered or self._target.model == "own"):
            self._sessions.used.add(step.session)
            # Some agents respond before their last chunks are out.
            last_marker, shown = turn.texts.answer.end, connection.sessions[turn.session].markers
            await self._recorder.unless_silent(_SETTLE_SECONDS, lambda: last_marker in shown or not turn.answered)
            return ""
        if not end.over:
            how = await self._controller.why_unanswered(connection, f"the prompt of turn {number}")
        elif end.normal:
            lacked = "answer of the model" if turn.prompt_seen else "request to the model that held its prompt"
            how = f"Turn {number} ended with no {lacked}."
        else:
            how = f"Turn {number} {excerpt(end.describe(), 500, keep_lines=True)}"
        if step.largest >= LARGE_BYTES and not step.disk_full:
            self._recorder.add(ev.Remark, text=f"The large message was not taken. {how.splitlines()[0]}")
        elif not (step.may_fail or (end.normal and turn.prompt_seen)):
            return how
        if not end.over:
            await self._controller.inject(END_OF_INPUT[self._target.transport] if self._target.url else "kill")
        return ""

    async def _interrupt(self, turn: OpenTurn, connection: AgentConnection, end: TurnEnd) -> bool:
        """Inject the turn's fault at its point. Returns False if the turn goes on to its end all the same."""
        step, point, recorder = turn.texts.step, turn.breakpoint, self._recorder
        first = len(recorder.events)

        def reached() -> bool:
            if step.at == "event":
                point.reached = sum(isinstance(event, ev.OBSERVABLE) for event in recorder.events[first:]) >= step.nth
            return point.reached

        if not await connection.expect(lambda: reached() or end.over, f'"{step.at}"'):
            raise Abandon(await self._controller.why_unanswered(connection, f"the prompt of turn {turn.texts.number}"))
        if not point.reached or step.by is None or step.by in MODEL_FAULTS:
            return False
        if step.by == "deny":
            recorder.add(ev.Fault, kind="deny")
            point.release()
            return False
        if step.by == "http-lose-202":
            await self._retry_in_turn(turn, connection)
            return False
        if step.at == "mid-stream":
            begin = Label("answer", turn.texts.number, step.nth - 1).begin
            await recorder.within(_SETTLE_SECONDS / 2, lambda: begin in connection.sessions[turn.session].markers)
        elif step.at in ("tool-running", "permission"):
            await self._until_stored(point.call or Label("call", turn.texts.number, step.nth - 1))
        if step.interruption is not None:
            await self._controller.inject(step.interruption)
            if end.normal and turn.answered:
                self._sessions.used.add(step.session)
            return True
        if step.by == "close-session":
            await self._close_in_turn(turn, connection, end)
            return True
        recorder.add(ev.Fault, kind="cancel")
        connection.tell(self._controller.requests.cancel(turn.session))
        if step.at != "permission":
            await recorder.within(_CANCEL_SECONDS, lambda: end.over)
        point.release()
        return False

    async def _retry_in_turn(self, turn: OpenTurn, connection: AgentConnection) -> None:
        """Post the prompt again, as a client does that never got the 202. To the server that looks the same."""
        assert self._last is not None
        self._recorder.add(ev.Fault, kind="http-lose-202")
        self._recorder.add(ev.TurnBegan, turn=turn.texts.number)
        request_id = connection.ask(self._last[2])
        await self._recorder.within(_CANCEL_SECONDS, lambda: request_id in connection.responses)
        turn.breakpoint.release()
        if await connection.response_to(request_id, "session/prompt") is None:
            raise Abandon(await self._controller.why_unanswered(connection, "the retried prompt"))

    async def _close_in_turn(self, turn: OpenTurn, connection: AgentConnection, end: TurnEnd) -> None:
        """Close the session, and then let its turn go on. Nobody waits for a closed session's prompt to end."""
        self._recorder.add(ev.Fault, kind="close-session")
        request_id = connection.ask(request := self._controller.requests.close(turn.session))
        if turn.texts.step.at != "permission":
            await self._recorder.within(_CANCEL_SECONDS, lambda: request_id in connection.responses)
        turn.breakpoint.release()
        if (response := await connection.response_to(request_id, request[0])) is None:
            raise Abandon(await self._controller.why_unanswered(connection, request[0]))
        if response.get("error") is not None:
            await self._finish(turn, connection, end)
            return
        del connection.attached[turn.session]
        # In v1 the prompt still gets its response, and what the agent sends until then is not the next load's.
        await self._recorder.within(_SETTLE_SECONDS, lambda: end.over or end.accepted)
        turn.ended = True

    async def _wait_for_answer_on_disk(self, turn: OpenTurn | None) -> None:
        """Wait until the answer is stored. Some agents write a moment later, and luck must not decide if that fails."""
        if turn is not None and turn.answered:
            await self._until_stored(turn.texts.answer)

    async def _until_stored(self, label: Label) -> None:
        if not self._target.url:
            await self._recorder.poll(_SETTLE_SECONDS, lambda: on_disk(self._sandbox.root, label), every=0.05)


def _key(session: str, turn: int) -> str:
    return f"acp-recovery-{zlib.crc32(session.encode()):08x}-{turn}"
