"""A whole run of the catalogue, on an agent or on a client."""

from acp_recovery.config.options import Config
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import progress, say
from acp_recovery.run.collector import ResultCollector
from acp_recovery.run.failed import only_failed
from acp_recovery.run.plan import make_plan
from acp_recovery.run.pool import open_pool
from acp_recovery.run.recording import RunRecorder
from acp_recovery.run.schedule import Schedule
from acp_recovery.run.trust import Trust
from acp_recovery.scenario.catalogue import AnyScenario
from acp_recovery.subject import Subject


def certify[S: AnyScenario](config: Config, kind: type[Subject[S]]) -> Report:
    config, rerun = only_failed(config, kind.choose)
    recorder = RunRecorder(config, repeats=bool(rerun.due))
    chosen, subject = kind.choose(config), kind(config, say)
    for note in rerun.notes:
        say(note)
    # Only now that the options have proved right may the last run's reports go. If failures are repeated they
    # outlast the preflight, so that an interruption there does not lose the list.
    if not rerun.due:
        recorder.begin()
    with open_pool(subject) as pool:
        plan = make_plan(pool, chosen)
        collector = ResultCollector(plan, recorder, rerun)
        try:
            collector.note_progress()
            jobs = [] if plan.preflight.problem else plan.jobs
            schedule = Schedule(jobs, pool, Trust(recorder.baseline, plan.run, keeps=config.keep), say)
            with progress(len(plan.jobs)) as show:
                # What failed last time is likely to need confirming, so groups would only add starts.
                for done in schedule.results([] if rerun.due else subject.groups(jobs)):
                    show(result := collector.add(done))
                    if config.fail_fast and result.status == "failed" and not result.accepted:
                        break
        except KeyboardInterrupt:
            pool.close()
            return collector.close(pool.agent_starts, interrupted=True)
    return collector.close(pool.agent_starts)
