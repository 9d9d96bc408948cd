"""`acp-recovery explain`."""

import textwrap
from argparse import Namespace

from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.text import nearest, quoted


def main(options: Namespace) -> ExitStatus:
    rule = ALL_RULES.get(options.rule)
    if rule is None:
        raise UsageError(f"There is no rule {quoted(options.rule)}. {nearest(options.rule, ALL_RULES)}")
    print(f"{rule.id} ({rule.severity})")
    parts = {"Holds when": rule.holds_when, "If broken": rule.harm, "Fix": rule.fix, "Basis": rule.describe_basis()}
    for name, text in parts.items():
        print(textwrap.fill(text, 100, initial_indent=f"  {name + ':':12}", subsequent_indent=" " * 14))
    return ExitStatus.PASSED
