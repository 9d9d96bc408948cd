"""Scenario files, for agents and for clients: reading, writing and choosing them."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace
lazy import tomlkit

from acp_recovery import bundled
from acp_recovery.errors import UsageError
from acp_recovery.scenario.client_steps import ClientScenario
from acp_recovery.scenario.steps import LEVELS, Level, Scenario
from acp_recovery.text import nearest
from acp_recovery.tomlfile import read_toml

type AnyScenario = Scenario | ClientScenario
# Each scenario once, with the value of --scenario that selects it again.
type Chosen[S: AnyScenario] = list[tuple[S, str]]


def load_scenario(path: Path) -> Scenario:
    """Read a scenario for an agent. Its id is the name of its file."""
    scenario = read_toml(path, Scenario)
    if scenario.id not in ("", path.stem):
        raise UsageError(f'{path}: id: a scenario is named by its file, so this one is "{path.stem}". Remove the key.')
    return replace(scenario, id=path.stem)


def load_client_scenario(path: Path) -> ClientScenario:
    return replace(read_toml(path, ClientScenario), id=path.stem)


def dump_scenario(scenario: Scenario) -> str:
    return tomlkit.dumps(msgspec.to_builtins(replace(scenario, id="")))


def catalogue() -> list[Scenario]:
    scenarios = (load_scenario(path) for level in LEVELS for path in (bundled.SCENARIOS / level).glob("*.toml"))
    return sorted(scenarios, key=lambda scenario: (LEVELS.index(scenario.level), scenario.id))


def on_request() -> list[Scenario]:
    """The scenarios that take too long for every run. Only their exact id selects them."""
    return [load_scenario(path) for path in sorted((bundled.SCENARIOS / "on-request").glob("*.toml"))]


def client_catalogue() -> list[ClientScenario]:
    return [load_client_scenario(path) for path in sorted((bundled.SCENARIOS / "client").glob("*.toml"))]


def choose(patterns: Sequence[str], level: Level) -> Chosen[Scenario]:
    """The scenarios for an agent that `--scenario` and `--level` ask for."""
    requested = {scenario.id: scenario for scenario in on_request()}
    chosen = _select(patterns, catalogue(), load_scenario, "scenario", requested)
    within = [pair for pair in chosen if LEVELS.index(pair[0].level) <= LEVELS.index(level)]
    if not within:
        raise UsageError(f"Every scenario that --scenario names is above --level {level}.")
    return within


def choose_for_client(patterns: Sequence[str]) -> Chosen[ClientScenario]:
    return _select(patterns, client_catalogue(), load_client_scenario, "client scenario", {})


def is_path(selector: str) -> bool:
    return selector.endswith(".toml") or "/" in selector


def _select[S: AnyScenario](
    patterns: Sequence[str], known: Sequence[S], load: Callable[[Path], S], noun: str, by_id_only: Mapping[str, S]
) -> Chosen[S]:
    """The scenarios for the patterns. Each is an id, a glob over the ids of the `known` ones, or the path of a file."""
    chosen: dict[str, tuple[S, str]] = {}
    for pattern in patterns or ["*"]:
        if is_path(pattern):
            found = [(load(Path(pattern)), pattern)]
        elif pattern in by_id_only:
            found = [(by_id_only[pattern], pattern)]
        else:
            found = [(scenario, scenario.id) for scenario in known if fnmatchcase(scenario.id, pattern)]
        if not found:
            raise UsageError(
                f'No {noun} matches "{pattern}". {nearest(pattern, [*(s.id for s in known), *by_id_only])}'
            )
        for scenario, selector in found:
            if chosen.setdefault(scenario.id, (scenario, selector))[0] != scenario:
                raise UsageError(f'Two different scenarios are named "{scenario.id}". Rename {selector}.')
    return list(chosen.values())
