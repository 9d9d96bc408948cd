"""The options of a run, whether they came from the command line or from pytest's settings."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from acp_recovery.config.masking import masked, masked_command
from acp_recovery.config.occurrences import SHORTEST_SECRET
from acp_recovery.config.secrets import secrets_in_command, secrets_in_variables
from acp_recovery.faults import TransportName
from acp_recovery.scenario.steps import Level

DEFAULT_TIMEOUT = 60.0


class Config(Struct, frozen=True, kw_only=True):
    """The options of a run. Each field is the option of that name, and `command` is what follows `--`."""

    kind: Literal["run", "explore", "client"] = "run"
    agent: str | None = None
    client: str | None = None
    command: Sequence[str] = ()
    previous: str | None = None
    url: str | None = None
    install: bool = False
    protocol: int = 1
    transport: TransportName | None = None
    model: Literal["scripted", "own"] = "scripted"
    pass_env: Sequence[str] = ()
    network: bool = False
    writable: Sequence[str] = ()
    timeout: float | None = None
    seed: int = 0
    scenario: Sequence[str] = ()
    failed: bool = False
    level: Level = "damage"
    shard: tuple[int, int] | None = None
    isolate: bool = False
    fail_fast: bool = False
    keep: bool = False
    budget: float | None = None
    sweep: bool = False
    workers: int | None = None
    out: str = "reports/latest"
    baseline: str | None = None
    update_baseline: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Config:
        """The configuration in parsed options. One that is absent or None has its default."""
        return cls(**{name: options[name] for name in cls.__struct_fields__ if options.get(name) is not None})

    @property
    def secrets(self) -> list[str]:
        """The values to mask that the options give."""
        passed = {variable: os.environ.get(variable, "") for variable in self.pass_env}
        secrets = [value for value in passed.values() if len(value) >= SHORTEST_SECRET] + secrets_in_variables(passed)
        return secrets + secrets_in_command([*self.command, self.previous or "", self.url or ""])

    def command_line(self) -> str:
        """The command that repeats a run with these options, without those that only say where results go."""
        url, secrets = urlsplit(self.url or ""), self.secrets
        valued = {
            "--agent": self.agent,
            "--client": self.client,
            "--url": masked(url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl(), secrets),
            "--transport": self.transport,
            "--protocol": self.protocol > 1 and self.protocol,
            "--model": self.model == "own" and "own",
            "--timeout": self.timeout and f"{self.timeout:g}",
            "--seed": self.seed,
            "--previous": masked(self.previous, secrets),
        }
        words = [word for option, value in valued.items() if value for word in (option, str(value))]
        words += [word for variable in self.pass_env for word in ("--pass-env", variable)]
        words += [word for folder in self.writable for word in ("--writable", folder)]
        words += [f"--{flag}" for flag in ("install", "network", "isolate", "sweep") if getattr(self, flag)]
        words += ["--budget", f"{self.budget:g}"] if self.budget else []
        words += [word for pattern in self.scenario for word in ("--scenario", pattern)]
        words += ["--level", self.level] if self.level != "damage" else []
        words += ["--", *masked_command(self.command, secrets)] if self.command else []
        return shlex.join(["acp-recovery", self.kind, *words])

    def command_for(self, selector: str) -> str:
        """The command that runs one scenario on the same program."""
        kind = "run" if self.kind == "explore" else self.kind
        return replace(self, kind=kind, scenario=[selector], level="damage", sweep=False, budget=None).command_line()
