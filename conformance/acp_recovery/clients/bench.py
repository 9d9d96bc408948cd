"""The lab's bench for clients: runs a scenario and judges it."""

import traceback
from functools import partial

import msgspec

from acp_recovery.clients.job import Job
from acp_recovery.clients.runner import Runner
from acp_recovery.history import events as ev
from acp_recovery.history.file import dump_history
from acp_recovery.history.recorder import Abandon
from acp_recovery.rules.judge import judge
from acp_recovery.run.worker import Outcome
from acp_recovery.run.worker_main import Bench, Room, serve


async def examine(room: Room, encoded_job: bytes) -> Outcome:
    job = msgspec.msgpack.decode(encoded_job, type=Job)
    events = await _run(room, job, alone=False)
    if not job.first_contact and any(isinstance(event, ev.TimedOut) for event in events):
        # A busy machine is not the client's fault.
        events = await _run(room, job, alone=True)
    history = ev.History(job.header, events)
    return Outcome(judge(history), dump_history(history))


async def _run(room: Room, job: Job, *, alone: bool) -> list[ev.Event]:
    if obstacle := job.profile.obstacle(job.scenario):
        return [ev.Abandoned(status="skipped", reason=obstacle)]
    async with room.company(alone=alone):
        room.sandbox.reset({})
        env = room.sandbox.environment("", room.shared / "cache") | job.profile.env
        # A client may keep its state in the cache, so only compiled code is shared between scenarios.
        env["XDG_CACHE_HOME"] = str(room.sandbox.home / ".cache")
        runner = Runner(job.scenario, job.profile, room.sandbox, env, job.timeout)
        events, crashes = runner.recorder.events, runner.agent.memory.crashes
        try:
            await runner.perform()
        except Abandon as abandon:
            runner.recorder.add(ev.Abandoned, status=abandon.status, reason=abandon.reason)
        except Exception as crash:
            crashes.append(crash)
        # What is killed from here on is not the client's doing.
        events = list(events)
        await runner.clear()
    if crashes:
        trace = "".join(traceback.format_exception(crashes[0])[-4:])
        reason = f"acp-recovery itself failed, so the client was not judged. Please report this:\n{trace}"
        return [ev.Abandoned(status="inconclusive", reason=reason)]
    return events


async def _open(room: Room) -> Bench:
    return partial(examine, room)


if __name__ == "__main__":
    serve(_open)
