"""An agent as the subject of a run."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from acp_recovery.agents.applicability import needs_store, obstacle
from acp_recovery.agents.checkpoints import can_be_copied, opening
from acp_recovery.agents.environment import AgentEnvironment
from acp_recovery.agents.preflight import PREFLIGHT, PREFLIGHT_TIMEOUT, read_preflight
from acp_recovery.agents.sharing.groups import groups_of
from acp_recovery.config.options import Config
from acp_recovery.config.resolve import target_of
from acp_recovery.history.events import AgentFacts, Header, History
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.launcher import Isolation
from acp_recovery.scenario.catalogue import Chosen, choose
from acp_recovery.scenario.steps import Scenario, Stop, Turn
from acp_recovery.subject import Environment, Group, Job, Preflight, Subject

# With fewer scenarios, proving that a copy of the sandbox holds the whole store costs more starts than copies save.
_WORTH_COPYING = 4


class AgentSubject(Subject[Scenario]):
    def __init__(self, config: Config, say: Callable[[str], None]) -> None:
        super().__init__(config, say)
        self.target = target = target_of(config, say)
        self.name = Path(config.agent).stem if config.agent else os.path.basename(next(iter(config.command), "agent"))
        self.profile_name, self.packages = config.agent or "", target.profile.install
        self.secrets = [*config.secrets, *target.secrets]
        self.isolate, self.one_at_a_time = target.isolate, bool(target.profile.model_port)
        self.transport, self.has_services = target.transport, bool(target.services)

    @staticmethod
    def choose(config: Config) -> Chosen[Scenario]:
        return choose(config.scenario, config.level)

    def cost(self, scenario: Scenario) -> float:
        actions = scenario.actions()
        turns = [action for action in actions if isinstance(action, Turn)]
        stops = sum(isinstance(action, Stop) or bool(getattr(action, "by", None)) for action in actions)
        return sum(turn.repeat * (1 + turn.largest / 50_000 + 10 * bool(turn.at)) for turn in turns) + 10 * stops

    def job(self, scenario: Scenario, facts: AgentFacts, reproduce: str = "") -> Job[Scenario]:
        header = Header(
            scenario=scenario.id,
            title=scenario.title,
            level=scenario.level,
            racy=scenario.racy,
            protocol=self.target.protocol,
            transport=self.target.transport,
            model=self.target.model,
            reproduce=reproduce,
            facts=facts,
        )
        return Job(header, scenario, self.timeout)

    def preflight_job(self, scenarios: Sequence[Scenario] | None, assumed: AgentFacts) -> Job[Scenario]:
        actions = [action for scenario in scenarios or () for action in scenario.actions()]
        wanted = scenarios is None or needs_store(actions)
        wanted = wanted or (len(scenarios or ()) >= _WORTH_COPYING and can_be_copied(self.target))
        job, timeout = self.job(PREFLIGHT, assumed), self.config.timeout or PREFLIGHT_TIMEOUT
        return replace(job, timeout=timeout, preflight=True, test_store=wanted and not self.target.url)

    def read_preflight(self, history: History, shared: Path, isolation: Isolation | None) -> Preflight:
        # To open every folder is to ask for a run with no confinement.
        unconfined = isolation is not None and not isolation.writes and Path("/") not in self.writable
        return read_preflight(history, self.target, shared / "cache", unconfined=unconfined)

    def prepare(self, context: WorkerContext) -> Environment[Scenario]:
        return AgentEnvironment(self.target, context)

    def opening(self, scenario: Scenario) -> Hashable:
        actions = scenario.actions()
        return tuple(actions[: opening(actions)])

    def groups(self, jobs: Sequence[Job[Scenario]]) -> list[Group[Scenario]]:
        target = self.target
        is_simple = target.transport == "stdio" and target.model == "scripted" and can_be_copied(target)
        if self.isolate or self.one_at_a_time or not is_simple:
            return []

        def applies(job: Job[Scenario]) -> bool:
            return obstacle(job.scenario, target, job.header.facts, fills_disk=False) is None

        return list(groups_of(jobs, applies, self.cost))
