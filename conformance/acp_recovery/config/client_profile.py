"""A client's profile says how to start its driver, and what the client can do."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.config.install import Install, install, installed
from acp_recovery.config.profile import fill, resolve_command, variable_problems
from acp_recovery.errors import UsageError
from acp_recovery.scenario.client_steps import Scenario, Turn
from acp_recovery.tomlfile import key_error, nearest, quoted, read_toml

Feature = Literal["load", "resume", "backlog", "ws", "v2"]
Word = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class ClientProfile(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[Word, ...], Meta(min_length=1)]
    features: frozenset[Feature] = frozenset({"load"})
    install: Install = Install()
    env: dict[str, Word] = {}

    def obstacle(self, scenario: Scenario) -> str:
        """Why the scenario does not apply to this client, if it does not."""
        needs = {
            "v2": scenario.protocol == 2,
            "ws": scenario.transport == "ws",
            "backlog": any(isinstance(step, Turn) and step.backlog for step in scenario.step),
        }
        lacking = [feature for feature, needed in needs.items() if needed and feature not in self.features]
        restores = scenario.protocol == 2 or scenario.offers & self.features
        if not restores and any(fault.on == "restore" for fault in scenario.faults):
            lacking += sorted(scenario.offers) or ["load"]
        return f"The client's features do not include {' or '.join(lacking)}." if lacking else ""


def prepare(name_or_path: str, *, may_install: bool, say: Callable[[str], None]) -> ClientProfile:
    """The profile, with a command that works from any folder and the PATH that it needs."""
    path = _locate(name_or_path)
    profile, folder = read_toml(path, ClientProfile), path.absolute().parent
    for key, value in (("command", profile.command), ("env", profile.env)):
        for place, problem in variable_problems([key], value, ["python"]):
            raise key_error(str(path), place, problem)
    for name in profile.env:
        if not re.fullmatch(r"[^=\0]+", name):
            raise key_error(str(path), ["env", name], "this is no name for an environment variable.")
    packages = profile.install.relative_to(folder)
    bins = install(packages, say) if may_install else installed(packages)
    search_path = os.pathsep.join([*map(str, bins), *map(os.path.abspath, os.get_exec_path())])
    words, env = fill((profile.command, profile.env), {"python": sys.executable})
    command = resolve_command(words, base=folder, search_path=search_path, installable=bool(packages))
    return replace(profile, command=tuple(command), install=packages, env={"PATH": search_path} | env)


def _locate(name_or_path: str) -> Path:
    known = {path.stem: path for path in bundled.DRIVERS.glob("*.toml")}
    if name_or_path in known:
        return known[name_or_path]
    if Path(name_or_path).suffix or os.sep in name_or_path or os.path.isfile(name_or_path):
        return Path(os.path.expanduser(name_or_path))
    raise UsageError(
        f"There is no bundled client {quoted(name_or_path)}. {nearest(name_or_path, known)} "
        "For another client, give the path of its TOML file."
    )
