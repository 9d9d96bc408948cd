"""A session that is open for one client. The transcript is its only memory: even the context is read from there."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Protocol

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Json, RpcError
from acp_recovery.protocol.publishing import Updates
from acp_recovery.reference.agent.builtin import BUILT_IN
from acp_recovery.reference.agent.context_reader import ContextReader
from acp_recovery.reference.agent.images import without_refused
from acp_recovery.reference.agent.mcp import Toolbox
from acp_recovery.reference.agent.model import Model
from acp_recovery.reference.agent.params import Place
from acp_recovery.reference.agent.settings import Settings
from acp_recovery.reference.agent.transcript import Transcript
from acp_recovery.reference.agent.turn import Turn
from acp_recovery.reference.recovery import Entry, Event, Replay, ToolCall, render, walk
from acp_recovery.reference.recovery.entries import NOTE


class Client(Protocol):
    """What a session needs of its connection."""

    updates: Updates

    async def publish(self, session_id: str, updates: Iterable[Json]) -> None: ...

    async def permits(self, session_id: str, call: ToolCall) -> bool: ...


class Session:
    model_class: type[Model] = Model
    replay_class: type[Replay] = Replay
    toolbox_class: type[Toolbox] = Toolbox
    turn_class: type[Turn] = Turn

    def __init__(self, session_id: str, transcript: Transcript, place: Place, client: Client) -> None:
        self.id, self.transcript, self.cwd, self.client = session_id, transcript, place.cwd, client
        self.model = self.model_class()
        self.toolbox = self.toolbox_class(place.mcp_servers, place.cwd, BUILT_IN)
        self.settings = Settings(self.stored_settings())
        self.turn: Turn | None = None
        self.replaying: Replay | None = None
        self.closed = False
        self._context_reader = ContextReader()

    def stored_settings(self) -> Json:
        return {name: value for note in self.transcript.find("settings") for name, value in note["settings"].items()}

    def stored_keys(self) -> dict[str, str]:
        """The message that each idempotency key inserted."""
        return {record["idempotencyKey"]: record["id"] for record in self.transcript.find("idempotencyKey")}

    def stored_plans(self) -> list[list[Json]]:
        return [note["plan"] for note in self.transcript.find("plan")]

    def stored_refused_images(self) -> set[str]:
        return {digest for note in self.transcript.find("refusedImages") for digest in note["refusedImages"]}

    @cached_property
    def keys(self) -> dict[str, str]:
        return self.stored_keys()

    @cached_property
    def refused_images(self) -> set[str]:
        return self.stored_refused_images()

    def history(self, replay: Replay) -> Iterator[list[Event]]:
        """The events that the client is shown."""
        return walk(self.transcript, replay)

    def context(self) -> list[Entry]:
        """The entries that the model is sent."""
        context = self._context_reader.read(self.transcript)
        return [without_refused(entry, self.refused_images) if entry.images else entry for entry in context]

    async def replay(self) -> None:
        self.replaying = self.replay_class()
        try:
            for events in self.history(self.replaying):
                await self.show(events)
                await asyncio.sleep(0)  # A fast reader never makes us wait, and other requests need their turn.
            if not self.closed:
                await self.publish(self.latest_plan())
        finally:
            self.replaying = None

    def latest_plan(self) -> list[Json]:
        """The update that shows it, if there is one."""
        return [self.client.updates.plan(items) for items in self.stored_plans()[-1:]]

    async def show(self, events: Iterable[Event]) -> None:
        version = self.client.updates.version
        await self.publish(update for event in events for update in render(event, version))

    async def publish(self, updates: Iterable[Json]) -> None:
        await self.client.publish(self.id, updates)

    async def begin_turn(self, prompt: Entry, key: str | None = None) -> Turn:
        """Store the prompt and start work on it."""
        if self.turn and (self.turn.work.done() or self.turn.work.cancelling()):
            await self.settled()
        if self.closed or self.replaying or (self.turn and not self.turn.outcome.done()):
            raise RpcError(INVALID_REQUEST, "The session is busy. Wait for its turn or its load to end.")
        # With the folder, so that a session that loses its header can still be listed.
        self.store(prompt.to_json() | {"cwd": self.cwd} | ({"idempotencyKey": key} if key else {}))
        if key:
            self.keys[key] = prompt.id
        self.turn = self.turn_class(self, prompt)
        return self.turn

    def choose(self, name: str, value: str) -> None:
        settings = self.settings.changed(name, value)
        self.store({"role": NOTE, "settings": settings.values})
        self.settings = settings

    async def set_plan(self, items: list[Json]) -> None:
        self.store({"role": NOTE, "plan": items})
        await self.publish([self.client.updates.plan(items)])

    def refuse_images(self, digests: list[str]) -> None:
        self.store({"role": NOTE, "refusedImages": digests})
        self.refused_images.update(digests)

    def record(self, *entries: Entry) -> None:
        self.store(*(entry.to_json() for entry in entries))

    def mark_turn_end(self) -> None:
        """Store a note, so that the loss of the last answer shows."""
        self.store({"role": NOTE, "turnEnded": True})

    def store(self, *items: Json) -> None:
        try:
            self.transcript.append(*items)
        except OSError as error:
            raise RpcError(INTERNAL_ERROR, f"The session could not be saved: {error}") from None

    def cancel(self) -> None:
        if self.turn and not self.turn.work.cancelling():
            self.turn.work.cancel()

    async def settled(self) -> None:
        """Wait until the client has been told how the last turn ended."""
        if self.turn:
            await asyncio.wait([self.turn.outcome])

    async def close(self) -> None:
        """End the work and let go of the transcript. This never waits for the client."""
        self.closed = True
        if self.replaying:
            self.replaying.stop()
        self.cancel()
        if self.turn:
            await asyncio.wait([self.turn.work])
        self.transcript.close()
        await self.toolbox.close()
