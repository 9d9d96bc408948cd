"""Sorts the files of a store into a session's transcript and its metadata, by the messages that they hold."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import ALL_TURNS, among
from acp_recovery.stores import files, find_stores
from acp_recovery.stores.sqlite import is_database
from acp_recovery.stores.store import Store
from acp_recovery.stores.text_file import TextFile
from acp_recovery.stores.written import Written

_SETTINGS_SUFFIXES = (".toml", ".yaml", ".yml", ".ini", ".xml")
_PROGRAM_SUFFIXES = (".log", ".md", ".py", ".js", ".mjs", ".sh", ".sample")
# Up to this size a file of any other kind counts, such as one that holds an id or a path.
_SMALL_BYTES = 1024
_ID_END = 8


@dataclass(frozen=True)
class Roles:
    """The files of one session. `sessions` has the id of the session of each turn.

    Files that hold nothing of these `turns` are other scenarios'.
    """

    root: Path
    session: str
    sessions: Mapping[int, str]
    written: Written
    turns: range = ALL_TURNS

    @cached_property
    def _stores(self) -> dict[str, Store]:
        own = (store for store in find_stores(self.root) if among(store.labels, self.turns) or not store.labels)
        return {str(store.path.relative_to(self.root)): store for store in own}

    @cached_property
    def _messages(self) -> dict[str, set[Label]]:
        return {name: {each for each in store.labels if each.kind != "aside"} for name, store in self._stores.items()}

    @cached_property
    def _conversations(self) -> set[str]:
        """The files that hold replies of several turns of a session. An index holds prompts, or the latest reply."""

        def most_turns(labels: set[Label]) -> int:
            turns = {label.turn for label in labels if label.kind != "user"}
            return max(Counter(map(self.sessions.get, turns)).values(), default=0)

        return {name for name, labels in self._messages.items() if most_turns(labels) > 1}

    @cached_property
    def _has_files_for_turns(self) -> bool:
        """Whether turns bring new files with messages. Then even a new file with none may be part of a message."""
        return any(self._made_in_later_turn(name) for name in self._messages.keys() - self._conversations)

    def _made_in_later_turn(self, name: str) -> bool:
        made = next(iter(self.written.turns.get(name, ())), 0)
        return any(turn < made and session == self.sessions.get(made) for turn, session in self.sessions.items())

    def transcript(self) -> list[Store]:
        """The files that hold this session's conversation, or a turn of it, and nothing of another session."""
        return [
            self._stores[name]
            for name, labels in self._messages.items()
            if {self.sessions.get(label.turn) for label in labels} == {self.session}
            and (name in self._conversations or (self._has_files_for_turns and not self._is_rewritten(name)))
        ]

    def metadata(self, spared: Collection[str]) -> Iterator[tuple[str, set[Label]]]:
        """Each other file that this session's turns wrote, with the messages that may go with it."""
        elsewhere = {label for name in self._conversations for label in self._messages[name]}
        for name, turns in sorted(self.written.turns.items()):
            if name in spared or name in self._conversations or not (self._is_ours(name) and self._is_state(name)):
                continue
            if not self._has_files_for_turns:
                yield name, self._messages.get(name, set()) - elsewhere
            elif self._is_rewritten(name):
                yield name, set()
            elif not (self._made_in_later_turn(name) or self._messages.get(name)):
                yield name, {label for labels in self._messages.values() for label in labels if label.turn in turns}

    def _is_rewritten(self, name: str) -> bool:
        """Whether many turns wrote it. One that two wrote may be a message that was finished late."""
        return len(self.written.turns.get(name, ())) > 2

    def _is_ours(self, name: str) -> bool:
        others = set(self.sessions.values()) - {self.session}
        names_other = any(other[-_ID_END:] in name for other in others if len(other) >= _ID_END)
        return not names_other and self.session in map(self.sessions.get, self.written.turns[name])

    def _is_state(self, name: str) -> bool:
        path = self.root / name
        if not files.may_touch(self.root, path) or path.suffix in _PROGRAM_SUFFIXES:
            return False
        if is_database(path) or path.suffix in _SETTINGS_SUFFIXES:
            return True
        content = files.read(path)
        return 0 < len(content) <= _SMALL_BYTES or TextFile(content).shape is not None
