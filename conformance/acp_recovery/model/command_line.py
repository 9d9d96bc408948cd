"""Reads a shell command line that runs the test tool. Nothing here starts a process, so no text reaches a shell.

Beside the tool, a line may hold only what agents put around a command: settings, which have no effect here, and
built-ins that print or exit. A program that is handed the tool's command is a wrapper, and is passed over.
"""

import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from acp_recovery.model.tool import RENAME
from acp_recovery.text import quoted

MAX_CHARACTERS = 64 * 1024
_MAX_DEPTH = 16
_LONGEST_VALUE = 1024

_JOINERS = (";", "\n", "&&", "||")
_CLOSERS = {"(": ")", "{": "}"}
_SETTINGS = frozenset(
    ". : [ [[ alias cd export popd pushd set setopt shopt source test trap true ulimit umask unalias unset".split()  # noqa: SIM905
)
_BUILT_INS = ("echo", "printf", "pwd", "exit")
_TOKEN = re.compile(
    r"""
      [ \t\r]+ | \\\n | \#.*
    | [\d&]? [<>]{1,2} [ ]* (?: &[\d-] | /dev/null (?![^\s;&|)]) )  # a redirection that needs no file
    | \|&? [ ]* cat (?= [ ]* (?:[;)\n]|$) )  # against pagers
    | (?P<token>
        && | \|\| | [;\n()]
        | (?: '[^']*' | " (?: \\[\s\S] | \$(?!\() | [^"\\`$] )* " | \\. | \$(?!\() | [^\s;&|()<>'"\\`$] )+
    )
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VARIABLE = re.compile(r"\$(?:\{(\w+|\?)\}|(\w+|\?))")


class NotTheTool(ValueError):
    """The line does more than run the test tool, or does not run it. The message says what stands in the way."""


@dataclass(frozen=True)
class ToolCommand:
    note: str


@dataclass(frozen=True)
class BuiltIn:
    """One of `_BUILT_INS`, or with the name "=" a run of assignments."""

    name: str
    arguments: Sequence[str] = ()


@dataclass(frozen=True)
class Group:
    """Commands in order, each with the operator ahead of it."""

    commands: list[tuple[str, Command]]


Command = ToolCommand | BuiltIn | Group


def line_of(command: str, args: Sequence[str]) -> str:
    """The line that an editor would hand its shell. `command` may be a line itself, and an argument an operator."""
    # With arguments, a path is a program even if it has a space.
    is_path = args and command.startswith("/") and not re.search("[;&'\"]", command)
    program = shlex.quote(command) if is_path else command
    return " ".join([program, *(arg if arg in _JOINERS else shlex.quote(arg) for arg in args)])


def read_line(line: str, tool: Sequence[str], env: Mapping[str, str], *, or_echo: bool = False) -> Group:
    """The commands of a line, of which one runs `tool`, or with `or_echo` may be an echo. Raises NotTheTool."""
    if len(line) > MAX_CHARACTERS:
        raise NotTheTool(f"it is longer than {MAX_CHARACTERS} characters")
    group = _Reader(list(tool), env).line(line, 0)
    if not any(isinstance(each, ToolCommand) or (or_echo and each.name == "echo") for each in _simple_commands(group)):
        raise NotTheTool("it does not run the test tool")
    return group


def expanded(word: str, variables: Mapping[str, str]) -> str:
    """The word with its variables filled in. Each is cut short, or a few assignments could fill the memory."""
    return _VARIABLE.sub(lambda match: variables.get(match[1] or match[2], "")[:_LONGEST_VALUE], word)


class _Reader:
    def __init__(self, tool: list[str], env: Mapping[str, str]) -> None:
        self._tool = tool
        # An agent may pass the command in a variable, to be spared the quoting.
        self._scripts = {name: value for name, value in env.items() if self._names_the_tool(value)}

    def line(self, line: str, depth: int) -> Group:
        return self._group(deque(_tokens(line)), None, depth)

    def _group(self, tokens: deque[str], closer: str | None, depth: int) -> Group:
        if depth > _MAX_DEPTH:
            raise NotTheTool(f"it is nested more than {_MAX_DEPTH} levels deep")
        commands: list[tuple[str, Command]] = []
        joiner = ";"
        while (token := tokens.popleft() if tokens else None) != closer:
            if token is None or token in _CLOSERS.values():
                raise NotTheTool("its brackets do not match")
            if token in _JOINERS:
                joiner = joiner if token == "\n" else token
                continue
            if token in _CLOSERS:
                commands.append((joiner, self._group(tokens, _CLOSERS[token], depth + 1)))
            else:
                words = [token]
                while tokens and tokens[0] not in (*_JOINERS, "(", ")"):
                    words.append(tokens.popleft())
                commands.append((joiner, self._command(shlex.split(" ".join(words)), depth)))
            joiner = ";"
        return Group(commands)

    def _command(self, words: list[str], depth: int) -> Command:
        start = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
        if start is None:
            return BuiltIn("=", words)
        words = words[start:]
        name = words[0].rpartition("/")[2]
        if name in _SETTINGS:
            return BuiltIn("=")
        if name in _BUILT_INS:
            return BuiltIn(name, words[1:])
        for at in range(len(words)):
            end = at + len(self._tool)
            if words[at:end] == self._tool and words[end : end + 1] not in ([], [RENAME]):
                return ToolCommand(" ".join(words[end:]))
        for word in words:
            names = (match[1] or match[2] for match in _VARIABLE.finditer(word))
            script = next((self._scripts.pop(each) for each in names if each in self._scripts), word)
            if self._names_the_tool(script):
                return self.line(script, depth + 1)
        raise NotTheTool(f"{quoted(words[0])} is another command")

    def _names_the_tool(self, text: str) -> bool:
        """Whether it has the file's name and the port, which no quoting changes."""
        return len(text) <= MAX_CHARACTERS and all(word.rpartition("/")[2] in text for word in self._tool[-2:])


def _tokens(line: str) -> Iterator[str]:
    at = 0
    while at < len(line):
        if (match := _TOKEN.match(line, at)) is None:
            raise NotTheTool(
                f"it has a pipe, a file, a substitution, a job or an open quote at {quoted(line[at:][:40])}"
            )
        at = match.end()
        if match["token"]:
            yield match["token"]


def _simple_commands(group: Group) -> Iterator[ToolCommand | BuiltIn]:
    for _, command in group.commands:
        yield from _simple_commands(command) if isinstance(command, Group) else [command]
