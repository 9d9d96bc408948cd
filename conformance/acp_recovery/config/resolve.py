"""From the options that name an agent to the agent itself, and back to the words that name it again."""

import os
import re
import shlex
import socket
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from acp_recovery.cli.options import DEFAULT_TIMEOUT
from acp_recovery.config.install import install, installed
from acp_recovery.config.masking import masked
from acp_recovery.config.profile import VARIABLES, Profile, WebSocket, load_profile, resolve_command, variable_problems
from acp_recovery.config.target import Target
from acp_recovery.errors import UsageError

_REFERENCE = (sys.executable, "-P", "-m", "acp_recovery.reference.agent")


def target_of(options: Namespace, say: Callable[[str], None]) -> Target:
    if sys.platform == "win32":
        raise UsageError("acp-recovery needs POSIX signals and processes, which Windows lacks. Run it under WSL.")
    _check_text([*options.command, options.agent, options.url, options.previous])
    if options.url is not None:
        _check_url(options)
    profile = profile_of(options)
    if profile.model_port and options.model == "scripted":
        _check_port(profile.model_port)
    listens_only = bool(options.url) or (profile.ws is not None and not profile.command)
    transport: Literal["stdio", "ws"] = options.transport or ("ws" if listens_only else "stdio")
    if transport == "ws" and profile.ws and profile.ws.tool:
        profile = replace(profile, tool=profile.ws.tool)
    bins = install(profile.install, say) if options.install else installed(profile.install)
    # The suite's own scripts come last, so `acp-recovery agent` is found in an environment that is not active.
    search_path = os.pathsep.join(
        [*map(str, bins), *map(os.path.abspath, os.get_exec_path()), os.path.dirname(sys.executable)]
    )

    def resolved(words: Sequence[str], base: str | None) -> list[str]:
        folder = Path(base) if base else Path.cwd()
        return resolve_command(words, base=folder, search_path=search_path, installable=bool(profile.install))

    return Target(
        profile=profile,
        command=[] if options.url else resolved(_command(profile, transport), profile.launch_dir),
        previous=[] if options.previous is None else resolved(_previous(options.previous, transport), None),
        search_path=search_path,
        passed={name: _passed(name) for name in options.pass_env},
        url=options.url or "",
        protocol=options.protocol,
        transport=transport,
        model=options.model,
        timeout=options.timeout or DEFAULT_TIMEOUT,
        seed=options.seed,
        isolate=options.isolate,
    )


def profile_of(options: Namespace) -> Profile:
    if options.agent is None and not options.command and not options.url:
        return Profile(command=_REFERENCE, ws=WebSocket(command=(*_REFERENCE, "--listen", "${port}")))
    return load_profile(options.agent, options.command, options.pass_env)


def command_line(options: Namespace, *more: str, name: str = "run") -> str:
    """The command that runs the same agent in the same way, with `more` options."""
    url = urlsplit(options.url or "")
    valued = {
        "--agent": options.agent,
        "--url": url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl(),
        "--transport": options.transport,
        "--protocol": options.protocol > 1 and options.protocol,
        "--model": options.model == "own" and "own",
        "--timeout": options.timeout and f"{options.timeout:g}",
        "--seed": options.seed,
        "--previous": options.previous,
    }
    words = [word for option, value in valued.items() if value for word in (option, str(value))]
    words += [word for variable in options.pass_env for word in ("--pass-env", variable)]
    words += [f"--{flag}" for flag in ("install", "network", "isolate") if getattr(options, flag)]
    words = ["acp-recovery", name, *words, *more, *(["--", *options.command] if options.command else [])]
    return shlex.join(masked(words, [os.environ.get(variable, "") for variable in options.pass_env]))


def _command(profile: Profile, transport: str) -> Sequence[str]:
    command = (profile.ws.command if profile.ws else ()) if transport == "ws" else profile.command
    if not command and transport == "ws":
        raise UsageError(
            "--transport ws needs a command that listens on ${port}. Give one after --, or under [ws] in a profile. "
            "For an agent that is already running, use --url."
        )
    return command


def _previous(text: str, transport: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--previous is not a command: {error}.") from None
    if not words:
        raise UsageError("--previous is empty. Give the command that starts the last release.")
    for _, problem in variable_problems([], words, (*VARIABLES, "port") if transport == "ws" else VARIABLES):
        raise UsageError(f"In --previous, {problem}")
    return words


def _passed(name: str) -> str:
    if name not in os.environ:
        advice = "Give only its name, and export it first." if "=" in name else "Export it first."
        raise UsageError(f"--pass-env {name.partition('=')[0]}: no such variable is set. {advice}")
    if name == "HOME":
        raise UsageError(
            "--pass-env HOME would set the agent loose on your real sessions, while it is killed in mid write. "
            "Give it the files that it needs under [files] in a profile, or pass a variable that holds its key."
        )
    _check_text([os.environ[name]], f"The value of {name}")
    return os.environ[name]


def _check_text(words: Sequence[str | None], what: str = "An option or a word of the command") -> None:
    if any(re.search("[\ud800-\udfff]", word or "") for word in words):
        raise UsageError(f"{what} is not valid UTF-8.")


def _check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"The scripted model cannot listen on model_port {port}: {cause}. Choose another.") from None


def _check_url(options: Namespace) -> None:
    if options.command or options.transport == "stdio" or options.previous:
        raise UsageError("--url is for an agent that is already running: it takes no command, --previous or stdio.")
    try:
        address = urlsplit(options.url)
        valid = address.scheme in ("ws", "wss") and bool(address.hostname) and address.port != 0
        (address.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("--url must look like ws://127.0.0.1:8080/acp or wss://example.com/acp.")
