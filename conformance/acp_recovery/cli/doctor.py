"""`acp-recovery doctor`."""

import textwrap
from argparse import Namespace

from msgspec.structs import replace

from acp_recovery.agents.subject import AgentSubject
from acp_recovery.agents.tool_advice import suggest_shell
from acp_recovery.config.masking import masked
from acp_recovery.config.options import Config
from acp_recovery.config.resolve import profile_of
from acp_recovery.doctor.check import Check
from acp_recovery.doctor.checks import checks_of
from acp_recovery.doctor.starter import check_free, write_starter
from acp_recovery.doctor.tools import suggest_own_tools
from acp_recovery.errors import ExitStatus
from acp_recovery.history.agent_view import AgentView
from acp_recovery.report.terminal import say
from acp_recovery.run.pool import open_pool
from acp_recovery.run.preflight import run_preflight
from acp_recovery.text import harmless


def main(options: Namespace) -> ExitStatus:
    if options.write_profile is not None:
        check_free(options.write_profile)
    config = Config.of(vars(options))
    subject = AgentSubject(config, say)
    with open_pool(subject) as pool:
        preflight = run_preflight(pool)
    view = AgentView(preflight.history)
    checks = checks_of(view, masked(preflight.facts, subject.secrets), subject.target)
    healthy = all(check.answer != "no" for check in checks)
    lines = [*map(_describe, checks), "", f"Isolation: {preflight.isolation}."]
    if not healthy:
        lines.append("Not ready. Fix each `no`, and try again.")
    elif preflight.problem:
        healthy = False
        lines.append(f"Not ready. {preflight.problem}")
    else:
        lines.append(f"Ready: {config.command_line()}")
    print(harmless("\n".join(lines)))
    if options.write_profile is not None:
        profile = replace(profile_of(config), **suggest_own_tools(view, subject.target))
        target = replace(subject.target, profile=profile)
        write_starter(options.write_profile, target, suggest_shell(view), subject.secrets)
        print(harmless(f"Wrote {options.write_profile}. Give it to --agent."))
    return ExitStatus.PASSED if healthy else ExitStatus.INCONCLUSIVE


def _describe(check: Check) -> str:
    row = f"{check.answer:5} {check.title:22} {check.detail}".rstrip()
    return f"{row}\n{textwrap.indent(check.advice, ' ' * 8)}\n" if check.advice else row
