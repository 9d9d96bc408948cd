"""`acp-recovery run` and `acp-recovery client`."""

from argparse import Namespace

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.clients.subject import ClientSubject
from acp_recovery.config.options import Config
from acp_recovery.errors import ExitStatus
from acp_recovery.report.terminal import show_summary
from acp_recovery.run.certify import certify


def main(options: Namespace) -> ExitStatus:
    config = Config.of(vars(options))
    report = certify(config, ClientSubject) if config.kind == "client" else certify(config, AgentSubject)
    show_summary(report)
    return report.exit_status
