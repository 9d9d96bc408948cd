"""Carries out the scenarios of a group, stage by stage."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from acp_recovery.agents.applicability import check_tool_ran
from acp_recovery.agents.controller import Launch
from acp_recovery.agents.runner import Progress, Runner
from acp_recovery.agents.sharing.process import MemberController, NeedsOwnProcess, SharedProcess
from acp_recovery.agents.sharing.routing import Router
from acp_recovery.agents.sharing.stages import Stage, own_turns, stages_of
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Abandon
from acp_recovery.scenario import steps
from acp_recovery.scenario.markers import Label
from acp_recovery.stores.search import on_disk
from acp_recovery.stores.written import Written
from acp_recovery.subject import Attempt, GroupBroken, Played


class _Member:
    """A scenario of the group. It has `played` once it has ended, unless it has to run alone."""

    def __init__(self, attempt: Attempt[steps.Scenario], launch: Launch) -> None:
        self.job, self.recorder = attempt.job, attempt.recorder
        notes_files = any(isinstance(step, steps.DamageFiles) for step in attempt.job.scenario.step)
        self.progress = Progress(written=Written() if notes_files else None)
        self.controller = MemberController(launch, attempt.recorder)
        self.runner = Runner(self.controller, self.progress, attempt.job, None)
        self.stages = deque(stages_of(attempt.job.scenario))
        self.stops = self.writes_late = False
        self.played: Played | None = None
        self.recorder.stop_clock()

    async def perform(self, stage: Stage) -> None:
        try:
            await self.runner.perform(stage.actions, watch_writes=False)
            self.stops = stage.stops
            if stage.stops:
                self.writes_late |= not self._is_last_message_stored()
            elif not self.stages:
                self.end()
            elif self.controller.instances:
                raise NeedsOwnProcess  # Its fault did not land.
        except Abandon as abandon:
            if abandon.culprit == "agent":
                # What another scenario left may be why, and then that scenario would have met it alone.
                raise GroupBroken("the agent refused to start or to make a session") from None
            self.end(abandon)
        except NeedsOwnProcess:
            self.stages.clear()

    async def after_close(self) -> None:
        await self.controller.leave()
        if self.stops:
            self.stops = False
            await self.runner.perform([steps.Stop()], watch_writes=False)
            if not self.stages:
                self.end()

    def end(self, abandon: Abandon | None = None) -> None:
        self.stages.clear()
        with self.recorder.ending():
            if abandon is not None:
                raise abandon
            check_tool_ran(self.progress.turns, self.recorder)
        self.played = Played(list(self.recorder.events), self.writes_late)

    def _is_last_message_stored(self) -> bool:
        """Whether it is by the time that the agent would be closed, if this scenario ran alone."""
        if (turn := self.controller.script.turn) is None:
            return True
        label = turn.texts.answer if turn.answered else Label("user", turn.texts.number)
        return on_disk(self.controller.launch.sandbox.root, label)


class GroupRunner:
    """Runs each stage that needs a process of its own as soon as it is due, and then all shared ones in one process.

    `machine` is held for each stage, so that a scenario which needs the machine to itself does not wait for the group.
    """

    def __init__(
        self,
        attempts: Sequence[Attempt[steps.Scenario]],
        launch: Launch,
        machine: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        self._members = [_Member(attempt, launch) for attempt in attempts]
        self._launch, self._machine, self._timeout = launch, machine, attempts[0].job.timeout
        self.router = Router({member.controller: own_turns(member.job) for member in self._members})

    async def run(self) -> list[Played | None]:
        """Raises GroupBroken if one scenario may have disturbed another."""
        while any(member.stages for member in self._members):
            for member in self._members:
                while member.stages and not member.stages[0].is_shared:
                    try:
                        await self._perform_next(member)
                    finally:
                        await member.controller.kill()
            due = deque(member for member in self._members if member.stages)
            while due:
                await self._share(due)
        return [member.played for member in self._members]

    async def _share(self, due: deque[_Member]) -> None:
        """Serve the next stage of the members that are due from one process, for as many as it has room for."""
        process, closes = SharedProcess(self._launch, self._timeout, self.router), False
        members: list[_Member] = []
        try:
            while due and not process.is_full:
                members.append(member := due.popleft())
                member.controller.shared = process
                await self._perform_next(member)
                if process.is_broken:
                    raise GroupBroken("the agent died or flooded the connection", member.job.header.scenario)
            closes = any(member.stops for member in members)
        finally:
            await process.end(closes=closes)
            for member in members:
                await member.after_close()
        self._check_apart()

    async def _perform_next(self, member: _Member) -> None:
        self.router.current, name = member.controller, member.job.header.scenario
        async with self._machine():
            with member.recorder.running_clock():
                await member.perform(member.stages.popleft())
        for session in member.progress.session_ids.values():
            self.router.note_session(session)
        self._check_apart()
        if ev.first_timeout(member.recorder.events) and (member.controller.shared or member.stages):
            raise GroupBroken("the agent did not answer in time", name)

    def _check_apart(self) -> None:
        if self.router.is_mixed:
            raise GroupBroken("the agent mixed up sessions", is_mixed=True)
