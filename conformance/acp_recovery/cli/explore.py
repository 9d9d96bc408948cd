"""`acp-recovery explore`."""

from argparse import Namespace

from acp_recovery.config.options import Config
from acp_recovery.errors import ExitStatus
from acp_recovery.explore.command import explore
from acp_recovery.report.terminal import show_summary


def main(options: Namespace) -> ExitStatus:
    report = explore(Config.of(vars(options)))
    show_summary(report)
    return report.exit_status
