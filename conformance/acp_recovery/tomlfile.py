"""Read a TOML file into a typed value. Each mistake is reported with its file, its key and the nearest valid name."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from acp_recovery.errors import UsageError
from acp_recovery.text import nearest, quoted

KeyPath = Sequence[str | int]
Mistakes = Iterator[tuple[KeyPath, str]]

MAX_BYTES = 4 * 2**20

_TOML_TYPE_NAMES = {"object": "table", "str": "string", "int": "integer", "bool": "boolean"}


def read_toml[T](path: Path, kind: type[T]) -> T:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read this file: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path}: the file is over the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    return parse_toml(text, kind, str(path))


def parse_toml[T](text: str, kind: type[T], source: str) -> T:
    """The value that the text describes. `source` names the text in error messages."""
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise UsageError(f"{source}: not valid TOML: {error}.{_quote_line(text, str(error))}") from None
    except RecursionError:
        raise UsageError(f"{source}: arrays or tables are nested too deeply.") from None
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError:
        raise key_error(source, *next(_mistakes(document, kind, []))) from None


def key_error(source: str, path: KeyPath, problem: str) -> UsageError:
    """The error for one key, as in `profile.toml: tool.name: ...`."""
    key = "".join(map(_path_part, path)).removeprefix(".")
    return UsageError(": ".join(filter(None, [source, key, problem])))


def _quote_line(text: str, syntax_error: str) -> str:
    """The line that the error points at, in which a character that an editor does not show becomes an escape."""
    position = re.search(r"\(at line (\d+), column \d+\)$", syntax_error)
    if not position:
        return ""
    line = text.split("\n")[int(position[1]) - 1].removesuffix("\r")
    return f" The line is {quoted(line)}."


def _path_part(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return f".{part if re.fullmatch(r'[A-Za-z0-9_-]{1,200}', part) else quoted(part)}"


def _mistakes(value: Any, kind: Any, path: KeyPath) -> Mistakes:
    """Where and why a value does not fit a type, innermost first. It converts each part alone to find the place."""
    try:
        msgspec.convert(value, kind)
        return
    except msgspec.ValidationError as error:
        problem = str(error)
    options = _options(kind)
    structs = [option for option in options if hasattr(option, "__struct_config__")]
    if structs and isinstance(value, dict):
        yield from _table_mistakes(value, structs, path)
    for origin, arguments in ((get_origin(option), get_args(option)) for option in options):
        if origin is dict and isinstance(value, dict):
            yield from (found for key in value for found in _mistakes(value[key], arguments[1], [*path, key]))
        elif origin in (list, tuple, frozenset) and isinstance(value, list):
            yield from (found for n, item in enumerate(value) for found in _mistakes(item, arguments[0], [*path, n]))
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    if choices and type(value) is type(choices[0]):
        yield path, f"unknown value {quoted(value)}. {nearest(str(value), map(str, choices))}"
    yield path, _in_toml_terms(problem) if problem.startswith("Expected `") else problem


def _table_mistakes(table: dict[str, Any], structs: list[Any], path: KeyPath) -> Mistakes:
    by_tag, tag_key = {each.__struct_config__.tag: each for each in structs}, structs[0].__struct_config__.tag_field
    if tag_key and tag_key not in table:
        yield [*path, tag_key], f"this key is required. {nearest('', by_tag)}"
    if tag_key:
        yield from _mistakes(table[tag_key], Literal[tuple(by_tag)], [*path, tag_key])
    fields = {field.encode_name: field for field in msgspec.structs.fields(by_tag[table.get(tag_key)])}
    for key, value in table.items():
        if key in fields:
            yield from _mistakes(value, fields[key].type, [*path, key])
        elif key != tag_key:
            yield [*path, key], f"unknown key. {nearest(key, fields)}"
    yield from (([*path, key], "this key is required.") for key in fields if fields[key].required and key not in table)


def _options(kind: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    if get_origin(kind) is Annotated:
        return _options(get_args(kind)[0])
    is_union = get_origin(kind) in (Union, UnionType)
    return [option for member in get_args(kind) for option in _options(member)] if is_union else [kind]


def _in_toml_terms(problem: str) -> str:
    def rename(types: re.Match[str]) -> str:
        return " or ".join(_TOML_TYPE_NAMES.get(name, name) for name in types[1].split(" | ") if name != "null")

    return re.sub(r"`([^`]*)`", rename, problem).replace("Expected", "expected", 1) + "."
