"""What the client works with, and the things that it needs kept."""

from collections.abc import AsyncIterator, Sequence
from enum import StrEnum
from typing import Literal, Protocol
from uuid import uuid4

from msgspec import Struct, field

Kind = Literal["text", "thought", "tool_call", "tool_result", "task"]


class Message(Struct, frozen=True):
    """One entry of a conversation. `answers` is the id of the message whose turn produced it."""

    sender: str
    text: str
    kind: Kind = "text"
    id: str = field(default_factory=lambda: uuid4().hex)
    answers: str | None = None


class Debt(StrEnum):
    """Whether a session has the conversation."""

    OWED = "owed"
    IN_DOUBT = "in_doubt"  # A seeded prompt may have left, and its turn was not seen to finish.
    PAID = "paid"


class Session(Struct, frozen=True):
    id: str
    debt: Debt = Debt.OWED


class Reply(Struct, frozen=True):
    """A finished turn. `seeded` counts the earlier messages that went with it, and `cut` those that did not fit."""

    text: str
    stop_reason: str | None
    session_id: str
    seeded: int = 0
    cut: int = 0


class History(Protocol):
    """The transcript of one conversation."""

    def pages(self) -> AsyncIterator[Sequence[Message]]:
        """Every message, oldest first. An answer follows what it answers, ahead of messages that queued meanwhile."""

    async def append(self, *messages: Message) -> None:
        """Keep these messages. One whose id is already there is left as it is."""


class SessionStore(Protocol):
    """Where one conversation's session outlives the client."""

    async def load(self) -> Session | None: ...

    async def save(self, session: Session) -> None:
        """Return only once the id and the debt are durable, together."""


class ChoiceStore(Protocol):
    """Where the settings that the user chose outlive the session and the client."""

    async def chosen(self) -> dict[str, str]:
        """The value of each setting, in the order in which they were chosen."""

    async def save_choice(self, name: str, value: str | None) -> None:
        """Keep a choice, or with None drop it."""
