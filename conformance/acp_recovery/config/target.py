"""The agent under test, and how it is to be run."""

import re
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct

from acp_recovery.config.profile import Endpoint, Profile
from acp_recovery.config.secrets import evident_secrets, secrets_in_command, secrets_in_text, secrets_in_variables
from acp_recovery.config.services import Service, StoreCommands
from acp_recovery.faults import TransportName


class Target(Struct, frozen=True, kw_only=True):
    """An agent, ready to start. The paths in its commands are absolute, and `passed` has the `--pass-env` values."""

    profile: Profile
    command: list[str] = []
    previous: list[str] = []
    search_path: str = ""
    passed: dict[str, str] = {}
    url: str = ""
    protocol: int = 1
    transport: TransportName = "stdio"
    model: Literal["scripted", "own"] = "scripted"
    seed: int = 0
    isolate: bool = False

    @property
    def listens(self) -> bool:
        """Whether the agent is a server. It then outlives a connection, and its stdout is only a log."""
        return self.transport != "stdio"

    @property
    def services(self) -> tuple[Service, ...]:
        """An agent that is already running has its own, and its store is never touched."""
        return () if self.url else self.profile.service

    @property
    def store(self) -> StoreCommands | None:
        return None if self.url else self.profile.store

    @property
    def endpoint(self) -> Endpoint:
        return self.profile.endpoints.get(self.transport, Endpoint())

    @property
    def secrets(self) -> list[str]:
        """The values to mask in the profile and the URL. An agent may repeat only the `abc` of `Bearer abc`."""
        profile, query = self.profile, urlsplit(self.url).query
        secrets = [query, *(value for _, value in parse_qsl(query)), *evident_secrets(self.url)]
        endpoints = profile.endpoints.values()
        secrets += secrets_in_command([*profile.command, *(word for each in endpoints for word in each.command)])
        secrets += [secret for words in profile.helper_commands for secret in secrets_in_command(words)]
        secrets += secrets_in_variables(profile.env) + secrets_in_text("\n".join(profile.files.values()))
        for value in (value for each in endpoints for value in each.headers.values()):
            secrets += [value, *(re.split(r"[ =]", part.strip(), maxsplit=1)[-1] for part in value.split(";"))]
        return secrets
