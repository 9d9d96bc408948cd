"""Records what is in the store between the agent's processes, so that a finding can say how a message was lost."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder
from acp_recovery.history.stored import StoredBytes
from acp_recovery.stores import files
from acp_recovery.stores.inspection import inspect_store
from acp_recovery.stores.records import STRETCH, CannotInject, printable
from acp_recovery.stores.text_file import TextFile

# Reading a larger conversation again at each stop would take longer than the scenario.
MOST_TEXT_BYTES = 32 * 1024 * 1024
_END = 48


@dataclass
class StoreObserver:
    """`_followed` is the stretch that the last fault changed, with its file's text as the fault left it."""

    root: Path
    _known: dict[str, bool] = field(default_factory=dict)  # each file of the store, and whether it is text
    _followed: tuple[StoredBytes, str] | None = None

    def read(self, recorder: Recorder) -> None:
        with suppress(CannotInject):
            found = inspect_store(self.root, [name for name, is_text in self._known.items() if is_text])
            self._known |= {file.path: file.shape != "sqlite" for file in found}
            recorder.add(ev.StoreRead, files=found)
        if self._followed is not None:
            stored, left = self._followed
            if (text := self._text(stored.path)) != left:
                recorder.add(ev.StoreChanged, stored=_with_later(stored, left, text))
                self._followed = None

    def read_last(self, recorder: Recorder) -> None:
        """Read it at the end of a scenario too, if the agent may have written on what a fault left."""
        if self._followed is not None:
            self.read(recorder)

    def follow(self, changes: list[ev.Change]) -> None:
        """Watch for what the agent writes to the first text that a fault has changed."""
        for change in changes:
            if change.shape not in ("sqlite", "opaque"):
                stored = StoredBytes(change.path, change.where, change.before, change.after)
                self._followed = stored, self._text(change.path)
                return

    def texts(self) -> dict[str, str]:
        return {name: self._text(name) for name, is_text in self._known.items() if is_text}

    def follow_full_disk(self, before: dict[str, str], recorder: Recorder) -> None:
        """Record and watch the first file that a full disk left with half a record, or unreadable."""
        for name, text in self.texts().items():
            old = before.get(name, "")
            is_torn = old.endswith("\n") and text.startswith(old) and not text.endswith("\n")
            if is_torn or (text != old and TextFile(files.as_bytes(text)).shape is None):
                self._followed = StoredBytes(name, "its end", printable(old[-_END:]), printable(text[-_END:])), text
                recorder.add(ev.StoreChanged, stored=self._followed[0])
                return

    def _text(self, name: str) -> str:
        return TextFile(files.read(self.root / name)).text


def _with_later(stored: StoredBytes, left: str, text: str) -> StoredBytes:
    has_grown = text.startswith(left)
    start = printable(left if has_grown else text).rfind(stored.after) if stored.after or has_grown else -1
    return replace(stored, later=printable(text[max(start, 0) :][:STRETCH]), rewritten=start < 0)
