"""Helpers for text that comes from an agent or a user, and for the sentences that quote it."""

import difflib
import json
import re
from collections.abc import Iterable

_UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WORKFLOW_COMMAND = re.compile(r"(?m)(^[^\S\n]*:)(?=:)|(##)(?=\[|vso\[|teamcity\[)|(\[)(?=\[ATTACHMENT\|)")
_PATH = re.compile(r"(?<![\w<])(?:\w+://)?(?:/[^\s/\"']+){2,}")
_WORD = re.compile(r"[\w-]+")


def harmless(text: str) -> str:
    """The text with control characters spelled out, and nothing left that a CI runner would take for a command."""
    text = _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(lambda match: f"{match[0]} ", text)


def excerpt(value: object, limit: int = 200, *, keep_lines: bool = False) -> str:
    """The value as text of at most `limit` characters, on one line unless `keep_lines` is set."""
    text = str(value) if keep_lines else " ".join(str(value)[: limit * 4].split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def quoted(value: object) -> str:
    """A value from a user's file as a short JSON literal, in which invisible characters show."""
    return excerpt(json.dumps(value, ensure_ascii=not str(value).isprintable(), default=str), keep_lines=True)


def visible(text: str) -> str:
    """Stored text on one line, with a sign for each newline and each NUL."""
    return text.translate({ord("\n"): "⏎", 0: "␀"})


def first_difference(one: str, other: str) -> int:
    differences = (index for index, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return next(differences, min(len(one), len(other)))


def differing_stretch(one: str, other: str, length: int) -> tuple[str, str]:
    """The same stretch of both texts, starting just ahead of their first difference."""
    start = max(0, first_difference(one, other) - length // 3) if max(len(one), len(other)) > length else 0
    return one[start : start + length], other[start : start + length]


def generalized(text: str) -> str:
    """The text without what changes from run to run: paths, and words with a digit, such as ids and times."""
    return _WORD.sub(lambda word: "#" if any(map(str.isdigit, word[0])) else word[0], _PATH.sub("<path>", text))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str]) -> str:
    """Up to three names as a phrase, and a count of the rest."""
    unique = list(dict.fromkeys(names))
    *first, last = unique if len(unique) <= 3 else [*unique[:2], f"{len(unique) - 2} more"]
    return f"{', '.join(first)} and {last}" if first else last


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to `name`, or all of them when none is close."""
    names = sorted(valid)
    folded = {candidate.casefold(): candidate for candidate in names}
    if close := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {quoted(folded[close[0]])}?"
    return f"Choose from: {', '.join(names)}." if names else "There is nothing to choose from."
