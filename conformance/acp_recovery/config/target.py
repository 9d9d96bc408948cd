"""The agent under test, and how it is to be run. All that a worker needs to know of the command line."""

import re
from base64 import b64encode
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from acp_recovery.config.profile import Profile


class Target(Struct, frozen=True, kw_only=True):
    """The programs and paths in `command` and `previous` are absolute. `passed` holds what `--pass-env` names."""

    profile: Profile
    command: list[str] = []
    previous: list[str] = []
    search_path: str = ""
    passed: dict[str, str] = {}
    url: str = ""
    protocol: int = 1
    transport: Literal["stdio", "ws"] = "stdio"
    model: Literal["scripted", "own"] = "scripted"
    timeout: float = 60.0
    seed: int = 0
    isolate: bool = False

    @property
    def headers(self) -> dict[str, str]:
        return self.profile.ws.headers if self.profile.ws else {}

    @property
    def secrets(self) -> list[str]:
        """What must be masked. Of `Bearer abc` or `token=abc` an agent may repeat the last part alone."""
        address = urlsplit(self.url)
        login = f"{unquote(address.username or '')}:{unquote(address.password or '')}"
        secrets = [*self.passed.values(), address.query, *(value for _, value in parse_qsl(address.query))]
        if address.password:
            secrets += [address.password, unquote(address.password), b64encode(login.encode()).decode()]
        for value in self.headers.values():
            secrets += [value, *(re.split(r"[ =]", part.strip(), maxsplit=1)[-1] for part in value.split(";"))]
        return secrets
