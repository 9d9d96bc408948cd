"""Runs a job in a worker and judges it. This is the one place for retries and controls.

Each of them adds evidence to the history. A scenario that times out is run again alone, so that a busy machine fails
nobody. A breach that may be a habit is compared with the conversation without its faults, and a breach after an upgrade
with the previous release alone. A breach after damage to several files is narrowed down to one.
"""

import errno
import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from msgspec import structs

from acp_recovery.config.masking import masked
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.controls import controls_for, second_tries
from acp_recovery.history.file import dump_history
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.disk import MORE_ROOM
from acp_recovery.isolation.launcher import Isolation
from acp_recovery.isolation.refusals import with_refusals
from acp_recovery.results import KEPT_README, Result
from acp_recovery.rules.judge import Judgement
from acp_recovery.run.hangs import Hangs
from acp_recovery.run.masked_result import without_secrets
from acp_recovery.run.narrowing import Narrowing
from acp_recovery.run.worker import GroupResult, JobResult, SharedResult, suite_failure
from acp_recovery.scenario.steps import Scenario, Upgrade
from acp_recovery.subject import AsControl, Attempt, Group, GroupBroken, Job, Keep, KeptFiles, Subject
from acp_recovery.text import harmless

_MOST_CONTROLS_KEPT = 6
_TRIES_FOR_ONE_MINUTE = 3


