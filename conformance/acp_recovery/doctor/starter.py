"""A starter profile: the settings that were used, what the doctor would add, and hints for the rest."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from acp_recovery.config.masking import masked, masked_command
from acp_recovery.config.profile import OwnTool
from acp_recovery.config.target import Target
from acp_recovery.errors import UsageError
from acp_recovery.protocol.jsonrpc import Json

_HEAD = "# A profile for acp-recovery. ${model_url} (no trailing /v1), ${home} and ${cwd} are filled in.\n"
_HINTS = {
    "install": '# For --install.\n# [install]\n# npm = ["my-agent@1.2.3"]\n',
    "env": (
        "# The usual OPENAI_*, ANTHROPIC_* and Gemini variables already point at the scripted model.\n"
        '# [env]\n# MY_BASE_URL = "${model_url}/v1"\n# MY_API_KEY = "dummy-key"\n'
    ),
    "files": (
        '# Written under the throwaway HOME.\n# [files]\n# ".my-agent/config.toml" = \'base_url = "${model_url}/v1"\'\n'
    ),
}
_COMMANDS = ("command", "setup", "ready", "export", "import")
_HEADERS_HINT = '# Headers may be secret, so none is written here.\n# [{}.headers]\n# Authorization = "Bearer ..."\n'


def check_free(path: Path) -> None:
    """Refuse a path that cannot be written. It is called before the agent starts, so that a mistake costs no time."""
    if os.path.lexists(path):
        raise UsageError(f"--write-profile: {path} exists, and is never overwritten. Choose another name.")
    if not path.parent.is_dir():
        raise UsageError(f"--write-profile: {path.parent} is not a folder.")


def write_starter(path: Path, target: Target, shell: OwnTool | None, secrets: Sequence[str]) -> None:
    fields = _set_fields(msgspec.to_builtins(target.profile))
    if shell is not None:
        (fields.setdefault(target.transport, {}) if target.listens else fields)["tool"] = msgspec.to_builtins(shell)
    if target.url:
        fields.setdefault(target.transport, {})
    for name in target.profile.endpoints:
        fields.get(name, {}).pop("headers", None)
    if target.profile.launch_dir:
        fields["launch_dir"] = os.path.relpath(target.profile.launch_dir, path.absolute().parent)
    for table in (fields, *(fields.get(name, {}) for name in ("ws", "http", "store")), *fields.get("service", ())):
        table |= {key: masked_command(table[key], secrets) for key in _COMMANDS if key in table}
    hints = [hint for key, hint in _HINTS.items() if key not in fields] if not target.url else []
    with_headers = [name for name, endpoint in target.profile.endpoints.items() if endpoint.headers]
    hints += map(_HEADERS_HINT.format, [target.transport] if target.url else with_headers)
    text = "\n".join([_HEAD, tomlkit.dumps(_multiline(masked(fields, secrets))), *hints])
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"--write-profile: cannot write {path}: {error.strerror}.") from None


def _multiline(value: Any) -> Any:
    """Write a text of several lines as it reads, unless it has a CR, which TOML would drop there."""
    if isinstance(value, dict):
        return {key: _multiline(item) for key, item in value.items()}
    several_lines = isinstance(value, str) and "\n" in value and "\r" not in value
    return tomlkit.string(value, multiline=True) if several_lines else value


def _set_fields(profile: Json) -> Json:
    """The profile without its unset fields: TOML has no null, and an empty table is only noise."""
    for table in ("install", "ws", "http"):
        profile[table] = {key: value for key, value in (profile[table] or {}).items() if value}
    return {key: value for key, value in profile.items() if value}
