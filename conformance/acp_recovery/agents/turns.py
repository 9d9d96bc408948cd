"""Playing turns, and landing the faults that interrupt them."""

import base64
import struct
import zlib

from acp_recovery import stores as store
from acp_recovery.agents.connection import Connection
from acp_recovery.agents.controller import Launch, Stage
from acp_recovery.agents.sessions import Sessions
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.model.script import OpenTurn, Script
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import Request, text_block
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import Turn
from acp_recovery.scenario.texts import TurnTexts

# An agent may refuse or cut a message of this size, and the scenario goes on.
LARGE_BYTES = 32 * 1024
SECOND_TRY = 10_000
_SETTLE_SECONDS = 2.0
_MCP_SECONDS = 5.0
_CANCEL_SECONDS = 5.0
_COMPACT_COMMANDS = ("compact", "compress", "summarize")
_OWN_MODEL_PROMPT = "Reply with one short sentence of your own about the number {}. Use no tools, and quote nothing."


class Turns:
    def __init__(self, launch: Launch, stage: Stage, sessions: Sessions, recorder: Recorder, script: Script) -> None:
        self._last: tuple[str, TurnTexts, Request] | None = None
        self._tool_works = launch.facts.tool_works
        self._target, self._sandbox = launch.target, launch.sandbox
        self._stage, self._sessions, self._recorder, self._script = stage, sessions, recorder, script

    async def play(self, step: Turn, number: int, *, brief: bool = False) -> None:
        if step.unloaded and step.session in self._sessions.ids:
            connection, session = await self._stage.connection(), self._sessions.ids[step.session]
        else:
            connection, session = await self._sessions.attach(step.session)
        texts = TurnTexts(number, step, self._target.seed)
        request = self._stage.requests.prompt(session, self._blocks(texts, connection), _key(session, number))
        self._last = (step.session, texts, request)
        previous = self._script.turn
        turn = self._script.begin(texts, session, brief=brief)
        if step.at == "mid-request":
            await self._stage.strike(str(step.by), half_of=request)
            return
        if step.disk_full:
            await self._let_it_write(previous)
            self._sandbox.fill_disk()
            self._recorder.add(ev.Fault, kind="disk-full")
        self._recorder.add(ev.TurnBegan, turn=number, calls=step.calls)
        end = connection.prompt(request)
        if step.at is None or not await self._interrupt(turn, connection, end):
            await self._finish(turn, connection, end)
        if step.disk_full:
            if end.normal:
                await self._let_it_write(turn)
            self._sandbox.free_disk()
            self._recorder.add(ev.Fault, kind="disk-freed")
        lacked_tool = step.tools and turn.answered and not turn.called and not step.unloaded
        if lacked_tool and self._tool_works and number < SECOND_TRY:
            # Agents connect to MCP servers in the background, so a turn that comes at once may have no test tool.
            await self._recorder.within(_MCP_SECONDS, lambda: self._script.tool_listed)
            await self.play(step, number + SECOND_TRY)
        elif step.at is not None and not turn.trap.reached:
            self._recorder.missed = f'{ev.DID_NOT_LAND}: turn {number} never came to "{step.at}".'

    async def retry(self) -> None:
        assert self._last is not None
        name, texts, request = self._last
        connection, session = await self._sessions.attach(name)
        if session != request[1]["sessionId"]:
            return
        turn = self._script.begin(TurnTexts(texts.number, Turn(session=name), texts.seed), session)
        self._recorder.add(ev.TurnBegan, turn=texts.number)
        end, view = connection.prompt(request), connection.sessions[session]
        if not await connection.expect(lambda: end.accepted or end.over, "session/prompt"):
            raise Abandon(await self._stage.why_unanswered(connection, "the retried prompt"))
        if end.error is not None:
            raise Abandon(f"The retried prompt {end.describe()}")
        # A prompt that the agent recognises starts no work, and then no idle state follows.
        if await self._recorder.within(_SETTLE_SECONDS / 4, lambda: turn.prompt_seen or view.state != "idle"):
            await connection.expect(lambda: end.over, "the end of the turn")
        turn.ended = True

    async def compact(self, name: str) -> None:
        connection, session = await self._sessions.attach(name)
        command = next((name for name in _COMPACT_COMMANDS if name in connection.sessions[session].commands), None)
        if command is None:
            raise Abandon("The agent offers no command that compacts the context.", "skipped")
        self._script.end_turn()
        first = len(self._recorder.events)
        end = connection.prompt(self._stage.requests.prompt(session, [text_block(f"/{command}")]))
        if not await connection.expect(lambda: end.over, f"/{command}"):
            raise Abandon(await self._stage.why_unanswered(connection, f"/{command}"))
        if not end.normal:
            raise Abandon(f"{ev.DID_NOT_LAND}: /{command} {end.describe()[:200]}")
        if self._target.model == "scripted" and not any(
            isinstance(e, ev.ModelAsked) for e in self._recorder.events[first:]
        ):
            raise Abandon(f"The agent's /{command} asked the model for no summary of this conversation.", "skipped")

    async def _finish(self, turn: OpenTurn, connection: Connection, end: TurnEnd) -> None:
        step, number = turn.texts.step, turn.texts.number
        await connection.expect(lambda: end.over, f"the end of turn {number}")
        turn.ended = True
        if end.accepted:
            connection.attached.setdefault(turn.session, None)
        if end.normal and (turn.answered or self._target.model == "own"):
            self._sessions.used.add(step.session)
            # Some agents respond before their last chunks are out.
            last_marker, shown = (
                Label("answer", number, turn.texts.last_reply).end,
                connection.sessions[turn.session].markers,
            )
            await self._recorder.unless_silent(_SETTLE_SECONDS, lambda: last_marker in shown or not turn.answered)
            return
        if not end.over:
            how = await self._stage.why_unanswered(connection, f"the prompt of turn {number}")
        elif end.normal:
            how = f"Turn {number} ended {'with no answer of' if turn.prompt_seen else 'with no request to'} the model."
        else:
            how = f"Turn {number} {end.describe()[:500]}"
        if step.largest >= LARGE_BYTES and not step.disk_full:
            self._recorder.add(ev.Remark, text=f"The large message was not taken. {how.splitlines()[0]}")
        elif not (step.unloaded or step.disk_full or step.by or (end.normal and turn.prompt_seen)):
            raise Abandon(how)
        if not end.over:
            await self._stage.strike("kill" if self._stage.seats[-1].process else "ws-close")

    async def _interrupt(self, turn: OpenTurn, connection: Connection, end: TurnEnd) -> bool:
        """Land the fault. False when the turn goes on to its end all the same."""
        step, trap, recorder = turn.texts.step, turn.trap, self._recorder
        first = len(recorder.events)

        def reached() -> bool:
            if step.at == "event":
                trap.reached = sum(isinstance(event, ev.OBSERVABLE) for event in recorder.events[first:]) >= step.nth
            return trap.reached

        if not await connection.expect(lambda: reached() or end.over, f'"{step.at}"'):
            raise Abandon(await self._stage.why_unanswered(connection, f"the prompt of turn {turn.texts.number}"))
        if not trap.reached or step.by == "model-error":
            return False
        if step.at == "mid-stream":
            begin = Label("answer", turn.texts.number, step.nth - 1).begin
            await recorder.within(_SETTLE_SECONDS / 2, lambda: begin in connection.sessions[turn.session].markers)
        elif step.at in ("tool-running", "permission"):
            await self._until_stored(trap.call or Label("call", turn.texts.number, step.nth - 1))
        if step.by != "cancel":
            await self._stage.strike(str(step.by))
            if end.normal and turn.answered:
                self._sessions.used.add(step.session)
            return True
        recorder.add(ev.Fault, kind="cancel")
        connection.tell(self._stage.requests.cancel(turn.session))
        if step.at != "permission":
            await recorder.within(_CANCEL_SECONDS, lambda: end.over)
        trap.release()
        return False

    async def _let_it_write(self, turn: OpenTurn | None) -> None:
        """Some agents write a moment after they answer. Whether that write meets a full disk must not be luck."""
        if turn is not None and turn.answered:
            await self._until_stored(Label("answer", turn.texts.number, turn.texts.last_reply))

    async def _until_stored(self, label: Label) -> None:
        if not self._target.url:
            await self._recorder.poll(_SETTLE_SECONDS, lambda: store.on_disk(self._sandbox.root, label), every=0.05)

    def _blocks(self, texts: TurnTexts, connection: Connection) -> list[Json]:
        step = texts.step
        own = self._target.model == "own" and not (step.prompt or step.prompt_size)
        prompt = Label("user", texts.number).wrap(_OWN_MODEL_PROMPT.format(texts.number)) if own else texts.prompt()
        blocks = [text_block(prompt)]
        if "image" in step.attach and connection.capabilities.images:
            blocks.append({"type": "image", "mimeType": "image/png", "data": base64.b64encode(_png()).decode()})
        if "link" in step.attach:
            notes = self._sandbox.cwd / "notes.txt"
            notes.unlink(missing_ok=True)  # the agent may have left a link by that name
            notes.write_text("Notes on the task.\n")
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
