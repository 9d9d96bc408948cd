"""Scenarios for clients: their steps, and the files that hold them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.history.client_events import Target
from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR
from acp_recovery.scenario.selecting import select
from acp_recovery.tomlfile import read_toml

SCENARIOS = bundled.SCENARIOS / "client"
MAX_TURNS = 200

Effect = Literal["error", "die", "burst", "miss", "hang", "slow", "fail-half-way", "null", "die-unread", "huge-line"]
_OF_A_RESTORE = ("error", "die", "burst", "miss", "hang", "slow", "fail-half-way", "null")
_OF_A_PROMPT = ("error", "die", "burst", "die-unread", "huge-line")


class _Step(Struct, frozen=True, kw_only=True, tag_field="do", forbid_unknown_fields=True):
    pass


class Turn(_Step, frozen=True, tag="turn"):
    """A message and its answer, each padded by `size` characters. `backlog` more messages are already waiting.

    With `forge` the message repeats the framing of the client's last seed.
    """

    repeat: Annotated[int, Meta(ge=1)] = 1
    size: Annotated[int, Meta(ge=0, le=65_536)] = 0
    backlog: Annotated[int, Meta(ge=0, le=20)] = 0
    forge: bool = False


class Restart(_Step, frozen=True, tag="restart"):
    """The client is closed and opened again."""


class Kill(_Step, frozen=True, tag="kill"):
    """The idle agent dies, or its WebSocket is dropped."""


class Forget(_Step, frozen=True, tag="forget"):
    """The agent loses every session."""


class Fault(_Step, frozen=True, tag="fault"):
    """Waits for the next request that it is `on`. A `lasting` one strikes each such request until the turn ends."""

    on: Target
    effect: Effect
    code: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = INTERNAL_ERROR
    lasting: bool = False

    def __post_init__(self) -> None:
        effects = _OF_A_RESTORE if self.on == "restore" else _OF_A_PROMPT
        if self.effect not in effects:
            raise ValueError(f'a {self.on} cannot suffer "{self.effect}". Choose from: {", ".join(effects)}.')


class Provoke(_Step, frozen=True, tag="provoke"):
    """Turns, until every waiting fault has landed."""


class Verify(_Step, frozen=True, tag="verify"):
    """As `provoke`, and then turns until the conversation is seen to go on."""


class RequireSeed(_Step, frozen=True, tag="require-seed"):
    """The rest is skipped unless the client has seeded a session."""


Step = Turn | Restart | Kill | Forget | Fault | Provoke | Verify | RequireSeed


class Scenario(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`offers` is what a v1 agent advertises. In v2 it is always resume, with or without a replay."""

    id: str = ""
    title: str = ""
    protocol: Literal[1, 2] = 1
    transport: Literal["stdio", "ws"] = "stdio"
    offers: frozenset[Literal["load", "resume"]] = frozenset({"load", "resume"})
    step: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=100)]

    def __post_init__(self) -> None:
        if sum(step.repeat for step in self.step if isinstance(step, Turn)) > MAX_TURNS:
            raise ValueError(f"a client scenario may have up to {MAX_TURNS} turns.")

    @property
    def faults(self) -> list[Fault]:
        return [step for step in self.step if isinstance(step, Fault)]


def load_scenario(path: Path) -> Scenario:
    return replace(read_toml(path, Scenario), id=path.stem)


def catalogue() -> list[Scenario]:
    return [load_scenario(path) for path in sorted(SCENARIOS.glob("*.toml"))]


def choose(patterns: Sequence[str]) -> list[tuple[Scenario, str]]:
    return select(patterns, catalogue(), load_scenario, "client scenario")
