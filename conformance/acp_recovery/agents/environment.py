"""What surrounds the agent in one worker: the scripted model, the sandbox, and the conversations saved from it."""

import json
from collections.abc import Sequence
from functools import partial

from acp_recovery.agents.applicability import check_tool_ran, obstacle
from acp_recovery.agents.checkpoints import Checkpoints, can_be_copied, opening
from acp_recovery.agents.controller import AgentController, Launch
from acp_recovery.agents.export import ExportedStore
from acp_recovery.agents.export_proof import StoreProof
from acp_recovery.agents.kept.keeper import Keeper
from acp_recovery.agents.rollback import roll_back
from acp_recovery.agents.runner import Progress, Runner
from acp_recovery.agents.services import Services
from acp_recovery.agents.sessions import mcp_server
from acp_recovery.agents.sharing.runner import GroupRunner
from acp_recovery.agents.store_faults import wipe_stores
from acp_recovery.config.target import Target
from acp_recovery.config.variables import fill
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.disk import DiskWatch
from acp_recovery.isolation.launcher import Start, Watch
from acp_recovery.isolation.sandbox import Sandbox, model_variables
from acp_recovery.model.server import ModelServer
from acp_recovery.scenario import steps
from acp_recovery.scenario.servers import CONFIGURED
from acp_recovery.stores.written import Written
from acp_recovery.subject import Attempt, Environment, Played

# A control goes on for this long, to show what a window drops once the notes of a recovery have taken their room.
_LATER_TURNS = 4
# A history holds a text as it was shown live, and again for each replay.
_COPIES_OF_TEXT = 3
# A larger conversation would be refused for its size alone, so the model then takes requests of any size.
_PROVIDERS_TAKE_BYTES = 24 * 1024 * 1024


