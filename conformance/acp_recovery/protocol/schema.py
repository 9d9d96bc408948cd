"""Whether a message fits ACP's schema, as the official SDK's models describe it.

The SDK takes seconds to import, so the schema derived from it is cached by the SDK's version.
"""

import os
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

import msgspec
lazy from pydantic.json_schema import models_json_schema

from acp_recovery.bundled import cache_dir
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.mismatch import Definitions, Mismatch

_MODULES = {1: "acp.schema", 2: "acp.experimental.v2.schema"}
_NOTIFICATION = {1: "SessionNotification", 2: "UpdateSessionNotification"}
_RESPONSES = {"session/load": "LoadSessionResponse", "session/resume": "ResumeSessionResponse"}


class Schema:
    def __init__(self, derived: Json) -> None:
        self._definitions = Definitions(derived["$defs"])
        self._updates = {kind: _one_of(models) for kind, models in derived["updates"].items()}
        self._responses = {method: _one_of([model]) for method, model in _RESPONSES.items()}

    def knows_update(self, kind: str) -> bool:
        return kind in self._updates

    def update_problem(self, update: Json) -> Mismatch | None:
        return self._definitions.mismatch(self._updates[update["sessionUpdate"]], update)

    def response_problem(self, method: str, result: Any) -> Mismatch | None:
        return self._definitions.mismatch(self._responses[method], result)


def _one_of(models: list[str]) -> Json:
    return {"anyOf": [{"$ref": f"#/$defs/{model}"} for model in models]}


@cache
def schema_for(version: int) -> Schema:
    path = cache_dir() / f"schema-v{version}-sdk-{metadata.version('agent-client-protocol')}.json"
    with suppress(OSError, msgspec.DecodeError):
        return Schema(msgspec.json.decode(path.read_bytes()))
    derived = _derive(version)
    # A cache that cannot be written costs time and nothing else.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.json.encode(derived))
        draft.replace(path)
    return Schema(derived)


def _derive(version: int) -> Json:
    module = import_module(_MODULES[version])
    names = [name for name in (_NOTIFICATION[version], *_RESPONSES.values()) if hasattr(module, name)]
    _, schema = models_json_schema([(getattr(module, name), "validation") for name in names], by_alias=True)
    definitions = schema["$defs"]
    updates: dict[str, list[str]] = {}
    for model in _alternatives(definitions[_NOTIFICATION[version]]["properties"]["update"]):
        if kind := dig(definitions[model], "properties", "sessionUpdate", "const"):
            updates.setdefault(kind, []).append(model)
    return {"$defs": _without_exclusive_choices(definitions), "updates": updates}


def _alternatives(schema: Json) -> list[str]:
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    return [name for option in schema.get("oneOf") or schema.get("anyOf", []) for name in _alternatives(option)]


def _without_exclusive_choices(schema: Any) -> Any:
    # The models give each tag a default, so a value can fit two of them where it fits one in the real schema.
    if isinstance(schema, list):
        return [_without_exclusive_choices(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {"anyOf" if key == "oneOf" else key: _without_exclusive_choices(item) for key, item in schema.items()}
