"""Carries out the steps of one scenario. It judges nothing: it leaves a history."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from acp_recovery import stores as store
from acp_recovery.agents.controller import Launch, Stage
from acp_recovery.agents.sessions import Sessions
from acp_recovery.agents.turns import SECOND_TRY, Turns
from acp_recovery.history import events as ev
from acp_recovery.history.change import Change
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.script import Script
from acp_recovery.scenario import steps
from acp_recovery.scenario.markers import Label


@dataclass
class Progress:
    """All that a scenario carries from step to step while no agent runs, beside the sandbox and the events."""

    turns: list[steps.Turn] = field(default_factory=list)
    session_ids: dict[str, str] = field(default_factory=dict)
    used_sessions: set[str] = field(default_factory=set)
    growth: store.Growth = field(default_factory=store.Growth)


class Runner:
    def __init__(self, launch: Launch, model_port: int, progress: Progress, events: Sequence[ev.Event]) -> None:
        target = launch.target
        self.progress = progress
        self.recorder = Recorder(target.timeout, events)
        route = ToolRoute(model_port, target.profile.tool, launch.variables)
        self.script = Script(self.recorder, route, main_has_tools=launch.facts.offers_tools)
        self.stage = Stage(launch, self.recorder, self.script)
        uses_mcp = target.profile.tool is None and target.model == "scripted"
        cwd = str(launch.sandbox.cwd)
        self._sessions = Sessions(self.stage, self.recorder, self.script, cwd, model_port if uses_mcp else None)
        self._sessions.ids, self._sessions.used = progress.session_ids, progress.used_sessions
        self._turns = Turns(launch, self.stage, self._sessions, self.recorder, self.script)
        self._target, self._root = target, launch.sandbox.root

    async def perform(self, actions: Sequence[steps.Action], *, watch_growth: bool) -> None:
        if any(isinstance(action, steps.Upgrade) for action in actions):
            self.stage.command = self._target.previous
        for action in actions:
            await self._perform(action, watch_growth)

    async def wipe_store(self) -> None:
        """Remove what looks like the store. If the conversation comes back all the same, it was not."""
        await self.stage.kill()
        found = [file for file in store.survey(self._root) if file.shape is not None]
        store.remove(self._root, found)
        changes = [
            Change(str(file.path.relative_to(self._root)), file.shape, "all", "removed", sorted(file.labels), "", "")
            for file in found
            if file.shape is not None
        ]
        self.recorder.add(ev.Fault, kind="wipe", changes=changes)

    async def _perform(self, action: steps.Action, watch_growth: bool) -> None:
        match action:
            case steps.Turn():
                for time in range(action.repeat):
                    self.progress.turns.append(action)
                    await self._turns.play(action, len(self.progress.turns), brief=0 < time < action.repeat - 1)
                    if watch_growth:
                        self.progress.growth.look(self._root)
            case steps.Stop():
                await self.stage.strike(action.by)
            case steps.Recover():
                await self._sessions.recover(action)
            case steps.Open():
                await self._sessions.attach(action.session)
            case steps.LoadUnknown():
                await self._sessions.load_unknown()
            case steps.Configure():
                await self._sessions.configure(action.session)
            case steps.Compact():
                await self._turns.compact(action.session)
            case steps.Retry():
                await self._turns.retry()
            case steps.Upgrade():
                await self.stage.strike("close")
                self.stage.command = self._target.command
            case _:
                await self.stage.strike("kill")
                self._damage_store(action)

    def _damage_store(self, fault: steps.StoreFault) -> None:
        try:
            match fault:
                case steps.Damage():
                    targets = self._aim(fault)
                    partner = targets[0]._replace(kind="result" if fault.of == "call" else "call")
                    changes = store.damage(self._root, fault.kind, targets, apart_from=partner if fault.alone else None)
                case steps.Tear():
                    changes = store.tear(self._root, self.progress.growth, fault.kind)
                case steps.Cut():
                    changes = store.cut(self._root, self.progress.growth, fault.keep, fault.inside)
                    # What is left may hold no finished turn, and then a miss is no reason to stop.
                    self.progress.used_sessions.clear()
        except store.NotApplicable as reason:
            raise Abandon(f"This store cannot suffer the fault: {reason}.", "skipped") from None
        if not changes:
            raise Abandon(f"{ev.DID_NOT_LAND}: no record in the store holds the message that it aims at.")
        self.recorder.add(ev.Fault, kind=str(fault.__struct_config__.tag), changes=changes)

    def _aim(self, fault: steps.Damage) -> list[Label]:
        answered = [event for event in self.recorder.events if isinstance(event, ev.ModelAnswered)]
        if fault.of == "every-message":
            prompts = [Label("user", event.turn) for event in self.recorder.events if isinstance(event, ev.TurnBegan)]
            return prompts + [Label("answer", event.turn, event.reply) for event in answered]
        tried_again = any(event.turn == fault.turn + SECOND_TRY for event in answered)
        number = fault.turn + SECOND_TRY * tried_again
        labels = {
            "prompt": Label("user", number),
            "remark": Label("answer", number),
            "call": Label("call", number),
            "result": Label("result", number),
            "answer": Label("answer", number, len(self.progress.turns[fault.turn - 1].tools)),
        }
        return [labels[fault.of]]
