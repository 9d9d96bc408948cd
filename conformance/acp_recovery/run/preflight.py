"""The preflight: a short first scenario, which shows what the program can do or why it cannot be tested."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from acp_recovery.config.masking import masked
from acp_recovery.history.events import AgentFacts, first_timeout
from acp_recovery.history.file import parse_history
from acp_recovery.run.pool import WorkerPool
from acp_recovery.run.worker import suite_failure
from acp_recovery.scenario.catalogue import AnyScenario
from acp_recovery.subject import Preflight


def run_preflight[S: AnyScenario](pool: WorkerPool[S], scenarios: Sequence[S] | None = None) -> Preflight:
    """Find out all that these scenarios depend on, or with None all that any could."""
    starts_before = pool.agent_starts

    def attempt(assumed: AgentFacts) -> Preflight:
        job = pool.subject.preflight_job(scenarios, assumed)
        done = pool.run(job)
        history = parse_history(done.history) if done.history else suite_failure(job, done.result.reason)
        read = partial(pool.subject.read_preflight, shared=pool.shared, isolation=done.isolation)
        preflight, shown = read(history), masked(history, pool.subject.secrets)
        if shown is not history:
            # Whether there is a problem follows from what was said, and how it is worded from what may be shown.
            problem = preflight.problem and (read(shown).problem or preflight.problem)
            problem, *limits = (masked(text, pool.subject.secrets) for text in (problem, *preflight.limits))
            preflight = replace(preflight, history=shown, problem=problem, limits=limits)
        return replace(preflight, isolation=str(done.isolation or ""), agent_starts=pool.agent_starts - starts_before)

    first = attempt(AgentFacts())
    # A hang may have hidden what the program can do.
    if not first.problem and (hang := first_timeout(first.history.events)):
        first = attempt(AgentFacts())
        first = replace(
            first, limits=[*first.limits, f"The preflight waited in vain for {hang.waiting_for}, and ran again."]
        )
    latest = first
    while latest.to_try_next is not None:
        latest = attempt(latest.to_try_next)
    return latest
