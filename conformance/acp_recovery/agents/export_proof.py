"""The preflight's test of a store that a profile's service or [store] has a part in.

An import that loses something would fail a correct agent, and an export of anything but the real store would pass a
broken one. So the conversation must come back after an import as it was, and a damaged answer must not.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.export import CommandFailed, ExportedStore, NotKept
from acp_recovery.agents.export_faults import files_behind, wipe
from acp_recovery.agents.runner import Progress, Runner
from acp_recovery.agents.store_faults import wipe_stores
from acp_recovery.history import events as ev
from acp_recovery.history.expected import markers_in
from acp_recovery.history.recorder import Abandon
from acp_recovery.history.session_requests import Recovery
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import Action, Damage, Stop, Turn
from acp_recovery.stores import find_stores
from acp_recovery.stores.records import CannotInject

NOT_EXPORTED = (
    "The agent has its messages from somewhere that the suite did not damage, so the export under [store] is not the "
    "whole store. It must write every copy that the agent reads, also one in a cache."
)
ALSO_IN_SERVICE = (
    "An answer came back whole after it was damaged in the agent's files, so a service may have a copy. "
    "Add [store] to the profile, with commands that export and import it."
)
_LOST_BY_IMPORT = (
    "The session did not go on as before once the export under [store] was imported unchanged. Unless the agent fails "
    "at any second load, the two commands lose something that it needs, such as an index, a counter or the order."
)
_SHARED = (
    "The export under [store] still has the conversation in a new sandbox with new services, so scenarios would damage "
    "each other's sessions. Have the agent, or its service, keep them under ${home}."
)


@dataclass
class StoreProof:
    """`renew` gives the store with new, empty services. `copy` is a free path for a copy of the sandbox."""

    runner: Runner
    controller: AgentController
    progress: Progress
    renew: Callable[[], Awaitable[ExportedStore]]
    copy: Path

    async def of_files(self) -> None:
        """Test files beside a service. They may be the store, or the service may be what the agent reads."""
        if await self._survives_damage():
            self.controller.recorder.add(ev.ExportTested, problem=ALSO_IN_SERVICE)

    async def of_export(self, store: ExportedStore) -> None:
        """Record what the test showed, or nothing if the agent brings back no session in any case."""
        if not _remembered(self.controller.view().recoveries[0]):
            return
        recorder, sandbox = self.controller.recorder, self.controller.launch.sandbox
        await self._perform(Stop())
        # Before any export, which may leave a copy behind.
        readable = _readable_files(sandbox.root)
        transcripts = {name for name, labels in readable.items() if self._last_answer in labels}
        await self._import_unchanged(store)
        if not await self._goes_on_as_before():
            recorder.add(ev.ExportTested, problem=_LOST_BY_IMPORT)
            return
        await self._perform(Stop())
        whole = await store.read_conversation()
        try:
            sandbox.save(self.copy)
            is_part = not (self._last_answer.end in whole.markers or transcripts) or await self._survives_damage()
            await self._wipe(store)
            sandbox.restore(self.copy)
        finally:
            remove_tree(self.copy)
        await store.replace(whole, whole)
        export = ev.Export(await self._place(store, transcripts), beside_files=bool(readable), rows=store.rows)
        recorder.add(ev.ExportTested, export=export, problem=NOT_EXPORTED if is_part else "")

    @property
    def _last_answer(self) -> Label:
        return Label("answer", len(self.progress.turns))

    async def _import_unchanged(self, store: ExportedStore) -> None:
        """On the way, find out if the import takes lines that are not JSON. If not, its lines are rows."""
        whole = await store.read_conversation()
        try:
            await store.replace(whole.with_messages_cut(), whole)
        except CommandFailed, NotKept:
            store.rows = True
        await store.replace(whole, whole)

    async def _goes_on_as_before(self) -> bool:
        await self._perform(Turn())
        view = self.controller.view()
        first, later = view.recoveries[0], view.recoveries[-1]
        shown = _replayed(first)
        return (
            later is not first
            and any(turn.finished for turn in later.turns) >= any(turn.finished for turn in first.turns)
            and [label for label in _replayed(later) if label in shown] == shown
            and _remembered(later) >= _remembered(first)
        )

    async def _survives_damage(self) -> bool:
        """Whether the end of the last answer comes back after it was taken from each record that holds it."""
        answer, known = self._last_answer, len(self.controller.view().recoveries)
        for kind in ("truncated", "body-missing"):
            await self._perform(Damage(kind=kind, of="answer", turn=answer.turn), Turn())
            if self.controller.view().damage:  # Otherwise the database refused it.
                break
        return any(_places_of(answer, recovery) for recovery in self.controller.view().recoveries[known:])

    async def _wipe(self, store: ExportedStore) -> None:
        await self.controller.kill()
        dump = await store.read()
        await wipe(store, dump)
        files = dump.labels_by_file().items()
        changes = [ev.Change(f"{store.folder_name}/{n}", "json-lines", "all", "removed", of, "", "") for n, of in files]
        wipe_stores(self.controller.launch.sandbox.root, self.controller.recorder, changes)
        await self._perform(Turn())
        await self.controller.kill()

    async def _place(self, store: ExportedStore, transcripts: set[str]) -> ev.Place:
        """Where the messages are. They must go with the services, or else with the sandbox.

        The `transcripts` that the suite can read are only logs, unless the import writes them.
        """
        launch = self.controller.launch
        if launch.target.services:
            store = await self.renew()
            if not (await store.read_if_any()).markers:
                return "service"
        written = await files_behind(store, launch.sandbox.root)
        store.empty_sandbox()
        if (await store.read_if_any()).markers:
            raise Abandon(_SHARED, culprit="store")
        return "files" if written & transcripts else "opaque"

    async def _perform(self, *actions: Action) -> None:
        """A session that does not come back ends these steps, and not the test."""
        try:
            await self.runner.perform(actions, watch_writes=False)
        except Abandon as ending:
            if ending.culprit not in (None, "agent"):
                raise


def _readable_files(root: Path) -> dict[str, set[Label]]:
    """The messages in each. One that expands past the limit is left for the wipe to report."""
    with suppress(CannotInject):
        return {store.name: store.labels for store in find_stores(root)}
    return {}


def _replayed(recovery: Recovery) -> list[Label]:
    calls = [call.marked for call in recovery.shown.calls.values() if call.marked]
    return [label for label in (*recovery.shown.markers, *calls) if label.kind != "aside"]


def _remembered(recovery: Recovery) -> set[str]:
    """Where the last answer before it came back."""
    return {place for turn in recovery.earlier[-1:] for place in _places_of(Label("answer", turn.number), recovery)}


def _places_of(label: Label, recovery: Recovery) -> set[str]:
    """Where the end of this message came back: in the replay, in the model's context, both or neither."""
    seen = recovery.shown.markers.get(label)
    requests = (request for turn in recovery.turns for _, request in turn.main_requests)
    places = {"replay": seen and seen.ends, "context": any(label.end in markers_in(each) for each in requests)}
    return {place for place, came in places.items() if came}
