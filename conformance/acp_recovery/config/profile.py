"""A profile says how to start one agent and how to point it at the scripted model."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from acp_recovery import bundled
from acp_recovery.config.install import Install
from acp_recovery.config.paths import anchored, expand_user, find_profile
from acp_recovery.config.services import Rewrite, Service, StoreCommands, port_variables, service_problems
from acp_recovery.config.variables import VARIABLES, env_problems, uses, variable_problems
from acp_recovery.errors import UsageError
from acp_recovery.text import quoted
from acp_recovery.tomlfile import KeyPath, Mistakes, key_error, read_toml

_MEANINGS = {
    "script": "the shell command that runs the test tool",
    "prompt": "the subagent's task",
    "text": "the text of the plan's entry",
}


class OwnTool(Struct, frozen=True, forbid_unknown_fields=True):
    """One of the agent's own tools, and the arguments with which the model calls it."""

    name: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any]


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    """How to reach an agent that listens. With no command, it is already running. `tool` replaces the profile's."""

    command: tuple[str, ...] = ()
    path: Annotated[str, Meta(pattern="^/")] = "/acp"
    headers: dict[str, str] = {}
    tool: OwnTool | None = None


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    """`tool` is the shell tool that runs the test tool for an agent that ignores `mcpServers`."""

    command: tuple[str, ...] = ()
    launch_dir: str | None = None
    install: Install = Install()
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    tool: OwnTool | None = None
    subagent: OwnTool | None = None
    plan: OwnTool | None = None
    auth_method: str | None = None
    ws: Endpoint | None = None
    http: Endpoint | None = None
    model_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    service: tuple[Service, ...] = ()
    store: StoreCommands | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """The names that have a value throughout the profile."""
        return (*VARIABLES, *port_variables(self.service))

    @property
    def helper_commands(self) -> list[tuple[str, ...]]:
        """The commands under [[service]] and [store]."""
        return [words for table in (*self.service, self.store) if table for words in table.commands.values()]

    def with_helper_commands(self, rewrite: Rewrite) -> Profile:
        services = tuple(each.rewritten(rewrite) for each in self.service)
        return structs.replace(self, service=services, store=self.store and self.store.rewritten(rewrite))

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """Its tables for an agent that listens, by the name of their transport."""
        return {name: table for name, table in (("ws", self.ws), ("http", self.http)) if table}


def load_profile(name_or_path: str | None, command: Sequence[str] = (), passed: Collection[str] = ()) -> Profile:
    """Load a bundled profile or a file, or with None start from an empty one.

    `command` replaces the profile's. Headers may use the `passed` variables, so that no file need hold a token.
    """
    if name_or_path is None:
        return _with_command(Profile(), tuple(command))
    advice = "For another agent, give the path of a profile, or its command after --."
    path = find_profile(name_or_path, bundled.PROFILES, "profile", advice)
    profile = read_toml(path, Profile)
    folder = path.absolute().parent
    launch_dir = None if profile.launch_dir is None else os.path.abspath(folder / expand_user(profile.launch_dir))
    profile = structs.replace(profile, launch_dir=launch_dir, install=profile.install.relative_to(folder))
    for key, problem in _problems(profile, passed):
        raise key_error(str(path), key, problem)
    profile = profile.with_helper_commands(lambda words: anchored(words, folder))
    if command:
        return _with_command(profile, tuple(command))
    if not (profile.command or profile.endpoints or profile.model_port):
        advice = 'this key is required. Add command = ["my-agent", "--acp"], or give a command after --.'
        raise key_error(str(path), ["command"], advice)
    return profile


def _with_command(profile: Profile, command: tuple[str, ...]) -> Profile:
    """The profile with `command` in place of all of its own, so that no other program is tested by mistake."""
    for _, problem in variable_problems([], command, (*profile.variables, "port")):
        raise UsageError(f"In the agent's command, {problem}")
    if uses("port", command):
        tables = (profile.endpoints or {"ws": Endpoint()}).items()
        return structs.replace(profile, command=(), **{name: structs.replace(t, command=command) for name, t in tables})
    return structs.replace(profile, command=command, ws=None, http=None)


def _problems(profile: Profile, passed: Collection[str]) -> Mistakes:
    variables = profile.variables
    templates: list[tuple[KeyPath, object, tuple[str, ...]]] = [
        (["command"], profile.command, variables),
        (["files"], profile.files, variables),
    ]
    tables = [
        (["tool"], profile.tool, "script"),
        *(([name, "tool"], endpoint.tool, "script") for name, endpoint in profile.endpoints.items()),
        (["subagent"], profile.subagent, "prompt"),
        (["plan"], profile.plan, "text"),
    ]
    tools = [(key, tool, variable) for key, tool, variable in tables if tool]
    templates += [([*key, "arguments"], tool.arguments, (*variables, variable)) for key, tool, variable in tools]
    for key, value, valid in templates:
        yield from variable_problems(key, value, valid)
    yield from env_problems(profile.env, variables)
    for name, endpoint in profile.endpoints.items():
        yield from _endpoint_problems(name, endpoint, variables, passed)
    for key, tool, variable in tools:
        if not uses(variable, tool.arguments):
            yield [*key, "arguments"], f"they must use ${{{variable}}}, {_MEANINGS[variable]}."
    if profile.launch_dir and not os.path.isdir(profile.launch_dir):
        yield ["launch_dir"], f"{quoted(profile.launch_dir)} is not a folder. The path is relative to the profile."
    yield from _file_problems(profile.files)
    yield from service_problems(profile.service, profile.store, variables)


def _endpoint_problems(table: str, endpoint: Endpoint, variables: tuple[str, ...], passed: Collection[str]) -> Mistakes:
    yield from variable_problems([table, "command"], endpoint.command, (*variables, "port"))
    yield from variable_problems([table, "path"], endpoint.path, variables)
    yield from variable_problems([table, "headers"], endpoint.headers, (*variables, *passed))
    if endpoint.command and not uses("port", endpoint.command):
        yield [table, "command"], "it must use ${port}, the port on which the agent is to listen."
    for name, value in endpoint.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~\t]*", value):
            yield [table, "headers", name], "a header has a name with no spaces, and a value of ASCII on one line."


def _file_problems(names: Collection[str]) -> Mistakes:
    paths = {PurePosixPath(name) for name in names}
    for name in names:
        path = PurePosixPath(name)
        outside = path.is_absolute() or ".." in path.parts or name.startswith(("~", "$"))
        if outside or not path.parts or name.endswith("/") or "\0" in name or len(name) > 1024:
            yield ["files", name], 'give a file under HOME by its relative path, as in ".my-agent/config.toml".'
        elif clash := paths.intersection(path.parents):
            yield ["files", name], f"{quoted(str(clash.pop()))} cannot be both a file and a folder."
