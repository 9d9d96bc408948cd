"""What the client's bench is asked to do."""

from pathlib import Path

from msgspec import Struct

from acp_recovery.config.client_profile import ClientProfile
from acp_recovery.history.events import Facts, Header
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.report.model import Subject
from acp_recovery.run.worker import Setup
from acp_recovery.scenario.client_steps import Scenario


class Job(Struct, frozen=True):
    """A `first_contact` is run once and not second-guessed."""

    profile: ClientProfile
    scenario: Scenario
    timeout: float
    client: Subject
    reproduce: str = ""
    first_contact: bool = False

    @property
    def header(self) -> Header:
        return Header(
            subject="client",
            scenario=self.scenario.id,
            title=self.scenario.title,
            protocol=self.scenario.protocol,
            transport=self.scenario.transport,
            reproduce=self.reproduce,
            facts=Facts(capabilities=Capabilities(name=self.client.name, release=self.client.version)),
        )


def setup_for(shared: Path) -> Setup:
    return Setup("acp_recovery.clients.bench", b"", str(shared))
