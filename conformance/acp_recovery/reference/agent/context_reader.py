"""Reads the model's context from a transcript. Each record is read once, however many requests hold it."""

from contextlib import suppress

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from acp_recovery.reference.agent.transcript import Bookmark, Transcript
from acp_recovery.reference.recovery import Chunk, Entry, Page, Reason, Replay, Source, ToolCall, walk
from acp_recovery.reference.recovery.context import ContextBuilder
from acp_recovery.reference.recovery.entries import NOTE


class ContextReader:
    """Goes on from the last record that it read. If that is no longer in its place, it starts again."""

    def __init__(self) -> None:
        self._builder = ContextBuilder()
        self._open_calls: dict[str, ToolCall] = {}
        self._bookmark: Bookmark | None = None

    def read(self, transcript: Transcript) -> list[Entry]:
        source: Source | None = self._rest_of(transcript)
        if source is None:
            source, self._builder, self._open_calls = transcript, ContextBuilder(), {}
        replay = Replay()
        replay.open_calls, self._bookmark = self._open_calls, None
        self._builder.add(walk(source, replay))
        if any(loss.reason is Reason.PAGE for loss in replay.losses):
            # The newest entries, and with them the prompt, would be missing.
            raise RpcError(INTERNAL_ERROR, "The session's transcript could not be read.")
        self._bookmark = transcript.bookmark
        return self._builder.entries()

    def _rest_of(self, transcript: Transcript) -> _Rest | None:
        if self._bookmark is not None:
            with suppress(OSError):
                page = transcript.read_page(self._bookmark.cursor)
                if page.items[:1] == [self._bookmark.item]:
                    return _Rest(transcript, page)
        return None


class _Rest:
    """A transcript from one of its pages on, as a source of its own. A note stands for the first item of that page."""

    def __init__(self, transcript: Transcript, first: Page) -> None:
        self._transcript = transcript
        self._first = Page(first.start, first.end, [{"role": NOTE}, *first.items[1:]], first.next)

    def read_page(self, cursor: str | None) -> Page:
        page = self._first if cursor is None else self._transcript.read_page(cursor)
        return Page(page.start - self._first.start, page.end - self._first.start, page.items, page.next)

    def read_chunk(self, cursor: str) -> Chunk:
        return self._transcript.read_chunk(cursor)
