"""Finds the keys, tokens and passwords in what a user gives the suite."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote

# The end of a name that stands for a secret. Short words must start a word, unlike in "hotkey" and "bypass".
# An "env_key" is the name of a variable.
_NAME_END = (
    r"(?:(?i:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|(?:api|access|secret)keys?)"
    r"|(?<!env[-_])(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:keys?|pass|pwd?|pat|auth|bearer|cookie))"
    r"(?:[-_]?(?i:value)|[-_]?\d)?"
)
_NAME = re.compile(rf"[\w.-]*?{_NAME_END}")
# These take no value, so the next word is something else.
_SWITCH = re.compile(r"--?(?:no|skip|use|with|without|disable|enable|ask|require)-")
_OPTION = re.compile(r"--?[a-z][a-z-]*(?:=.*)?")
_VALUE = r"""(?:(?i:bearer|basic|token) )?(?:"(?P<a>[^"\n]+)"|'(?P<b>[^'\n]+)'|(?![{\[])(?P<c>[^\s\0"'&;,}\]]+))"""
# As in `TOKEN=a`, `"apiKey": "a"` and `Authorization: Bearer a`.
_ASSIGNED = re.compile(rf"""{_NAME_END}["']? ?[=:] ?{_VALUE}""")
# As in `--token a`, and in `'--token', 'a'` where a program prints its arguments.
_AFTER_OPTION = re.compile(rf"""(?<![\w-])-[\w.-]{{0,60}}?{_NAME_END}(?:[ \0]|["'], ?)(?!-){_VALUE}""")
_LOGIN = re.compile(r"://(?:([^\s/:@]*):)?([^\s/]+)@")
_WELL_KNOWN = re.compile(
    r"(?<![\w/.-])(?:(?:[spr]k|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai)[-_](?=[\w-]*[\dA-Z])[\w-]{8,}"
    r"|AIza[\w-]{30,}|A[KS]IA[0-9A-Z]{16}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]+)"
)
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{20})[\w+=-]{20,512}")
_SETTING = re.compile(r"(?i)true|false|none|null|dummy[a-z_-]{0,8}|.*\$[{(].*|\$\w+")
_SHORTEST_LOGIN_TOKEN = 16


def secrets_in_command(words: Sequence[str]) -> list[str]:
    found = []
    for before, word in pairwise(["", *words]):
        name, _, value = word.partition("=")
        if before.startswith("-") and "=" not in before and not (_SWITCH.match(before) or _OPTION.fullmatch(word)):
            found += secrets_in_variables({before: word})
        found += secrets_in_variables({name: value}) + secrets_in_text(word)
        found += [word] if _RANDOM_WORD.fullmatch(word) and not value.strip("=") else []
    return found


def secrets_in_variables(variables: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in variables.items():
        names_a_method = name.lower().endswith("auth") and re.fullmatch(r"[a-z-]+", value)
        if (_NAME.fullmatch(name[-80:]) or _RANDOM_WORD.fullmatch(value)) and not names_a_method:
            found += [value.strip("'\"")] if _may_be_secret(value) else []
        found += secrets_in_text(value)
    return found


def secrets_in_text(text: str) -> list[str]:
    """The secrets in a shell command, a header, a URL or a file of settings."""
    named = (text[start:stop] for start, stop in named_values(text))
    return [*filter(_may_be_secret, named), *evident_secrets(text)]


def named_values(text: str) -> Iterator[tuple[int, int]]:
    """Where the text has a value behind the name of a secret, or a password in a URL."""
    yield from (login.span(2) for login in _LOGIN.finditer(text) if login[1] is not None)
    for pattern in (_ASSIGNED, _AFTER_OPTION):
        yield from (found.span(found.lastgroup or 0) for found in pattern.finditer(text) if not _SWITCH.match(found[0]))


def evident_secrets(text: str) -> list[str]:
    """The secrets that their form gives away: the login in a URL, and the keys of well-known providers."""
    found = _WELL_KNOWN.findall(text)
    for login in _LOGIN.finditer(text):
        user, password = login.groups()
        if user is not None:
            found += [password, unquote(password), b64encode(unquote(f"{user}:{password}").encode()).decode()]
        elif len(password) >= _SHORTEST_LOGIN_TOKEN:
            found.append(password)
    return found


def _may_be_secret(value: str) -> bool:
    return bool(value) and not _SETTING.fullmatch(value) and not os.path.isfile(value)
