"""One walk through a transcript.

It always ends. An entry is published whole or not at all, and a lost one is counted once. No result is published
without its call, and every published call is closed, however the walk ends.
It holds no more than a page, an entry and the open calls.
"""

from collections.abc import Collection, Generator
from typing import Any

from msgspec.structs import replace

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.recovery.entries import NOTE, Entry, Loss, Reason, ToolCall, decide
from acp_recovery.reference.recovery.events import Abandoned, Event, Report, Running
from acp_recovery.reference.recovery.reassembly import Unrecoverable, fetch_field, read_continuations
from acp_recovery.reference.recovery.source import Page, ReadChunk, Reading, ReadPage

Steps = Generator[ReadPage | ReadChunk | list[Event], Any]

# The small fields first: they can show that the body is not needed.
_FIELDS = ("role", "toolCallId", "toolName", "isError", "parentCallId", "keeps", "toolCalls", "links", "body", "images")


class Replay:
    """One replay, to be run through `walk` or `walk_async`. `running` names the calls that the host still runs."""

    attempts = 3
    max_listed_losses = 500  # The report, too, has to fit in a line.

    def __init__(self, running: Collection[str] = ()) -> None:
        self.running = running
        self.open_calls: dict[str, ToolCall] = {}
        self.stopped = False
        self.replayed = 0
        self.lost = 0
        self.losses: list[Loss] = []
        self.images_lost = False
        self._finished = False

    def steps(self) -> Steps:
        """Yields a read, to be sent its answer or None, or a list of events to publish."""
        position, cursor = 0, None
        while not self.stopped:
            page = yield from self._read_page(cursor, position)
            if page is None:
                self.lose(Loss(position, Reason.PAGE))
                break
            yield from self._walk_page(page)
            position, cursor = page.end, page.next
            if cursor is None:
                break
        yield self.finish()

    def stop(self) -> None:
        """Read no more. The walk still closes its calls."""
        self.stopped = True

    def finish(self) -> list[Event]:
        """The closing events, once. A host that leaves the walk early, by an exception say, calls this itself."""
        if self._finished:
            return []
        self._finished = self.stopped = True
        return [*self.close_calls(), *self.report()]

    def admit(self, item: Any, position: int) -> list[Event]:
        """The events of one whole item."""
        entry = decide(item, position)
        if entry is None:
            return []
        if isinstance(entry, Loss):
            self.images_lost |= isinstance(item, dict) and bool(item.get("images"))
            self.lose(entry)
            return []
        if entry.role == "tool":
            call = self.open_calls.pop(entry.tool_call_id or "", None)
            if call is None:
                return self.orphan(entry, position)
            return [entry if entry.tool_name else replace(entry, tool_name=call.name)]
        self.replayed += entry.role != "summary"
        if not entry.tool_calls:
            return [entry]
        # Some models use an id again. The earlier call can then never be told its result.
        displaced = [Abandoned(self.open_calls[call.id]) for call in entry.tool_calls if call.id in self.open_calls]
        self.open_calls.update((call.id, call) for call in entry.tool_calls)
        return [*displaced, entry]

    def orphan(self, result: Entry, position: int) -> list[Event]:
        """A result whose call was not published, or has had its result."""
        self.lose(Loss(position, Reason.TOOL_CALL))
        return []

    def lose(self, loss: Loss) -> None:
        self.lost += 1
        if len(self.losses) < self.max_listed_losses:
            self.losses.append(loss)

    def close_calls(self) -> list[Event]:
        return [Running(call) if call.id in self.running else Abandoned(call) for call in self.open_calls.values()]

    def report(self) -> list[Event]:
        if not (self.lost or self.images_lost):
            return []
        return [Report(self.replayed, self.lost, tuple(self.losses), self.images_lost)]

    def _read_page(self, cursor: str | None, position: int) -> Reading[Page | None]:
        """The page that starts at `position`. A short one is better than none, since it leads to the next."""
        short = None
        for _ in range(self.attempts):
            page = yield ReadPage(cursor)
            if not isinstance(page, Page) or page.start != position or len(page.items) > page.end - position:
                continue
            if page.end == position and page.next is not None:
                continue
            if len(page.items) == page.end - position:
                return page
            short = page
        return short

    def _walk_page(self, page: Page) -> Steps:
        events: list[Event] = []
        for position, item in enumerate(page.items, page.start):
            if isinstance(item, dict) and "continuations" in item:
                # Publish first: what is admitted counts as shown, and large entries must not pile up.
                yield events
                events = []
                item = yield from self._reassemble(item, position)
                if self.stopped:
                    return
                if item is None:
                    continue
            events += self.admit(item, position)
        for position in range(page.start + len(page.items), page.end):
            self.lose(Loss(position, Reason.PAGE))
        yield events

    def _reassemble(self, stub: Json, position: int) -> Reading[Json | None]:
        """The whole item, or None once its loss is counted. Images alone may be missing from it."""
        item = dict(stub)
        reason, has_images = Reason.BODY, False
        try:
            continuations = read_continuations(stub)
            has_images = "images" in continuations
            for field in filter(continuations.__contains__, _FIELDS):
                if self.stopped or item.get("role") == NOTE:
                    break
                try:
                    item[field] = yield from fetch_field(continuations[field], self.attempts)
                except Unrecoverable:
                    if field != "images":
                        raise
                    self.images_lost |= not self.stopped
                if field == "toolCallId" and item.get("role") == "tool" and str(item[field]) not in self.open_calls:
                    reason = Reason.TOOL_CALL
                    raise Unrecoverable
        except Unrecoverable:
            if not self.stopped:
                self.images_lost |= has_images
                self.lose(Loss(position, reason))
            return None
        return item