class AgentEnvironment(Environment[steps.Scenario]):
    def __init__(self, target: Target, context: WorkerContext) -> None:
        self._model = ModelServer()
        self._target, self._sandbox, self._cache = target, context.sandbox, context.shared / "cache"
        self._launcher, self._scratch = context.launcher, context.scratch
        self._checkpoints = Checkpoints(context.sandbox, context.scratch)
        self._machine = partial(context.machine_lock, exclusive=False)
        self._helpers = context.scratch / "helpers"
        self._helpers.mkdir()
        self._services = Services(target, context, self._helpers)

    async def perform(self, attempt: Attempt[steps.Scenario]) -> None:
        attempt.cleanup.push_async_callback(self._services.stop, attempt.recorder)
        try:
            await self._perform(attempt)
        except Abandon:
            await self._services.check(attempt.recorder)
            raise
        await self._services.check(attempt.recorder)

    async def perform_together(self, attempts: Sequence[Attempt[steps.Scenario]]) -> Sequence[Played | None]:
        model, first = self._model, attempts[0]
        if not model.port:
            await model.start()
        launch = self._launch(first.job.header.facts, "nothing")
        self._sandbox.reset(fill(self._target.profile.files, launch.variables))
        disk = DiskWatch(
            self._sandbox.root, self._cache, text_bytes=sum(each.job.scenario.text_size for each in attempts)
        )
        for attempt in attempts:
            attempt.recorder.watch = disk
        runner = GroupRunner(attempts, launch, self._machine)
        model.responder, model.crashes, model.any_size = runner.router, first.recorder.crashes, False
        first.cleanup.callback(setattr, model, "responder", None)
        return await runner.run()

    async def _perform(self, attempt: Attempt[steps.Scenario]) -> None:
        job, recorder, model = attempt.job, attempt.recorder, self._model
        if blocked := obstacle(job.scenario, self._target, job.header.facts, fills_disk=self._sandbox.disk is not None):
            raise blocked
        # The model stays up, since saved conversations hold its URL. Workers take turns on a profile's fixed one.
        if (fixed := self._target.profile.model_port) or not model.port:
            await model.start(fixed or 0)
        if fixed:
            attempt.cleanup.push_async_callback(model.close)
        actions = job.scenario.actions()
        launch = self._launch(job.header.facts, _watch_for(actions))
        watch_writes = any(isinstance(action, steps.Tear | steps.Cut) for action in actions)
        opaque = job.header.facts.opaque_store
        notes_files = any(isinstance(action, steps.DamageFiles) for action in actions)
        notes_files |= opaque and (watch_writes or job.preflight)
        shares = job.header.facts.store_in_sandbox and can_be_copied(self._target) and not attempt.fresh
        split = opening(actions) if shares else 0
        key = (tuple(actions[:split]), watch_writes, notes_files)
        restored = self._checkpoints.restore(key, recorder)
        if restored is None:
            self._sandbox.reset(fill(self._target.profile.files, launch.variables))
        progress = restored or Progress(written=Written() if notes_files else None)
        controller = AgentController(launch, recorder)
        controller.script.notes_tools = job.preflight
        store = ExportedStore(launch, recorder, self._helpers) if self._target.store else None
        runner = Runner(controller, progress, job, store)
        text_bytes = sum(turn.largest * turn.repeat for turn in actions if isinstance(turn, steps.Turn))
        disks = [DiskWatch(self._sandbox.root, self._cache, text_bytes=text_bytes)]
        if self._target.services or store:
            disks.append(DiskWatch(self._helpers, *self._services.folders, text_bytes=text_bytes))
        recorder.watch = lambda: self._services.death() or next(filter(None, (disk() for disk in disks)), None)
        recorder.max_bytes += _COPIES_OF_TEXT * job.scenario.text_size
        model.any_size = job.scenario.text_size > _PROVIDERS_TAKE_BYTES
        model.responder, model.crashes = controller.script, recorder.crashes
        attempt.cleanup.callback(setattr, model, "responder", None)
        if attempt.offer_kept:
            keeper = Keeper(controller, self._cache, actions)
            controller.before_start = keeper.before_start
            attempt.cleanup.callback(keeper.after_attempt)
            attempt.offer_kept(keeper.files)
        attempt.cleanup.push_async_callback(controller.kill)

        await self._start_services(launch, recorder, preflight=job.preflight)
        if split and restored is None:
            await runner.perform(actions[:split], watch_writes=watch_writes)
            if not ev.first_timeout(recorder.events):
                self._checkpoints.save(key, progress, recorder.events)
        await runner.perform(actions[split:], watch_writes=watch_writes)
        if job.control is not None:
            sessions = dict.fromkeys(turn.session for turn in progress.turns)
            await runner.perform([steps.Turn(session=name) for name in sessions] * _LATER_TURNS, watch_writes=False)
        if job.preflight and opaque:
            await roll_back(runner, controller, progress, self._scratch / "before-rollback")
        elif job.test_store or (job.preflight and not (self._launcher.isolation.writes or self._target.url)):
            await self._test_store(runner, controller, progress, store)
        if self._target.model == "scripted" and not job.preflight:
            check_tool_ran(progress.turns, recorder)

    async def _test_store(
        self, runner: Runner, controller: AgentController, progress: Progress, store: ExportedStore | None
    ) -> None:
        recorder = controller.recorder

        async def renew() -> ExportedStore:
            await self._services.check(recorder)
            await self._services.stop(recorder)
            launch = self._launch(controller.launch.facts, "refusals")
            self._sandbox.write(fill(self._target.profile.files, launch.variables))
            await self._start_services(launch, recorder, preflight=True)
            return ExportedStore(launch, recorder, self._helpers)

        proof = StoreProof(runner, controller, progress, renew, self._scratch / "before-wipe")
        if store is not None:
            await proof.of_export(store)
            return
        if self._target.services:
            await proof.of_files()
        await controller.kill()
        wipe_stores(self._sandbox.root, recorder)
        await runner.perform([steps.Turn()], watch_writes=False)

    async def _start_services(self, launch: Launch, recorder: Recorder, *, preflight: bool) -> None:
        starter = partial(self._starter, facts=launch.facts, watch="refusals" if preflight else "nothing")
        await self._services.start(launch.variables, starter, recorder)

    def _launch(self, facts: ev.AgentFacts, watch: Watch) -> Launch:
        sandbox, target = self._sandbox, self._target
        variables = {"model_url": self._model.url, "home": str(sandbox.home), "cwd": str(sandbox.cwd)}
        server = mcp_server(self._model.port, CONFIGURED)
        variables |= {"mcp_command": server.command, "mcp_args": json.dumps(server.args)}
        variables |= self._services.new_ports()
        env = self._env(sandbox, variables, facts)
        start = self._launcher.starter(env, watch)
        return Launch(target, facts, sandbox, variables, env, start, self._model.port, self._services.sessions)

    def _starter(self, sandbox: Sandbox, variables: dict[str, str], facts: ev.AgentFacts, watch: Watch) -> Start:
        return self._launcher.starter(self._env(sandbox, variables, facts), watch)

    def _env(self, sandbox: Sandbox, variables: dict[str, str], facts: ev.AgentFacts) -> dict[str, str]:
        target = self._target
        env = sandbox.environment(target.search_path, None if target.isolate or facts.stores_in_cache else self._cache)
        if facts.compiles_python:
            env["PYTHONPYCACHEPREFIX"] = f"{env['XDG_CACHE_HOME']}/python-bytecode"
        if target.model == "scripted":
            env |= model_variables(self._model.url)
        env |= fill(target.profile.env, variables) | target.passed
        return {name: value for name, value in env.items() if value}


def _watch_for(actions: list[steps.Action]) -> Watch:
    if any(isinstance(action, steps.Turn) and action.disk_full for action in actions):
        return "disk"
    # Watching delays each write a little, which must not decide whether it comes before a kill.
    abrupt = (
        isinstance(step, steps.StoreFault) or getattr(step, "by", None) not in (None, "close") for step in actions
    )
    return "nothing" if any(abrupt) else "refusals"
