"""A client's profile says how to start its driver, and what the client can do."""

import sys
from collections.abc import Callable
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.config.install import Install, search_path
from acp_recovery.config.paths import find_profile, resolve_command
from acp_recovery.config.variables import env_problems, fill, uses, variable_problems
from acp_recovery.scenario.client_steps import ClientScenario, ClientTurn, SettingName
from acp_recovery.tomlfile import key_error, read_toml

Feature = Literal["load", "resume", "backlog", "ws", "v2", SettingName, "tools"]


class ClientProfile(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    features: frozenset[Feature] = frozenset({"load"})
    install: Install = Install()
    env: dict[str, str] = {}

    @property
    def settings(self) -> list[SettingName]:
        """The settings that the driver can choose."""
        return [name for name in get_args(SettingName) if name in self.features]

    def lacks(self, scenario: ClientScenario) -> list[str]:
        """The features that the scenario needs and the client does not have."""
        needs = {
            "v2": scenario.protocol == 2,
            scenario.transport: scenario.transport != "stdio",
            "backlog": any(isinstance(step, ClientTurn) and step.backlog for step in scenario.step),
        }
        lacking = [feature for feature, needed in needs.items() if needed and feature not in self.features]
        restores = scenario.protocol == 2 or scenario.offers & self.features
        if not restores and any(fault.on == "restore" for fault in scenario.faults):
            lacking += sorted(scenario.offers) or ["load"]
        if scenario.chooses and not self.settings:
            lacking += get_args(SettingName)
        return lacking


def load_client_profile(name_or_path: str, *, may_install: bool, say: Callable[[str], None]) -> ClientProfile:
    """The profile, with a command that works from any folder and the PATH that it needs."""
    path = find_profile(name_or_path, bundled.DRIVERS, "client", "For another client, give the path of its TOML file.")
    profile, folder = read_toml(path, ClientProfile), path.absolute().parent
    variables = {"python": sys.executable}
    for problem in (*variable_problems(["command"], profile.command, variables), *env_problems(profile.env, variables)):
        raise key_error(str(path), *problem)
    packages = profile.install.relative_to(folder)
    folders = search_path(packages, may_install=may_install, say=say)
    words, env = fill((profile.command, profile.env), variables)
    command = resolve_command(words, base=folder, search_path=folders, installable=bool(packages))
    for_python = bundled.python_variables() if uses("python", profile.command) else {}
    return replace(profile, command=tuple(command), install=packages, env={"PATH": folders} | for_python | env)