class Executor:
    def __init__(self, subject: Subject[Any], context: WorkerContext, isolation: Isolation) -> None:
        self._subject, self._context, self._isolation = subject, context, isolation
        self._environment = subject.prepare(context)
        self._controls: dict[tuple[Scenario, frozenset[int], int], ev.History] = {}
        self._hangs = Hangs(context.shared)
        self._narrowing = Narrowing(self._attempt)
        self._starts = 0
        self._keeps: list[tuple[ev.History, Keep]] = []

    async def execute(self, job: Job[Any]) -> JobResult:
        self._starts = 0
        history = await self._attempt(job)
        for _ in range(_TRIES_FOR_ONE_MINUTE - 1):
            if any(isinstance(event, ev.Abandoned) and event.reason == ev.NEW_MINUTE for event in history.events):
                history = await self._attempt(job)
        if not job.preflight and ev.first_timeout(history.events):
            first, history = history, await self._attempt(job, alone=True)
            _add(history, [ev.FirstAttempt(events=first.events)])
        history, narrowed = await self._narrowing.narrow(job, history)
        _add(history, narrowed)
        return await self._judge(job, history)

    async def execute_group(self, group: Group[Any]) -> GroupResult:
        """Run the jobs together. One that would need a retry gets no result, and so runs alone."""
        async with AsyncExitStack() as cleanup:
            attempts = [Attempt(job, self._recorder(job), cleanup, fresh=False) for job in group.jobs]
            try:
                played, outcome = await self._environment.perform_together(attempts), GroupResult()
            except GroupBroken as broken:
                outcome = GroupResult(problem=broken.problem, culprit=broken.culprit, is_mixed=broken.is_mixed)
            except Exception as crash:
                attempts[0].recorder.crashes.append(crash)
        if crashes := [crash for attempt in attempts for crash in attempt.recorder.crashes]:
            outcome = GroupResult(problem=masked(f"{ev.SUITE_FAILED}: {crashes[0]!r}", self._subject.secrets))
        starts = sum(ev.History(each.job.header, each.recorder.events).starts for each in attempts)
        for job, each in () if outcome.problem else zip(group.jobs, played, strict=True):
            if each is None or ev.first_timeout(each.events):
                outcome.results.append(None)
                continue
            history = ev.History(job.header, with_refusals(each.events, self._context.launcher, preflight=False))
            self._starts = history.starts
            outcome.results.append(SharedResult(await self._judge(job, history), each.writes_late))
            starts += self._starts - history.starts
        return structs.replace(outcome, agent_starts=starts)

    async def _judge(self, job: Job[Any], history: ev.History) -> JobResult:
        judgement = Judgement(history)
        for evidence in () if job.preflight else (self._control, self._previous_breaches):
            if events := await evidence(job, judgement):
                _add(history, events)
                judgement = Judgement(history)
        result = judgement.result()
        keep = next((keep for each, keep in self._keeps if each is history), None)
        self._keeps.clear()
        if result.status != "passed" and not (job.preflight or self._subject.isolate):
            self._hangs.note(history)
        # The facts of a preflight are compared with what the program really says, so its reader masks it.
        shown = history
        if not job.preflight:
            result, shown = without_secrets(result, history, self._subject.secrets)
        kept = self._kept(keep, result, history) if keep and result.status in ("failed", "inconclusive") else {}
        return JobResult(structs.replace(result, agent_starts=self._starts), dump_history(shown), self._isolation, kept)

    def _recorder(self, job: Job[Any]) -> Recorder:
        return Recorder(job.timeout, self._hangs.proven(job.header.scenario))

    def _kept(self, keep: Keep, result: Result, history: ev.History) -> KeptFiles:
        try:
            return keep(result, history, self._subject.secrets)
        except Exception:
            # The result stands without it.
            text = f"acp-recovery could not keep this sandbox. Please report this:\n{traceback.format_exc()}"
            return {KEPT_README: harmless(masked(text, self._subject.secrets)).encode()}

    async def _attempt(self, job: Job[Any], *, alone: bool = False) -> ev.History:
        keeps: list[Keep] = []
        is_evidence = job.preflight or job.control or job.previous_only or job.only_files == frozenset()
        offer_kept = keeps.append if self._subject.config.keep and not is_evidence else None
        async with self._context.machine_lock(exclusive=alone or self._subject.one_at_a_time):
            recorder, cleanup = self._recorder(job), AsyncExitStack()
            try:
                with recorder.ending():
                    fresh = alone or self._subject.isolate
                    await self._environment.perform(Attempt(job, recorder, cleanup, fresh, offer_kept))
            except Exception as crash:
                if isinstance(crash, OSError) and crash.errno in (errno.ENOSPC, errno.EDQUOT):
                    reason = f"The suite could not write to the sandbox: {crash.strerror}. {MORE_ROOM}"
                    recorder.events[:] = [ev.Abandoned(status="inconclusive", reason=reason, culprit="machine")]
                else:
                    recorder.crashes.append(crash)
            # What the cleanup kills is not the program's doing, so the history ends first.
            events = list(recorder.events)
            await cleanup.aclose()
        history = ev.History(job.header, with_refusals(events, self._context.launcher, preflight=job.preflight))
        self._starts += history.starts
        self._keeps += [(history, keep) for keep in keeps]
        if recorder.crashes:
            return suite_failure(job, "".join(traceback.format_exception(recorder.crashes[0])[-4:]))
        return history

    async def _control(self, job: Job[Scenario], judgement: Judgement) -> Sequence[ev.Event]:
        if not (judgement.needs_control and isinstance(view := judgement.view, AgentView)):
            return []
        faultless, repeated = job.scenario.without_faults(), second_tries(view)
        key = faultless, repeated, job.header.first_turn
        history = None if self._subject.isolate else self._controls.pop(key, None)
        if history is None:
            history = await self._attempt(replace(job, scenario=faultless, control=AsControl(repeated)))
            timed_out = ev.first_timeout(history.events) is not None
            if timed_out or second_tries(AgentView(history)) - repeated:
                again = replace(job, scenario=faultless, control=AsControl(repeated, patient=True))
                history = await self._attempt(again, alone=timed_out)
        self._controls[key] = history
        if len(self._controls) > _MOST_CONTROLS_KEPT:
            del self._controls[next(iter(self._controls))]
        return controls_for(view, history)

    async def _previous_breaches(self, job: Job[Any], judgement: Judgement) -> Sequence[ev.Event]:
        if not (any(isinstance(step, Upgrade) for step in job.scenario.step) and judgement.result().errors):
            return []
        previous = Judgement(await self._attempt(replace(job, previous_only=True)))
        breaches = ((rule, each) for rule, breaches in previous.breaches.items() for each in breaches)
        return [ev.PreviousBreach(rule=rule, kind=each.kind, turns=sorted(each.turns)) for rule, each in breaches]


def _add(history: ev.History, events: Sequence[ev.Event]) -> None:
    """Add evidence at the end, where it moves no event that a finding names."""
    now = history.events[-1].t if history.events else 0.0
    history.events.extend([structs.replace(event, t=now) for event in events])
