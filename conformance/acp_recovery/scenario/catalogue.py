"""Scenario files: reading, writing and choosing them."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
import tomli_w

from acp_recovery import bundled
from acp_recovery.errors import UsageError
from acp_recovery.scenario.selecting import select
from acp_recovery.scenario.steps import LEVELS, Level, Scenario
from acp_recovery.tomlfile import read_toml


def load_scenario(path: Path) -> Scenario:
    """A scenario's id is the name of its file."""
    scenario = read_toml(path, Scenario)
    if scenario.id not in ("", path.stem):
        raise UsageError(f'{path}: id: a scenario is named by its file, so this one is "{path.stem}". Remove the key.')
    return msgspec.structs.replace(scenario, id=path.stem)


def dump_scenario(scenario: Scenario) -> str:
    fields = msgspec.to_builtins(msgspec.structs.replace(scenario, id=""))
    steps = fields.pop("step")
    return "\n".join(
        [tomli_w.dumps(fields), *("[[step]]\n" + "".join(map(_line, step.items())) for step in steps)]
    ).lstrip()


def _line(field: tuple[str, object]) -> str:
    # The writer spreads a list over many lines. These hold plain words only, which JSON and TOML write alike.
    key, value = field
    return f"{key} = {json.dumps(value)}\n" if isinstance(value, list | tuple) else tomli_w.dumps({key: value})


def catalogue() -> list[Scenario]:
    scenarios = (load_scenario(path) for level in LEVELS for path in (bundled.SCENARIOS / level).glob("*.toml"))
    return sorted(scenarios, key=lambda scenario: (LEVELS.index(scenario.level), scenario.id))


def choose(patterns: Sequence[str], level: Level) -> list[tuple[Scenario, str]]:
    """The scenarios that `--scenario` and `--level` ask for, each with the word that selects it again."""
    chosen = select(patterns, catalogue(), load_scenario, "scenario")
    within = [pair for pair in chosen if LEVELS.index(pair[0].level) <= LEVELS.index(level)]
    if not within:
        raise UsageError(f"Every scenario that --scenario names is above --level {level}.")
    return within
