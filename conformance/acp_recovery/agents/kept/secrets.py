"""Takes secrets out of what is kept. Each has a variable, from which the scripts get it back."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from acp_recovery.config.occurrences import SHORTEST_SECRET, Occurrences, Stretch
from acp_recovery.stores.archives import TooLarge, codec_of, expanded
from acp_recovery.stores.files import as_bytes, as_text

# Where a file lacks a piece of a secret: its offset, the variable, and where the piece starts and stops in the value.
type Gap = tuple[int, str, int, int]


class Secrets:
    """The secrets of a run. One from `--pass-env` keeps the name of its variable, and any other gets a number."""

    def __init__(self, secrets: Iterable[str], passed: Mapping[str, str]) -> None:
        self.values = sorted(set(filter(None, secrets)), key=lambda each: (-len(each), each))
        self._find = Occurrences(frozenset(self.values))
        self._names = {value: name for name, value in passed.items() if name.isidentifier() and name.isascii()}
        self.used: dict[str, str] = {}  # the variables that stand for a secret, by its value

    def shell_word(self, word: str, before: str = "") -> str:
        """The word as a shell reads it, with a variable for each secret. `before` is the word ahead of it."""
        whole = "|".join(re.escape(each) for each in self.values if len(each) >= SHORTEST_SECRET)
        stretches = [found.span() for found in re.finditer(whole, word)] if whole else []
        # A short secret is one only behind its name.
        ahead = len(before) + 1
        short = ((start - ahead, stop - ahead) for start, stop in self._find(f"{before}\0{word}") if start >= ahead)
        stretches += [(start, stop) for start, stop in short if word[start:stop] in self.values]
        parts, done = [], 0
        for start, stop in _merged(stretches):
            parts += [word[done:start] and shlex.quote(word[done:start]), f'"${{{self._variable(word[start:stop])}}}"']
            done = stop
        return "".join(parts) + (shlex.quote(word[done:]) if word[done:] or not parts else "")

    def shell_words(self, words: Sequence[str]) -> str:
        return " ".join(self.shell_word(word, before) for before, word in zip(["", *words], words, strict=False))

    def are_in_path(self, path: str) -> bool:
        """A passed value such as PATH shares pieces with innocent paths, so one that is a path counts only whole."""
        pieces = (path[start:stop] for start, stop in _merged(self._find(path)))
        folders = [each for each in self.values if each.startswith("/")]
        return any(not any(piece in each and piece != each for each in folders) for piece in pieces)

    def are_packed_in(self, content: bytes) -> bool:
        """Whether the content is compressed, and may hold a secret."""
        try:
            return bool(self.values and codec_of(content)) and bool(self._find(as_text(expanded(content))))
        except TooLarge:
            return True

    def blanked(self, content: bytes) -> tuple[bytes, list[Gap]]:
        """The content with `*` for each byte of a secret, so that a database keeps its offsets."""
        if not self.values:
            return content, []
        text, result, gaps, done = as_text(content), bytearray(), [], 0
        for start, stop in _merged(self._find(text)):
            result += as_bytes(text[done:start])
            piece, done = as_bytes(text[start:stop]), stop
            if value := next((each for each in self.values if piece in as_bytes(each)), None):
                at = as_bytes(value).index(piece)
                gaps.append((len(result), self._variable(value), at, at + len(piece)))
            result += b"*" * len(piece)
        return bytes(result) + as_bytes(text[done:]), gaps

    def _variable(self, value: str) -> str:
        numbered = sum(each not in self._names for each in self.used)
        return self.used.setdefault(value, self._names.get(value, f"ACP_SECRET_{numbered + 1}"))


def _merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, stop in sorted(stretches):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged
