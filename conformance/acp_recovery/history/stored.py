"""What the suite saw in an agent's store. It explains findings, and decides none."""

from typing import Literal

from msgspec import Struct

from acp_recovery.scenario.markers import Label

Shape = Literal["json-lines", "json-document", "file-per-record", "sqlite", "text", "opaque"]


class BadLine(Struct, frozen=True, omit_defaults=True):
    """A line that is not JSON, with `ahead` of its file's messages before it.

    If a whole record follows a torn one in it, `joint` is the text where they meet, and `glued` that record's messages.
    """

    number: int
    ahead: int
    joint: str = ""
    glued: list[Label] = []


class BrokenLink(Struct, frozen=True):
    """A line that names a parent record which the file lacks, with `ahead` of its file's messages before it."""

    number: int
    ahead: int


class StoredFile(Struct, frozen=True, omit_defaults=True):
    """A file of the store, and the messages that its readable records hold whole, in order.

    Each record may name its parent under `parent_key`. A file that is `compressed` may hold more, unless it `is_read`
    to its end.
    """

    path: str  # from the root of the sandbox
    shape: Shape
    messages: list[Label] = []
    bad_lines: list[BadLine] = []
    parent_key: str = ""
    broken_links: list[BrokenLink] = []
    compressed: bool = False
    is_read: bool = True


class StoredBytes(Struct, frozen=True, omit_defaults=True):
    """One stretch of a file: `before` a fault, `after` it, and `later`, once the agent had written to the file again.

    If the stretch is gone by then, the file was `rewritten`, and `later` is how it starts.
    """

    path: str
    where: str
    before: str
    after: str
    later: str | None = None
    rewritten: bool = False
