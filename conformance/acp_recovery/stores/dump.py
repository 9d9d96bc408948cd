"""What a profile's export wrote, and whether a store that was given one dump now gives another."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from acp_recovery.scenario.markers import PATTERN, Label, label_of
from acp_recovery.stores import files
from acp_recovery.stores.records import Json, children, printable, structure_of
from acp_recovery.text import counted, excerpt, quoted


@dataclass(frozen=True)
class Dump:
    """The text of each file, by its path in the folder."""

    texts: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Dump:
        paths = sorted(Path(path) for path, _ in files.walk(folder))
        return cls({str(path.relative_to(folder)): files.as_text(files.read(path)) for path in paths})

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name, text in self.texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(files.as_bytes(text))

    @cached_property
    def markers(self) -> Counter[str]:
        return Counter(match[0] for text in self.texts.values() for match in PATTERN.finditer(text))

    def labels_by_file(self) -> dict[str, list[Label]]:
        found = {name: {label_of(match[0]) for match in PATTERN.finditer(text)} for name, text in self.texts.items()}
        return {printable(name): sorted(labels) for name, labels in found.items() if labels}

    def junk(self) -> str:
        """The first line that is not JSON. Files with no message, such as a schema, may hold anything."""
        for name, text in self.texts.items():
            for number, line in enumerate(text.split("\n"), 1) if PATTERN.search(text) else ():
                try:
                    json.loads(files.as_bytes(line.strip() or "0"))
                except ValueError, RecursionError:
                    return printable(f"line {number} of {quoted(name)} is not JSON: {quoted(excerpt(line, 80))}")
        return ""

    def without_messages(self) -> Dump:
        return self._with_marked_lines(lambda line: "")

    def with_messages_cut(self) -> Dump:
        """Each line with a message ends after its first marker, so it is no longer JSON."""
        return self._with_marked_lines(lambda line: line[: next(PATTERN.finditer(line)).end()] + "\n")

    def emptied(self) -> Dump:
        return Dump(dict.fromkeys(self.texts, ""))

    def difference(self, given: Dump, before: Dump) -> str:
        """How this dump shows that the store did not take the `given` one, which was made from the one `before`.

        A database may number its rows anew and spell JSON in its own way, so the files are not compared as they are.
        """
        if extra := self.markers - given.markers:
            return f"still has the {label_of(next(iter(extra))).describe()}, or has it more often"
        if lost := given.markers - self.markers:
            return f"lacks the {label_of(next(iter(lost))).describe()}"
        if len(self._lines) < len(given._lines):
            return f"has {counted(len(self._lines), 'line')} in place of {len(given._lines)}"
        return "lacks the damaged text" if given._strings - before._strings - self._strings else ""

    @cached_property
    def _lines(self) -> list[str]:
        return [line for text in self.texts.values() for line in text.split("\n") if line.strip()]

    @cached_property
    def _strings(self) -> set[str]:
        return {text.strip() for line in self._lines for text in _strings_in(line)} - {""}

    def _with_marked_lines(self, change: Callable[[str], str]) -> Dump:
        def changed(text: str) -> str:
            lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
            return "".join(change(line) if PATTERN.search(line) else line for line in lines)

        return Dump({name: changed(text) if PATTERN.search(text) else text for name, text in self.texts.items()})


def _strings_in(value: Json) -> Iterator[str]:
    if (structure := structure_of(value)) is not None:
        for _, child in children(structure):
            yield from _strings_in(child)
    elif isinstance(value, str):
        yield value
