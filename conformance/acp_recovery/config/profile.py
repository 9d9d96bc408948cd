"""A profile says how to start one agent and how to point it at the scripted model."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar, cast

from msgspec import Meta, Struct, structs

from acp_recovery import bundled
from acp_recovery.config.install import Install
from acp_recovery.errors import UsageError
from acp_recovery.tomlfile import KeyPath, key_error, nearest, quoted, read_toml

T = TypeVar("T")

VARIABLES = ("model_url", "home", "cwd")
_ONLY_IN = {"port": "ws.command", "script": "tool.arguments"}
# Either the escape `$${`, or `${name}`. An unclosed `${name` matches too, so that it can be refused.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[^}\n]*)(?P<closed>\})?")


class ShellTool(Struct, frozen=True, forbid_unknown_fields=True):
    """The agent's own shell tool, which runs the test tool for an agent that ignores `mcpServers`."""

    name: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any]


class WebSocket(Struct, frozen=True, forbid_unknown_fields=True):
    """How to reach an agent that listens. With no command, it is already running. `tool` replaces the profile's."""

    command: tuple[str, ...] = ()
    path: Annotated[str, Meta(pattern="^/")] = "/acp"
    headers: dict[str, str] = {}
    tool: ShellTool | None = None


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    command: tuple[str, ...] = ()
    launch_dir: str | None = None
    install: Install = Install()
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    tool: ShellTool | None = None
    auth_method: str | None = None
    ws: WebSocket | None = None
    model_port: Annotated[int, Meta(ge=1, le=65535)] | None = None


def bundled_profiles() -> list[str]:
    return sorted(path.stem for path in bundled.PROFILES.glob("*.toml"))


def load_profile(name_or_path: str | None, command: Sequence[str] = (), passed: Collection[str] = ()) -> Profile:
    """Load a bundled profile or a file, or with None start from an empty one.

    `command` replaces the profile's. Headers may use the `passed` variables, so that no file need hold a token.
    """
    if name_or_path is None:
        return _with_command(Profile(), tuple(command))
    path = _locate(name_or_path)
    profile = read_toml(path, Profile)
    folder = path.absolute().parent
    launch_dir = None if profile.launch_dir is None else os.path.abspath(folder / _expand_user(profile.launch_dir))
    profile = structs.replace(profile, launch_dir=launch_dir, install=profile.install.relative_to(folder))
    for key, problem in _problems(profile, passed):
        raise key_error(str(path), key, problem)
    if command:
        return _with_command(profile, tuple(command))
    if not (profile.command or profile.ws or profile.model_port):
        advice = 'this key is required. Add command = ["my-agent", "--acp"], or give a command after --.'
        raise key_error(str(path), ["command"], advice)
    return profile


def fill(value: T, variables: Mapping[str, object]) -> T:
    """Fill in each `${name}` in a string, or in the strings of nested lists, tuples and dict values."""

    def replacement(reference: re.Match[str]) -> str:
        return "${" if reference["name"] is None else str(variables[reference["name"]])

    if isinstance(value, str):
        return cast(T, _REFERENCE.sub(replacement, value))
    if isinstance(value, dict):
        return cast(T, {key: fill(item, variables) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, type(value)(fill(item, variables) for item in value))
    return value


def variable_problems(key: KeyPath, value: object, valid: Collection[str]) -> Iterator[tuple[KeyPath, str]]:
    """What would stop `fill` when it is given the `valid` names, each with the key that holds it."""
    for path, text in _strings(key, value):
        for reference in _REFERENCE.finditer(text):
            name = reference["name"]
            if name is None or (name in valid and reference["closed"]):
                continue
            if not reference["closed"]:
                problem = "has no closing brace."
            elif name in _ONLY_IN:
                problem = f"has a value only in {_ONLY_IN[name]}."
            elif list(key) == ["ws", "headers"] and name.isupper():
                problem = f"needs --pass-env {name}."
            else:
                problem = f"is not a variable. {nearest(name, valid)}"
            yield path, f"{quoted(reference[0])} {problem} For a literal ${{, write $${{."


def resolve_command(command: Sequence[str], *, base: Path, search_path: str, installable: bool = False) -> list[str]:
    """Make a command mean, in any folder, what it means in `base`. `installable`: the profile names packages."""
    if not command:
        raise UsageError("There is no command for this transport. Put one in the profile, or give one after --.")
    program, *arguments = command
    base = base.absolute()
    return [_find_program(program, base, search_path, installable), *(_anchor(word, base) for word in arguments)]


def _locate(name_or_path: str) -> Path:
    names = bundled_profiles()
    if name_or_path in names:
        return bundled.PROFILES / f"{name_or_path}.toml"
    if os.sep in name_or_path or name_or_path.endswith(".toml") or os.path.isfile(name_or_path):
        return Path(_expand_user(name_or_path))
    raise UsageError(
        f"There is no bundled profile {quoted(name_or_path)}. {nearest(name_or_path, names)} "
        "For another agent, give the path of a profile, or its command after --."
    )


def _with_command(profile: Profile, command: tuple[str, ...]) -> Profile:
    """Neither of the profile's own commands survives: its verdict would be taken for that of the given one."""
    for _, problem in variable_problems([], command, (*VARIABLES, "port")):
        raise UsageError(f"In the agent's command, {problem}")
    if _uses("port", command):
        return structs.replace(profile, command=(), ws=structs.replace(profile.ws or WebSocket(), command=command))
    return structs.replace(profile, command=command, ws=None)


def _problems(profile: Profile, passed: Collection[str]) -> Iterator[tuple[KeyPath, str]]:
    ws = profile.ws or WebSocket()
    templates: list[tuple[KeyPath, object, tuple[str, ...]]] = [
        (["command"], profile.command, VARIABLES),
        (["env"], profile.env, VARIABLES),
        (["files"], profile.files, VARIABLES),
        (["ws", "command"], ws.command, (*VARIABLES, "port")),
        (["ws", "path"], ws.path, VARIABLES),
        (["ws", "headers"], ws.headers, (*VARIABLES, *passed)),
    ]
    tools = [(key, tool) for key, tool in ((["tool"], profile.tool), (["ws", "tool"], ws.tool)) if tool]
    templates += [([*key, "arguments"], tool.arguments, (*VARIABLES, "script")) for key, tool in tools]
    for key, value, valid in templates:
        yield from variable_problems(key, value, valid)
        yield from ((path, "a NUL character is not allowed.") for path, text in _strings(key, value) if "\0" in text)
    if ws.command and not _uses("port", ws.command):
        yield ["ws", "command"], "it must use ${port}, the port on which the agent is to listen."
    for key, tool in tools:
        if not _uses("script", tool.arguments):
            yield [*key, "arguments"], "they must use ${script}, the shell command that runs the test tool."
    if profile.launch_dir and not os.path.isdir(profile.launch_dir):
        yield ["launch_dir"], f"{quoted(profile.launch_dir)} is not a folder. The path is relative to the profile."
    for name in profile.env:
        if not re.fullmatch(r"[^=\0]+", name):
            yield ["env", name], "this cannot be the name of an environment variable."
    for name, value in ws.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~\t]*", value):
            yield ["ws", "headers", name], "a header has a name with no spaces, and a value of ASCII on one line."
    yield from _file_problems(profile.files)


def _file_problems(names: Collection[str]) -> Iterator[tuple[KeyPath, str]]:
    paths = {PurePosixPath(name) for name in names}
    for name in names:
        path = PurePosixPath(name)
        outside = path.is_absolute() or ".." in path.parts or name.startswith(("~", "$"))
        if outside or not path.parts or name.endswith("/") or "\0" in name or len(name) > 1024:
            yield ["files", name], 'give a file under HOME by its relative path, as in ".my-agent/config.toml".'
        elif clash := paths.intersection(path.parents):
            yield ["files", name], f"{quoted(str(clash.pop()))} cannot be both a file and a folder."


def _strings(key: KeyPath, value: object) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings([*key, part], item)


def _uses(name: str, value: object) -> bool:
    return any(found["name"] == name for _, text in _strings([], value) for found in _REFERENCE.finditer(text))


def _expand_user(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _find_program(program: str, base: Path, search_path: str, installable: bool) -> str:
    """Symbolic links stay as they are: the Python of a virtual environment is one."""
    if os.sep in program:
        path = str(base / _expand_user(program))
        if shutil.which(path):
            return path
        if os.path.isfile(path):
            raise UsageError(f"{quoted(path)} is not executable. Run chmod +x on it, or put its interpreter first.")
        problem = f"{quoted(path)} is a folder." if os.path.isdir(path) else f"{quoted(path)} does not exist."
    else:
        folders = os.pathsep.join(str(base / folder) for folder in search_path.split(os.pathsep))
        if found := shutil.which(program, path=folders):
            return found
        problem = f"{quoted(program)} is not on PATH."
    if installable:
        advice = "Add --install to install the profile's packages."
    elif os.sep not in program and os.path.isfile(base / program):
        advice = f"For the file in this folder, write {quoted('./' + program)}."
    elif " " in program:
        advice = "Give the program and each of its arguments as separate words."
    else:
        advice = "Install it, or correct the command."
    raise UsageError(f"The program {problem} {advice}")


def _anchor(argument: str, base: Path) -> str:
    flag, equals, word = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    if not word or os.path.isabs(word):
        return argument
    path = base / _expand_user(word)
    # A bare word that matches a folder is far more often a subcommand, as in `my-agent acp`.
    written_as_path = os.sep in word or word in (os.curdir, os.pardir)
    if os.path.isfile(path) or (written_as_path and os.path.isdir(path)):
        return f"{flag}{equals}{path}{os.sep if word.endswith(os.sep) else ''}"
    return argument
