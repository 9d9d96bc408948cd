"""A durable home for the history, the session and the chosen settings of a conversation."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import asdict

from acp_recovery.reference.client.values import Debt, Message, Session

PAGE_SIZE = 500

# An answer shares the `turn` of what it answers, so it sorts ahead of the messages that queued while it was made.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS sessions (conversation TEXT PRIMARY KEY, id TEXT NOT NULL, debt TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS messages (
    position INTEGER PRIMARY KEY, conversation TEXT NOT NULL, turn INTEGER NOT NULL,
    sender TEXT NOT NULL, text TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, answers TEXT,
    UNIQUE (conversation, id)
);
CREATE INDEX IF NOT EXISTS messages_in_order ON messages (conversation, turn, position);
CREATE TABLE IF NOT EXISTS choices (
    conversation TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, UNIQUE (conversation, name)
);
"""
_APPEND = """
INSERT INTO messages (conversation, sender, text, kind, id, answers, turn)
VALUES (:conversation, :sender, :text, :kind, :id, :answers, coalesce(
    (SELECT turn FROM messages WHERE conversation = :conversation AND id = :answers),
    (SELECT max(position) + 1 FROM messages),
    1
)) ON CONFLICT (conversation, id) DO NOTHING
"""
_PAGE = """
SELECT turn, position, sender, text, kind, id, answers FROM messages
WHERE conversation = ? AND (turn, position) > (?, ?) ORDER BY turn, position LIMIT ?
"""


class SqliteStore:
    """A `History`, `SessionStore` and `ChoiceStore`. One file, private to its owner, holds many conversations."""

    def __init__(self, path: str | Path, conversation: str = "default") -> None:
        self.conversation = conversation
        if path != ":memory:":
            Path(path).touch(mode=0o600)
        self._db = sqlite3.connect(path)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self._db.close()
            raise type(error)(f"{path}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    async def load(self) -> Session | None:
        row = self._db.execute("SELECT id, debt FROM sessions WHERE conversation = ?", [self.conversation]).fetchone()
        return Session(row[0], Debt(row[1])) if row else None

    async def save(self, session: Session) -> None:
        with self._db:
            self._db.execute("REPLACE INTO sessions VALUES (?, ?, ?)", [self.conversation, session.id, session.debt])

    async def chosen(self) -> dict[str, str]:
        query = "SELECT name, value FROM choices WHERE conversation = ? ORDER BY rowid"
        return dict(self._db.execute(query, [self.conversation]))

    async def save_choice(self, name: str, value: str | None) -> None:
        with self._db:
            self._db.execute("DELETE FROM choices WHERE conversation = ? AND name = ?", [self.conversation, name])
            if value is not None:
                self._db.execute("INSERT INTO choices VALUES (?, ?, ?)", [self.conversation, name, value])

    async def append(self, *messages: Message) -> None:
        with self._db:
            self._db.executemany(_APPEND, (asdict(m) | {"conversation": self.conversation} for m in messages))

    async def pages(self) -> AsyncIterator[Sequence[Message]]:
        after = (0, 0)
        while rows := self._db.execute(_PAGE, [self.conversation, *after, PAGE_SIZE]).fetchall():
            after = rows[-1][:2]
            yield [Message(*row[2:]) for row in rows]
            await asyncio.sleep(0)  # A long history must not hold up the event loop.
