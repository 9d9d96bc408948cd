"""`acp-recovery doctor`."""

import textwrap
from argparse import Namespace

from msgspec.structs import replace

from acp_recovery.config.resolve import command_line, profile_of, target_of
from acp_recovery.doctor.checks import Check, examine
from acp_recovery.doctor.starter import check_free, write_starter
from acp_recovery.doctor.tools import suggest_shell
from acp_recovery.errors import ExitStatus
from acp_recovery.history.agent_view import Story
from acp_recovery.isolation.cleanup import shared_folder
from acp_recovery.report.terminal import say
from acp_recovery.run.plan import plan_contact
from acp_recovery.text import harmless


def main(options: Namespace) -> ExitStatus:
    if options.write_profile is not None:
        check_free(options.write_profile)
    target = target_of(options, say)
    with shared_folder() as shared:
        _, contact = plan_contact(options, target, shared)
    story = Story.of(contact.history)
    checks = examine(story, contact.facts, target)
    healthy = all(check.answer != "no" for check in checks)
    lines = [*map(_describe, checks), "", f"Isolation: {contact.isolation}."]
    lines.append(f"Ready: {command_line(options)}" if healthy else "Not ready. Fix each `no`, and try again.")
    print(harmless("\n".join(lines)))
    if options.write_profile is not None:
        write_starter(options.write_profile, replace(target, profile=profile_of(options)), suggest_shell(story))
        print(harmless(f"Wrote {options.write_profile}. Give it to --agent."))
    return ExitStatus.PASSED if healthy else ExitStatus.INCONCLUSIVE


def _describe(check: Check) -> str:
    row = f"{check.answer:5} {check.title:22} {check.detail}".rstrip()
    return f"{row}\n{textwrap.indent(check.advice, ' ' * 8)}\n" if check.advice else row
