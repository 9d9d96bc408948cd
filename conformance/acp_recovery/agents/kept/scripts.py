"""The shell scripts of a kept folder. All that comes from an agent or a profile is quoted."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from acp_recovery.agents.kept.secrets import Secrets
from acp_recovery.bundled import python_variables
from acp_recovery.isolation.sandbox import Sandbox

_START = """\
#!/bin/sh
# Starts the agent on a fresh copy of sandbox/, at the paths that it had in the run. The agent is not confined.
# Arguments go ahead of its command: variables such as NODE_OPTIONS=--inspect-brk, then a debugger.
set -eu
place={place}
mkdir -m 700 "$place" || {{ echo "If no kept agent is running in $place, remove that folder." >&2; exit 2; }}
trap 'rm -rf "$place"' EXIT
trap 'exit 130' HUP INT TERM
{link}mkdir "$place/cache"
{unpack} "$(dirname "$0")" {root}
cd {cwd}
# The agent keeps stderr. The shell would use it to say "Killed" when send.sh ends the agent.
exec 3>&2 2>/dev/null
(exec 2>&3 3>&-; exec env -i \\
{variables}    "$@" {command})
"""
_LINK = """\
link={link}
[ ! -e "$link" ] || exit 2
ln -s {tmp} "$link"
trap 'rm -rf "$place" "$link"' EXIT
"""
_SEND = """\
#!/bin/sh
# Runs start.sh, sends it requests.jsonl, and prints what comes back. With --pause it waits before the load.
# Other arguments go to start.sh.
set -eu
exec {send} "$(dirname "$0")" {settings} -- "$@"
"""


@dataclass(frozen=True)
class Invocation:
    """How a process of the agent was started and reached. It has a `url` and `headers` if it listens."""

    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    url: str
    headers: Mapping[str, str]


def start_script(invocation: Invocation, sandbox: Sandbox, shared_cache: Path, secrets: Secrets) -> str:
    place = sandbox.root.parent
    # The run's cache is not kept, and a new one in the same place is removed with the rest.
    env = {name: value.replace(str(shared_cache), f"{place}/cache") for name, value in invocation.env.items()}
    link = _LINK.format(link=shlex.quote(str(sandbox.short_tmp)), tmp=shlex.quote(str(sandbox.tmp)))
    command = invocation.command
    return _START.format(
        place=shlex.quote(str(place)),
        link=link if sandbox.short_tmp != sandbox.tmp else "",
        unpack=secrets.shell_words(_own_command("unpack")),
        root=shlex.quote(str(sandbox.root)),
        cwd=secrets.shell_word(str(invocation.cwd)),
        variables="".join(f"    {secrets.shell_word(f'{name}={value}')} \\\n" for name, value in env.items()),
        # env would take a program with = in its path for a variable.
        command=secrets.shell_words(["/bin/sh", "-c", 'exec "$@"', "sh", *command] if "=" in command[0] else command),
    )


def send_script(invocation: Invocation, model_port: int, secrets: Secrets) -> str:
    headers = [f"{name}: {value}" for name, value in invocation.headers.items()]
    settings = f"{model_port} {secrets.shell_words([invocation.url, *headers])}"
    return _SEND.format(send=secrets.shell_words(_own_command("send")), settings=settings)


def _own_command(module: str) -> list[str]:
    variables = [f"{name}={value}" for name, value in python_variables().items()]
    return [*(["env", *variables] if variables else []), sys.executable, "-Pm", f"{__package__}.{module}"]
