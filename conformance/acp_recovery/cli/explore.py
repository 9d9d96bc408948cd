"""`acp-recovery explore`."""

from argparse import Namespace

from acp_recovery.errors import ExitStatus
from acp_recovery.explore.command import explore
from acp_recovery.report.terminal import say, show_summary
from acp_recovery.report.verdict import exit_status


def main(options: Namespace) -> ExitStatus:
    report = explore(options, say)
    show_summary(report)
    return exit_status(report)
