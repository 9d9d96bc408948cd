"""Carries out the steps of one scenario on an agent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from acp_recovery.agents.commands import Commands
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.export import ExportedStore
from acp_recovery.agents.session_methods import SessionMethods
from acp_recovery.agents.sessions import Sessions
from acp_recovery.agents.settings import change_settings
from acp_recovery.agents.sharing.stages import own_turns
from acp_recovery.agents.store_faults import inject_file_fault, inject_opaque_tear, inject_store_fault
from acp_recovery.agents.store_observer import StoreObserver
from acp_recovery.agents.turns import TurnPlayer
from acp_recovery.history.events import Fault
from acp_recovery.scenario import steps
from acp_recovery.stores.writes import Writes
from acp_recovery.stores.written import Written
from acp_recovery.subject import Job


@dataclass
class Progress:
    """All that a scenario carries from step to step while no agent runs, beside the sandbox and the events."""

    turns: list[steps.Turn] = field(default_factory=list)
    session_ids: dict[str, str] = field(default_factory=dict)
    used_sessions: set[str] = field(default_factory=set)
    writes: Writes = field(default_factory=Writes)
    written: Written | None = None
    observer: StoreObserver | None = None


class Runner:
    def __init__(
        self, controller: AgentController, progress: Progress, job: Job[steps.Scenario], store: ExportedStore | None
    ) -> None:
        self._controller, self._progress, self._job, self._store = controller, progress, job, store
        self._sessions = Sessions(controller, progress.session_ids, progress.used_sessions)
        self._turns = TurnPlayer(controller, self._sessions, job)
        self._commands, self._methods = Commands(controller, self._sessions), SessionMethods(controller, self._sessions)
        self._target, self._root = controller.launch.target, controller.launch.sandbox.root
        is_judged = not (job.preflight or job.control or job.previous_only)
        if progress.observer is None and is_judged and not self._target.url:
            progress.observer = StoreObserver(self._root, own_turns(job))
        self._observer = progress.observer

    async def perform(self, actions: Sequence[steps.Action], *, watch_writes: bool) -> None:
        if any(isinstance(action, steps.Upgrade) for action in actions):
            self._controller.command = self._target.previous
        observer, recorder = self._observer, self._controller.recorder
        try:
            for action in actions:
                await self._perform(action, watch_writes)
                # While no agent runs, the time that this takes can decide no race.
                if observer is not None and not self._controller.instances:
                    observer.read(recorder)
        finally:
            if observer is not None and self._controller.instances:
                observer.read_last(recorder)

    async def _perform(self, action: steps.Action, watch_writes: bool) -> None:
        progress = self._progress
        match action:
            case steps.Turn():
                for time in range(action.repeat):
                    number = self._job.header.first_turn + len(progress.turns)
                    progress.turns.append(action)
                    if progress.written is not None:
                        await self._controller.connection()  # What the agent writes as it starts is not the turn's.
                        progress.written.begin_turn(self._root, number)
                    with self._observing_full_disk(action):
                        await self._turns.play(action, number, brief=0 < time < action.repeat - 1)
                    self._commands.check_cleared(action.session)
                    if watch_writes:
                        self._look_at_writes()
            case steps.Stop():
                await self._controller.inject(action.by)
            case steps.Recover():
                await self._sessions.recover(action)
            case steps.Open():
                await self._sessions.attach(action.session)
            case steps.LoadUnknown():
                await self._sessions.load_unknown()
            case steps.Configure():
                await change_settings(*await self._sessions.attach(action.session), self._controller.requests)
            case steps.Compact():
                await self._commands.compact(action.session)
            case steps.Clear():
                await self._commands.clear(action.session)
            case steps.ListSessions() | steps.Close() | steps.Delete() | steps.Fork():
                await self._methods.perform(action)
            case steps.Retry():
                await self._turns.retry()
            case steps.Upgrade():
                await self._controller.inject("close")
                self._controller.command = self._target.previous if self._job.previous_only else self._target.command
            case _:
                await self._damage_store(action, watch_writes)

    @contextmanager
    def _observing_full_disk(self, turn: steps.Turn) -> Iterator[None]:
        observer, recorder = self._observer, self._controller.recorder
        if observer is None or not turn.disk_full:
            yield
            return
        observer.read(recorder)
        before = observer.texts()
        yield
        observer.follow_full_disk(before, recorder)

    @property
    def _opaque_files(self) -> Written | None:
        return self._progress.written if self._controller.launch.facts.opaque_store else None

    def _look_at_writes(self) -> None:
        if (written := self._opaque_files) is not None:
            written.look(self._root)
        self._progress.writes.look(self._root, written.turns if written else ())

    async def _damage_store(self, fault: steps.StoreFault, watch_writes: bool) -> None:
        progress, recorder = self._progress, self._controller.recorder
        await self._controller.inject("kill")
        if watch_writes:
            self._look_at_writes()
        first = len(recorder.events)
        if isinstance(fault, steps.Tear) and (written := self._opaque_files) is not None:
            inject_opaque_tear(fault, written, progress.writes, self._controller)
        elif not isinstance(fault, steps.DamageFiles):
            turns = dict(enumerate(progress.turns, self._job.header.first_turn))
            await inject_store_fault(fault, turns, progress.writes, self._controller, self._store)
        elif progress.written is not None and (session := progress.session_ids.get(fault.session)):
            await inject_file_fault(fault, session, progress.written, self._job, self._controller, self._store)
        faults = [event for event in recorder.events[first:] if isinstance(event, Fault)]
        # An import may have written any file.
        for name in progress.writes.ways if self._store else ():
            progress.writes.forget_content(name)
        changes = [change for each in faults for change in each.changes]
        for change in changes:
            progress.writes.forget_content(change.path)
        if self._observer is not None and self._store is None:
            self._observer.follow(changes, at_end=isinstance(fault, steps.Tear | steps.Cut))
        if isinstance(fault, steps.Cut | steps.DamageFiles):
            # The rules judge a session that does not come back, and the others still have to be tried.
            progress.used_sessions.clear()
