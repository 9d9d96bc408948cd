"""`acp-recovery run`."""

from argparse import Namespace

from acp_recovery.errors import ExitStatus
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.plugin.driving import drive
from acp_recovery.report.terminal import say, show_summary
from acp_recovery.report.verdict import exit_status
from acp_recovery.run.plan import plan_run
from acp_recovery.run.recording import Ledger


def main(options: Namespace) -> ExitStatus:
    ledger = Ledger(options)
    with shared_folder() as shared:
        report = drive(plan_run(options, shared, say, ledger.begin), ledger, options.workers)
    show_summary(report)
    return exit_status(report)
