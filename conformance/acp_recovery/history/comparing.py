"""Comparing two copies of a text, and showing how they differ."""

import html
import re
import zlib
from typing import Literal

from acp_recovery.scenario.markers import PATTERN
from acp_recovery.text import differing_stretch, quoted

# How a text compares with another, from the best to the worst.
Likeness = Literal["same", "invisible", "escaped", "spacing", "other"]
LIKENESSES: tuple[Likeness, ...] = ("same", "invisible", "escaped", "spacing", "other")
LOOKS_THE_SAME: tuple[Likeness, ...] = ("same", "invisible")

_LONGEST_KEPT = 400
_HEAD, _TAIL = 120, 40
_SHOWN = 60
_MOST_ESCAPINGS = 4
DIGEST = re.compile(r"\[(\d+) characters, checksum \w{8}\]")
_LINE_END = re.compile(r"[ \t]*(?:\r\n|[\r\n])")
_INVISIBLE_CHARACTERS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ufffd"
_INVISIBLE = re.compile(f"[{_INVISIBLE_CHARACTERS}]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[^0-9A-Za-z]|[nrtbf])")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_WORD = re.compile(rf"[^\s!-/:-@\[-`{{-~{_INVISIBLE_CHARACTERS}]+")


def shortened(text: str) -> str:
    """The text with a checksum for the middle of each long stretch between markers. Equal texts stay equal."""
    if len(text) <= _LONGEST_KEPT:
        return text
    kept, start = [], 0
    for match in PATTERN.finditer(text):
        kept += [_shortened(text[start : match.start()]), match[0]]
        start = match.end()
    return "".join([*kept, _shortened(text[start:])])


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_KEPT:
        return text
    checksum = zlib.crc32(text.encode(errors="replace"))
    return f"{text[:_HEAD]}[{len(text)} characters, checksum {checksum:08x}]{text[-_TAIL:]}"


def is_shortened(text: str) -> bool:
    return DIGEST.search(text) is not None


def original_length(text: str) -> int:
    """The length that a stretch between markers had before it was shortened."""
    return int(match[1]) if (match := DIGEST.search(text)) else len(text)


def words(text: str) -> list[str]:
    """The text without white space, control characters and ASCII punctuation."""
    return _WORD.findall(text)


def likeness(came: str, *originals: str) -> Likeness:
    """How a text compares with the original that it is most like. An original may be shortened."""
    return min((_likeness(came, original) for original in originals), key=LIKENESSES.index)


def _likeness(came: str, original: str) -> Likeness:
    if original in (came, shortened(came)):
        return "same"
    if _same_to_see(came, original):
        return "invisible"
    if _same_to_see(_unescaped(came), _unescaped(original)):
        return "escaped"
    return "spacing" if "".join(words(came)) == "".join(words(original)) else "other"


def _same_to_see(came: str, original: str) -> bool:
    """Whether they differ only in line endings, and in control characters that were removed or replaced by one."""
    came, original = (_LINE_END.sub("\n", text).strip() for text in (came, original))
    if original == shortened(f" {came} ").strip():
        return True
    # Agents put a space or a line break in the place of such a character, so white space is free where one stood.
    at = 0
    came = _INVISIBLE.sub("", came)
    for number, piece in enumerate(_INVISIBLE.split(original)):
        if number and not came.startswith(piece, at) and came[at : at + 1].isspace():
            at += 1
        if not came.startswith(piece, at):
            return False
        at += len(piece)
    return at == len(came)


def _unescaped(text: str) -> str:
    """The text without the escapes of HTML, JSON and Markdown, however often they were applied."""

    def character(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPED.get(match[1], match[1])

    for _ in range(_MOST_ESCAPINGS):
        text = _ESCAPE.sub(character, html.unescape(text))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def difference(expected: str, came: str) -> str:
    """Two sentences that show where the texts part."""
    if is_shortened(expected) or is_shortened(came):
        expected, came = shortened(expected), shortened(came)
    return both(*differing_stretch(expected.strip(), came.strip(), _SHOWN))


def both(expected: object, came: object) -> str:
    return f"Expected {quoted(expected)}. Came {quoted(came)}."
