"""Playing turns, and landing the faults that interrupt them."""

import base64
import struct
import zlib

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.sessions import Sessions
from acp_recovery.faults import END_OF_INPUT
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.recorder import Abandon
from acp_recovery.model.script import OpenTurn
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import Request, text_block
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import LARGE_BYTES, SECOND_TRY, Scenario, Turn
from acp_recovery.scenario.texts import LINK_NAME, LINK_TEXT, TurnTexts
from acp_recovery.stores.search import on_disk
from acp_recovery.subject import Job
from acp_recovery.text import excerpt

_SETTLE_SECONDS = 2.0
_MCP_SECONDS = 5.0
_CANCEL_SECONDS = 5.0
_COMPACT_COMMANDS = ("compact", "compress", "summarize", "summarise", "condense")
_OWN_MODEL_PROMPT = "Reply with one short sentence of your own about the number {}. Use no tools, and quote nothing."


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
        texts = TurnTexts(number, step, self._target.seed)
        request = self._controller.requests.prompt(session, self._blocks(texts, connection), _key(session, number))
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
        lacked_tool = step.tools and turn.answered and not turn.calls and not step.unloaded
        if lacked_tool and self._controller.launch.facts.tool_works and number < SECOND_TRY:
            # Agents connect to MCP servers in the background, so a turn that comes at once may have no test tool.
            await self._recorder.within(_MCP_SECONDS, lambda: self._script.tool_listed)
            await self.play(step, number + SECOND_TRY)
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

    async def compact(self, name: str) -> None:
        connection, session = await self._sessions.attach(name)
        command = next((name for name in _COMPACT_COMMANDS if name in connection.sessions[session].commands), None)
        if command is None:
            raise Abandon("The agent offers no command that compacts the context.", "skipped")
        self._script.end_turn()
        first = len(self._recorder.events)
        end = connection.prompt(self._controller.requests.prompt(session, [text_block(f"/{command}")]))
        if not await connection.expect(lambda: end.over, f"/{command}"):
            raise Abandon(await self._controller.why_unanswered(connection, f"/{command}"))
        if not end.normal:
            raise Abandon(f"{ev.DID_NOT_LAND}: /{command} {excerpt(end.describe(), keep_lines=True)}")
        asked = any(isinstance(event, ev.ModelAsked) for event in self._recorder.events[first:])
        if self._target.model == "scripted" and not asked:
            self._recorder.add(ev.Remark, text=f"The agent's /{command} asked the model for no summary.")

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
            how = f"Turn {number} ended {'with no answer of' if turn.prompt_seen else 'with no request to'} the model."
        else:
            how = f"Turn {number} {excerpt(end.describe(), 500, keep_lines=True)}"
        if step.largest >= LARGE_BYTES and not step.disk_full:
            self._recorder.add(ev.Remark, text=f"The large message was not taken. {how.splitlines()[0]}")
        elif not (step.unloaded or step.disk_full or step.by or (end.normal and turn.prompt_seen)):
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
        if not point.reached or step.by is None or step.by == "model-error":
            return False
        if step.at == "mid-stream":
            begin = Label("answer", turn.texts.number, step.nth - 1).begin
            await recorder.within(_SETTLE_SECONDS / 2, lambda: begin in connection.sessions[turn.session].markers)
        elif step.at in ("tool-running", "permission"):
            await self._until_stored(point.call or Label("call", turn.texts.number, step.nth - 1))
        if step.by != "cancel":
            await self._controller.inject(step.by)
            if end.normal and turn.answered:
                self._sessions.used.add(step.session)
            return True
        recorder.add(ev.Fault, kind="cancel")
        connection.tell(self._controller.requests.cancel(turn.session))
        if step.at != "permission":
            await recorder.within(_CANCEL_SECONDS, lambda: end.over)
        point.release()
        return False

    async def _wait_for_answer_on_disk(self, turn: OpenTurn | None) -> None:
        """Wait until the answer is stored. Some agents write a moment later, and luck must not decide if that fails."""
        if turn is not None and turn.answered:
            await self._until_stored(turn.texts.answer)

    async def _until_stored(self, label: Label) -> None:
        if not self._target.url:
            await self._recorder.poll(_SETTLE_SECONDS, lambda: on_disk(self._sandbox.root, label), every=0.05)

    def _blocks(self, texts: TurnTexts, connection: AgentConnection) -> list[Json]:
        step = texts.step
        own = self._target.model == "own" and not (step.prompt or step.prompt_size)
        prompt = Label("user", texts.number).wrap(_OWN_MODEL_PROMPT.format(texts.number)) if own else texts.prompt()
        blocks = [text_block(prompt)]
        if "image" in step.attach and connection.capabilities.images:
            blocks.append({"type": "image", "mimeType": "image/png", "data": base64.b64encode(_png()).decode()})
        if "link" in step.attach:
            notes = self._sandbox.cwd / LINK_NAME
            notes.unlink(missing_ok=True)  # the agent may have left a link by that name
            notes.write_text(f"{LINK_TEXT}\n")
            blocks.append({"type": "resource_link", "name": notes.name, "uri": notes.as_uri()})
        return blocks


def _key(session: str, turn: int) -> str:
    return f"acp-recovery-{zlib.crc32(session.encode()):08x}-{turn}"


def _png(side: int = 64) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\x20\x80\xc0" * side) * side))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
