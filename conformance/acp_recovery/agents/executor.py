"""The lab's bench for agents: runs a scenario, judges it, and makes sure of what it finds before it says so."""

import traceback
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from acp_recovery.agents.applicability import NO_TOOL, obstacle
from acp_recovery.agents.checkpoints import Checkpoints, opening
from acp_recovery.agents.controller import Launch
from acp_recovery.agents.runner import Progress, Runner
from acp_recovery.config.masking import masked
from acp_recovery.config.profile import fill
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import Story
from acp_recovery.history.expected import markers_in
from acp_recovery.history.file import dump_history
from acp_recovery.history.recorder import Abandon
from acp_recovery.isolation.disk import DiskWatch
from acp_recovery.isolation.sandbox import model_variables
from acp_recovery.model.server import ModelServer
from acp_recovery.rules.judge import judge
from acp_recovery.run.hangs import Hangs
from acp_recovery.run.worker import Outcome
from acp_recovery.run.worker_main import Bench, Room, serve
from acp_recovery.scenario import steps
from acp_recovery.subject import SUITE_FAILED, Job

# What these find may also happen with no fault, and then it is not the recovery's doing.
_NEED_A_CONTROL = {"session-continues", "context-whole", "context-paired", "context-accepted", "sessions-apart"}


class AgentBench:
    def __init__(self, room: Room, target: Target, model: ModelServer) -> None:
        self._room, self._target, self._model = room, target, model
        self._checkpoints = Checkpoints(room.sandbox, room.scratch)
        self._controls: dict[steps.Scenario, list[ev.Control]] = {}
        self._hangs = Hangs(room.shared)
        self._starts = 0

    async def examine(self, encoded_job: bytes) -> Outcome:
        job = msgspec.msgpack.decode(encoded_job, type=Job)
        self._starts = 0
        history = await self._history_of(job, alone=False)
        if not job.first_contact and any(isinstance(event, ev.TimedOut) for event in history.events):
            # A busy machine is not the agent's fault.
            history = await self._history_of(job, alone=True)
        result = judge(history)
        if not job.first_contact and _NEED_A_CONTROL & {finding.rule for finding in result.findings}:
            history.events.extend(replace(control, t=result.seconds) for control in await self._control(job))
            result = judge(history)
        if result.status != "passed" and not (job.first_contact or self._target.isolate):
            self._hangs.note(history)
        secrets = self._target.secrets
        result = replace(result, agent_starts=self._starts)
        return Outcome(masked(result, secrets), dump_history(masked(history, secrets)))

    async def _history_of(self, job: Job, *, alone: bool) -> ev.History:
        facts = job.header.facts
        if blocked := obstacle(job.scenario, self._target, facts, own_disk=self._room.sandbox.has_own_disk):
            return ev.History(job.header, [blocked])
        port = self._target.profile.model_port
        async with self._room.company(alone=alone or bool(port)), AsyncExitStack() as serving:
            if port:
                # Only one lab at a time can listen on it.
                await self._model.start(port)
                serving.push_async_callback(self._model.close)
            events = await self._run(job, share=facts.store_in_sandbox and not (self._target.isolate or alone))
        self._starts += sum(isinstance(event, ev.Started) and not event.restored for event in events)
        return ev.History(job.header, events)

    async def _run(self, job: Job, *, share: bool) -> list[ev.Event]:
        actions = job.scenario.actions()
        watch_growth = any(isinstance(action, steps.Tear | steps.Cut) for action in actions)
        split = opening(actions) if share and not job.first_contact else 0
        key = (tuple(actions[:split]), watch_growth)
        launch = self._launch(job)
        restored = self._checkpoints.restore(key)
        if restored is None:
            launch.sandbox.reset(fill(self._target.profile.files, launch.variables))
        progress, events = restored or (Progress(), [])
        runner = Runner(launch, int(urlsplit(self._model.url).port or 0), progress, events)
        runner.recorder.hanging = self._hangs.proven(job.scenario.id)
        runner.recorder.watch = DiskWatch(launch.sandbox.root, self._room.shared / "cache")
        self._model.responder, self._model.crashes = runner.script, []
        ending = None
        try:
            if split and restored is None:
                await runner.perform(actions[:split], watch_growth=watch_growth)
                if not any(isinstance(event, ev.TimedOut) for event in runner.recorder.events):
                    self._checkpoints.save(key, progress, runner.recorder.events)
            await runner.perform(actions[split:], watch_growth=watch_growth)
            if job.then_wipe:
                await runner.wipe_store()
                await runner.perform([steps.Turn()], watch_growth=False)
            if runner.recorder.missed:
                raise Abandon(runner.recorder.missed)
            if self._target.model == "scripted" and not job.first_contact and _tool_never_ran(runner):
                raise Abandon(NO_TOOL)
        except Abandon as abandon:
            ending = ev.Abandoned(status=abandon.status, reason=abandon.reason)
        except Exception as crash:
            self._model.crashes.append(crash)
        # What is killed from here on is not the agent's doing, so the history ends first.
        events = list(runner.recorder.events)
        await runner.stage.kill()
        self._model.responder = None
        if self._model.crashes:
            trace = "".join(traceback.format_exception(self._model.crashes[0])[-4:])
            reason = f"{SUITE_FAILED}\n{trace}"
            starts: list[ev.Event] = [event for event in events if isinstance(event, ev.Started)]
            return [*starts, ev.Abandoned(status="inconclusive", reason=reason)]
        return events if ending is None else [*events, replace(ending, t=events[-1].t if events else 0.0)]

    def _launch(self, job: Job) -> Launch:
        sandbox, target = self._room.sandbox, replace(self._target, timeout=job.timeout or self._target.timeout)
        variables = {"model_url": self._model.url, "home": str(sandbox.home), "cwd": str(sandbox.cwd)}
        private_cache = target.isolate or job.header.facts.stores_in_cache
        env = sandbox.environment(target.search_path, None if private_cache else self._room.shared / "cache")
        if target.model == "scripted":
            env |= model_variables(self._model.url)
        env |= fill(target.profile.env, variables) | target.passed
        return Launch(
            target, job.header.facts, sandbox, variables, {name: value for name, value in env.items() if value}
        )

    async def _control(self, job: Job) -> list[ev.Control]:
        calm = job.scenario.without_faults()
        if calm not in self._controls or self._target.isolate:
            story = Story.of(await self._history_of(replace(job, scenario=calm), alone=False))
            # From a recovery on it is no control any more, and a turn that it never reached proves nothing either.
            unbroken = min((recovery.at for recovery in story.recoveries), default=len(story.events))
            planned = sum(action.repeat for action in calm.step if isinstance(action, steps.Turn))
            controls = {
                n: ev.Control(turn=n, answered=False, tools_ran=False, context=[]) for n in range(1, planned + 1)
            }
            for turn in (turn for turn in story.turns if turn.number and turn.at < unbroken):
                context = markers_in(turn.main_requests[0][1]) if turn.main_requests else []
                ran = any(runs[0].entered_at < turn.until for runs in story.runs.values() if runs)
                ran &= not turn.calls or any(story.runs.get(call) for call in turn.calls)
                controls[turn.number] = ev.Control(
                    turn=turn.number, answered=turn.answered, tools_ran=ran, context=context
                )
            self._controls[calm] = list(controls.values())
        return self._controls[calm]


def _tool_never_ran(runner: Runner) -> bool:
    planned = any(turn.tools and not (turn.at or turn.disk_full or turn.unloaded) for turn in runner.progress.turns)
    return planned and not any(isinstance(event, ev.ToolEntered) for event in runner.recorder.events)


async def _open(room: Room) -> Bench:
    target = msgspec.msgpack.decode(room.setup.settings, type=Target)
    model = ModelServer()
    if not target.profile.model_port:
        await model.start()
    return AgentBench(room, target, model).examine


if __name__ == "__main__":
    serve(_open)
