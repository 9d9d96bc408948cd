"""Runs a job in a worker and judges it. This is the one place for retries and controls.

A scenario that times out is run again alone, so that a busy machine causes no finding. If a rule that needs a control
is broken, the conversation is run without its faults, so that the agent's ordinary habits cause none either.
"""

import traceback
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from msgspec import structs

from acp_recovery.config.masking import masked
from acp_recovery.history import events as ev
from acp_recovery.history.controls import controls_in
from acp_recovery.history.file import dump_history
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.rules.judge import ALL_RULES, judge
from acp_recovery.run.hangs import Hangs
from acp_recovery.run.worker import JobResult, suite_failure
from acp_recovery.scenario.steps import Scenario
from acp_recovery.scenario.traits import count_turns
from acp_recovery.subject import Attempt, Job, Subject


class Executor:
    def __init__(self, subject: Subject[Any], context: WorkerContext) -> None:
        self._subject, self._context, self._perform = subject, context, subject.prepare(context)
        self._controls: dict[Scenario, list[ev.Control]] = {}
        self._hangs = Hangs(context.shared)
        self._starts = 0

    async def execute(self, job: Job[Any]) -> JobResult:
        self._starts = 0
        history = await self._attempt(job)
        if not job.preflight and any(isinstance(event, ev.TimedOut) for event in history.events):
            history = await self._attempt(job, alone=True)
        result = judge(history)
        if not job.preflight and any(ALL_RULES[finding.rule].needs_control for finding in result.findings):
            history.events.extend(structs.replace(control, t=result.seconds) for control in await self._control(job))
            result = judge(history)
        if result.status != "passed" and not (job.preflight or self._subject.isolate):
            self._hangs.note(history)
        result, secrets = structs.replace(result, agent_starts=self._starts), self._subject.secrets
        return JobResult(masked(result, secrets), dump_history(masked(history, secrets)))

    async def _attempt(self, job: Job[Any], *, alone: bool = False) -> ev.History:
        async with self._context.machine_lock(exclusive=alone or self._subject.one_at_a_time):
            recorder, cleanup = Recorder(job.timeout, self._hangs.proven(job.header.scenario)), AsyncExitStack()
            try:
                await self._perform(Attempt(job, recorder, cleanup, fresh=alone or self._subject.isolate))
                if recorder.missed:
                    raise Abandon(recorder.missed)
            except Abandon as abandon:
                recorder.add(ev.Abandoned, status=abandon.status, reason=abandon.reason)
            except Exception as crash:
                recorder.crashes.append(crash)
            # What the cleanup kills is not the program's doing, so the history ends first.
            history = ev.History(job.header, list(recorder.events))
            await cleanup.aclose()
        self._starts += history.starts
        if recorder.crashes:
            return suite_failure(job, "".join(traceback.format_exception(recorder.crashes[0])[-4:]))
        return history

    async def _control(self, job: Job[Scenario]) -> list[ev.Control]:
        faultless = job.scenario.without_faults()
        if faultless not in self._controls or self._subject.isolate:
            history = await self._attempt(replace(job, scenario=faultless))
            self._controls[faultless] = controls_in(history, count_turns(faultless.actions()))
        return self._controls[faultless]
