"""A client as the subject of a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from acp_recovery.clients.runner import Runner
from acp_recovery.config.client_profile import load_client_profile
from acp_recovery.config.install import installed
from acp_recovery.config.options import Config
from acp_recovery.config.secrets import secrets_in_command, secrets_in_variables
from acp_recovery.history.events import DRIVER, Abandoned, AgentFacts, Header, History, Received, refusal_in
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.launcher import Isolation
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.scenario.catalogue import Chosen, choose_for_client
from acp_recovery.scenario.client_steps import ClientScenario, ClientTurn
from acp_recovery.subject import Attempt, Environment, Job, Preflight, Subject
from acp_recovery.text import excerpt

PREFLIGHT = ClientScenario(id="preflight", step=(ClientTurn(),))


class ClientSubject(Subject[ClientScenario]):
    def __init__(self, config: Config, say: Callable[[str], None]) -> None:
        super().__init__(config, say)
        self.profile_name = config.client or "reference"
        self.profile = load_client_profile(self.profile_name, may_install=config.install, say=say)
        self.name, self.packages = Path(self.profile_name).stem, self.profile.install
        self.secrets = secrets_in_command(self.profile.command) + secrets_in_variables(self.profile.env)

    @staticmethod
    def choose(config: Config) -> Chosen[ClientScenario]:
        return choose_for_client(config.scenario)

    def cost(self, scenario: ClientScenario) -> float:
        many_turns = any(isinstance(step, ClientTurn) and step.repeat > 10 for step in scenario.step)
        return many_turns or any(fault.effect in ("hang", "slow", "huge-line") for fault in scenario.faults)

    def job(self, scenario: ClientScenario, facts: AgentFacts, reproduce: str = "") -> Job[ClientScenario]:
        header = Header(
            subject="client",
            scenario=scenario.id,
            title=scenario.title,
            protocol=scenario.protocol,
            transport=scenario.transport,
            reproduce=reproduce,
            facts=facts,
        )
        return Job(header, scenario, self.timeout)

    def preflight_job(self, scenarios: Sequence[ClientScenario] | None, assumed: AgentFacts) -> Job[ClientScenario]:
        return replace(self.job(PREFLIGHT, assumed), preflight=True)

    def read_preflight(self, history: History, shared: Path, isolation: Isolation | None) -> Preflight:
        replies = (e.message for e in history.events if isinstance(e, Received) and e.connection == DRIVER)
        opened = next((message["result"] for message in replies if "result" in message), None)
        name, release = excerpt(dig(opened, "name") or self.name, 80), excerpt(dig(opened, "version") or "", 80)
        problem = next((event.reason for event in history.events if isinstance(event, Abandoned)), "")
        if problem and self.packages and not installed(self.packages):
            problem += "\nAdd --install to install the client's packages."
        refused = [refusal.describe()] if (refusal := refusal_in(history.events)) else []
        facts = AgentFacts(capabilities=Capabilities(name=name, release=release))
        return Preflight(history, facts, problem and "\n".join([problem, *refused]), [] if problem else refused)

    def prepare(self, context: WorkerContext) -> Environment[ClientScenario]:
        return _ClientEnvironment(self, context)


class _ClientEnvironment(Environment[ClientScenario]):
    def __init__(self, subject: ClientSubject, context: WorkerContext) -> None:
        self._profile, self._context = subject.profile, context

    async def perform(self, attempt: Attempt[ClientScenario]) -> None:
        await Runner(self._profile, self._context, attempt).perform()
