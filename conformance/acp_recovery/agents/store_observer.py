"""Records what is in the store between the agent's processes, so that a finding can say how a message was lost."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder
from acp_recovery.history.stored import StoredBytes
from acp_recovery.scenario.steps import ALL_TURNS
from acp_recovery.stores import files
from acp_recovery.stores.inspection import inspect_store
from acp_recovery.stores.records import STRETCH, CannotInject, printable
from acp_recovery.stores.text_file import TextFile

# How much of the end of a file is shown after a full disk.
_END = 48


@dataclass(frozen=True)
class _Followed:
    """The stretch that the last fault changed, and the text that it `left` in that file."""

    stored: StoredBytes
    left: str
    at_end: bool

    def with_later(self, text: str) -> StoredBytes:
        after, text, left = self.stored.after, printable(text), printable(self.left)
        if not self.at_end and (after in text if after else left and text.startswith(left)):
            return replace(self.stored, later=after)
        # The texts of a conversation repeat, so only all that is ahead of the stretch shows that it is the same place.
        start = left.rfind(after)
        is_same_place = start >= 0 and bool(left) and text.startswith(left[:start] or left)
        return replace(self.stored, later=text[start * is_same_place :][:STRETCH], rewritten=not is_same_place)


@dataclass
class StoreObserver:
    """The store of one scenario. A copy serves for a restored copy of the sandbox. Other `turns` are left out."""

    root: Path
    turns: range = ALL_TURNS
    _known: dict[str, bool] = field(default_factory=dict)  # each file of the store, and whether it is text
    _followed: _Followed | None = None

    def read(self, recorder: Recorder) -> None:
        # No verdict may depend on this.
        with suppress(CannotInject, OSError):
            found = inspect_store(self.root, [name for name, is_text in self._known.items() if is_text], self.turns)
            self._known |= {file.path: file.shape != "sqlite" for file in found}
            recorder.add(ev.StoreRead, files=found)
        if (followed := self._followed) and (text := self._text(followed.stored.path)) != followed.left:
            recorder.add(ev.StoreChanged, stored=followed.with_later(text))
            self._followed = None

    def read_last(self, recorder: Recorder) -> None:
        """Read it at the end of a scenario too, if the agent may have written on what a fault left."""
        if self._followed is not None:
            self.read(recorder)

    def follow(self, changes: list[ev.Change], *, at_end: bool) -> None:
        """Watch for what the agent writes to the first text that a fault has changed, maybe `at_end` of its file."""
        for change in changes:
            if change.shape not in ("sqlite", "opaque"):
                stored = StoredBytes(change.path, change.where, change.before, change.after)
                self._followed = _Followed(stored, self._text(change.path), at_end)
                return

    def texts(self) -> dict[str, str]:
        return {name: self._text(name) for name, is_text in self._known.items() if is_text}

    def follow_full_disk(self, before: dict[str, str], recorder: Recorder) -> None:
        """Record and watch the first file that a full disk left with half a record, or unreadable."""
        for name, text in self.texts().items():
            old = before.get(name, "")
            is_torn = old.endswith("\n") and text.startswith(old) and not text.endswith("\n")
            if is_torn or (text != old and TextFile(files.as_bytes(text)).shape is None):
                stored = StoredBytes(name, "its end", printable(old[-_END:]), printable(text[-_END:]))
                self._followed = _Followed(stored, text, at_end=True)
                recorder.add(ev.StoreChanged, stored=stored)
                return

    def _text(self, name: str) -> str:
        return TextFile(files.read(self.root / name)).text
