"""The terminals of one connection. They run the test tool and nothing else, and they start no process."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Annotated, Any

from msgspec import Meta, Struct

from acp_recovery.agents.editor.requests import Refused, read_params
from acp_recovery.history.comparing import shortened
from acp_recovery.history.events import TerminalExited
from acp_recovery.history.recorder import Recorder
from acp_recovery.model.bad_replies import BAD_REPLIES
from acp_recovery.model.command_line import BuiltIn, Group, NotTheTool, ToolCommand, expanded, line_of, read_line
from acp_recovery.model.script import Script
from acp_recovery.protocol.jsonrpc import NOT_FOUND, Json, RpcError, objects
from acp_recovery.text import excerpt, quoted

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class _Create(Struct, rename="camel"):
    command: str
    args: list[str] | None = None
    env: Any = None
    cwd: str | None = None
    output_byte_limit: Annotated[int, Meta(ge=0)] | None = None


class _Named(Struct, rename="camel"):
    terminal_id: str


class Terminal:
    """One command line as it runs. `exit_status` is there once it has ended."""

    task: asyncio.Task[None]

    def __init__(self, script: Script, variables: dict[str, str], limit: int | None) -> None:
        self.output, self.truncated = "", False
        self.exit_status: Json | None = None
        self._script, self._limit = script, limit
        self._variables = variables | {"?": "0"}

    async def run(self, line: Group) -> None:
        await self._run(line)
        self.exit_status = {"exitCode": int(self._variables["?"]), "signal": None}

    async def _run(self, group: Group) -> None:
        for joiner, command in group.commands:
            if joiner == ("||" if self._variables["?"] == "0" else "&&"):
                continue
            if isinstance(command, Group):
                await self._run(command)
            elif isinstance(command, ToolCommand):
                ran = await self._script.run_tool({"run": command.note})
                self._print(ran["text"] and f"{ran['text']}\n")
                self._variables["?"] = "1" if ran["failed"] else "0"
            else:
                self._run_built_in(command)
                if command.name == "exit":
                    return

    def _run_built_in(self, command: BuiltIn) -> None:
        words, status = [expanded(word, self._variables) for word in command.arguments], "0"
        match [command.name, *words]:
            case ["=", *_]:
                self._variables.update({name: value for name, _, value in (word.partition("=") for word in words)})
            case ["exit", code] if re.fullmatch("[0-9]{1,3}", code):
                status = str(int(code) % 256)
            case ["exit", *_]:
                status = self._variables["?"]
            case ["pwd", *_]:
                self._print(f"{self._variables['PWD']}\n")
            case ["echo", "-n", *rest]:
                self._print(" ".join(rest))
            case ["echo", *_]:
                self._print(" ".join(words) + "\n")
            case ["printf", form, *rest]:
                values = iter(rest)
                self._print(re.sub("%[sd]", lambda _: next(values, ""), form.replace("\\n", "\n")))
        self._variables["?"] = status

    def _print(self, text: str) -> None:
        self.output += text
        if self._limit is not None and len(data := self.output.encode()) > self._limit:
            self.output, self.truncated = data[len(data) - self._limit :].decode(errors="ignore"), True


class Terminals:
    """Serves `terminal/*`. No id is used twice in a scenario, so one from an earlier connection is unknown."""

    def __init__(self, connection: int, cwd: str, script: Script, recorder: Recorder, spawn: Spawn) -> None:
        self._connection, self._cwd = connection, cwd
        self._script, self._recorder, self._spawn = script, recorder, spawn
        self._open: dict[str, Terminal] = {}
        self._numbers = count(1)

    def __contains__(self, terminal_id: str) -> bool:
        return terminal_id in self._open

    async def create(self, params: Any) -> Json:
        request = read_params(params, _Create)
        env = {str(each.get("name")): str(each.get("value")) for each in objects(request.env)}
        line = line_of(request.command, request.args or ())
        # The arguments of a bad reply are an echo, which an agent may mend and run.
        had_bad_reply = self._script.turn is not None and self._script.turn.texts.step.by in BAD_REPLIES
        try:
            commands = read_line(line, self._script.route.command, env, or_echo=had_bad_reply)
        except NotTheTool as reason:
            raise Refused(
                f"the command {quoted(line)}", f"its terminal runs only the test tool, and {reason}"
            ) from None
        terminal_id = f"term-{self._connection}-{next(self._numbers)}"
        terminal = Terminal(self._script, env | {"PWD": request.cwd or self._cwd}, request.output_byte_limit)
        terminal.task = self._spawn(terminal.run(commands))
        terminal.task.add_done_callback(lambda _: self._exited(terminal_id, terminal))
        self._open[terminal_id] = terminal
        return {"terminalId": terminal_id}

    async def output(self, params: Any) -> Json:
        terminal = self._named(params)
        status = {"exitStatus": terminal.exit_status} if terminal.exit_status else {}
        return {"output": terminal.output, "truncated": terminal.truncated, **status}

    async def wait_for_exit(self, params: Any) -> Json | None:
        terminal = self._named(params)
        await asyncio.wait([terminal.task])
        return terminal.exit_status

    async def kill(self, params: Any) -> Json:
        _kill(self._named(params))
        return {}

    async def release(self, params: Any) -> Json:
        _kill(self._named(params))
        del self._open[params["terminalId"]]
        return {}

    def close(self) -> None:
        """End them all, as the connection has ended."""
        while self._open:
            _kill(self._open.popitem()[1])

    def _named(self, params: Any) -> Terminal:
        terminal_id = read_params(params, _Named).terminal_id
        if terminal_id not in self._open:
            message = f"Terminal not found: {excerpt(terminal_id, 60)}. One ends with its release or its connection."
            raise RpcError(NOT_FOUND, message, {"terminalId": terminal_id})
        return self._open[terminal_id]

    def _exited(self, terminal_id: str, terminal: Terminal) -> None:
        if not terminal.task.cancelled() and isinstance(crash := terminal.task.exception(), Exception):
            self._recorder.crashes.append(crash)
        output = shortened(terminal.output)
        self._recorder.add(TerminalExited, connection=self._connection, terminal=terminal_id, output=output)


def _kill(terminal: Terminal) -> None:
    if terminal.task.cancel():
        terminal.exit_status = {"exitCode": None, "signal": "SIGKILL"}
