"""The `${name}` variables in a profile: checking them and filling them in."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import cast

from acp_recovery.text import nearest, quoted
from acp_recovery.tomlfile import KeyPath, Mistakes

VARIABLES = ("model_url", "home", "cwd", "mcp_command", "mcp_args")
_ONLY_IN = {
    "port": "ws.command and http.command",
    "script": "tool.arguments",
    "prompt": "subagent.arguments",
    "text": "plan.arguments",
    "folder": "store.export and store.import",
    "service_port": "a profile with a [[service]]",
}
# Either the escape `$${`, or `${name}`. An unclosed `${name` matches too, so that it can be refused.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[^}\n]*)(?P<closed>\})?")


def fill[T](value: T, variables: Mapping[str, object]) -> T:
    """Fill in each `${name}` in a string, or in the strings of nested lists, tuples and dict values."""

    def replacement(reference: re.Match[str]) -> str:
        return "${" if reference["name"] is None else str(variables[reference["name"]])

    if isinstance(value, str):
        return cast(T, _REFERENCE.sub(replacement, value))
    if isinstance(value, dict):
        return cast(T, {key: fill(item, variables) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, type(value)(fill(item, variables) for item in value))
    return value


def variable_problems(key: KeyPath, value: object, valid: Collection[str]) -> Mistakes:
    """What would stop `fill` when it is given the `valid` names, each with the key that holds it."""
    for path, text in _strings(key, value):
        if "\0" in text:
            yield path, "a NUL character is not allowed."
        for reference in _REFERENCE.finditer(text):
            name = reference["name"]
            if name is None or (name in valid and reference["closed"]):
                continue
            if not reference["closed"]:
                problem = "has no closing brace."
            elif name in _ONLY_IN:
                problem = f"has a value only in {_ONLY_IN[name]}."
            elif list(key[1:]) == ["headers"] and name.isupper():
                problem = f"needs --pass-env {name}."
            else:
                problem = f"is not a variable. {nearest(name, valid)}"
            yield path, f"{quoted(reference[0])} {problem} For a literal ${{, write $${{."


def env_problems(env: Mapping[str, str], valid: Collection[str]) -> Mistakes:
    yield from variable_problems(["env"], env, valid)
    for name in env:
        if not re.fullmatch(r"[^=\0]+", name):
            yield ["env", name], "this cannot be the name of an environment variable."


def _strings(key: KeyPath, value: object) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings([*key, part], item)


def uses(name: str, value: object) -> bool:
    return any(found["name"] == name for _, text in _strings([], value) for found in _REFERENCE.finditer(text))
