"""From the options that name an agent to the agent itself."""

import os
import re
import shlex
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from acp_recovery.bundled import python_variables
from acp_recovery.config.install import search_path
from acp_recovery.config.options import Config
from acp_recovery.config.paths import resolve_command
from acp_recovery.config.profile import Endpoint, OwnTool, Profile, load_profile
from acp_recovery.config.target import Target
from acp_recovery.config.variables import variable_problems
from acp_recovery.errors import UsageError
from acp_recovery.faults import TransportName

_REFERENCE = (sys.executable, "-P", "-m", "acp_recovery.reference.agent")
_SCHEMES: dict[str, TransportName] = {"ws": "ws", "wss": "ws", "http": "http", "https": "http"}


def target_of(config: Config, say: Callable[[str], None]) -> Target:
    _check_text([*config.command, config.agent, config.url, config.previous])
    if config.url is not None:
        _check_url(config.url, config)
    profile = profile_of(config)
    if profile.model_port and config.model == "scripted":
        _check_port(profile.model_port)
    transport = _transport(config, profile)
    if listens := transport != "stdio":
        profile = replace(profile, tool=profile.endpoints[transport].tool or profile.tool)
    packages = search_path(profile.install, may_install=config.install, say=say)
    # The suite's own scripts come last, so `acp-recovery agent` is found in an environment that is not active.
    folders = f"{packages}{os.pathsep}{os.path.dirname(sys.executable)}"

    def resolved(words: Sequence[str], base: str | None) -> list[str]:
        folder = Path(base) if base else Path.cwd()
        return resolve_command(words, base=folder, search_path=folders, installable=bool(profile.install))

    if not config.url:
        profile = profile.with_helper_commands(lambda words: [*resolved(words[:1], None), *words[1:]])
    return Target(
        profile=profile,
        command=[] if config.url else resolved(_command(profile, transport), profile.launch_dir),
        previous=[] if config.previous is None else resolved(_previous(config.previous, profile, listens), None),
        search_path=folders,
        passed={name: _passed(name) for name in config.pass_env},
        url=config.url or "",
        protocol=config.protocol,
        transport=transport,
        model=config.model,
        seed=config.seed,
        isolate=config.isolate,
    )


def profile_of(config: Config) -> Profile:
    """The profile, with a table for the transport. One address often serves both, so either stands in for the other."""
    profile = _given_profile(config)
    if (transport := _transport(config, profile)) in ("stdio", *profile.endpoints):
        return profile
    return replace(profile, **{"ws": None, "http": None, transport: profile.ws or profile.http or Endpoint()})


def _given_profile(config: Config) -> Profile:
    if config.agent is None and not config.command and not config.url:
        return Profile(
            command=_REFERENCE,
            env=python_variables(),
            subagent=OwnTool("task", {"prompt": "${prompt}"}),
            plan=OwnTool("plan", {"items": [{"content": "${text}", "status": "pending"}]}),
            ws=Endpoint((*_REFERENCE, "--listen", "${port}")),
        )
    return load_profile(config.agent, config.command, config.pass_env)


def _transport(config: Config, profile: Profile) -> TransportName:
    if config.transport:
        return config.transport
    if config.url:
        return _SCHEMES[urlsplit(config.url).scheme]
    if profile.command or not profile.endpoints:
        return "stdio"
    return "ws" if profile.ws and (profile.ws.command or not profile.http) else "http"


def _command(profile: Profile, transport: TransportName) -> Sequence[str]:
    if transport == "stdio":
        return profile.command
    if not profile.endpoints[transport].command:
        raise UsageError(
            f"--transport {transport} needs a command that listens on ${{port}}. Give one after --, or under "
            f"[{transport}] in a profile. For an agent that is already running, use --url."
        )
    return profile.endpoints[transport].command


def _previous(text: str, profile: Profile, listens: bool) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--previous is not a command: {error}.") from None
    if not words:
        raise UsageError("--previous is empty. Give the command that starts the last release.")
    for _, problem in variable_problems([], words, (*profile.variables, "port") if listens else profile.variables):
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


def _check_url(url: str, config: Config) -> None:
    if config.command or config.transport == "stdio" or config.previous:
        raise UsageError("--url is for an agent that is already running: it takes no command, --previous or stdio.")
    try:
        address = urlsplit(url)
        valid = address.scheme in _SCHEMES and bool(address.hostname) and address.port != 0
        (address.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("--url must look like ws://127.0.0.1:8080/acp, with the scheme ws, wss, http or https.")
    if config.transport not in (None, _SCHEMES[address.scheme]):
        raise UsageError(f"--transport {config.transport} does not go with a --url that has {address.scheme}://.")
