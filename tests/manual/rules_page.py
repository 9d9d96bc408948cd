"""Writes the lists of rules in docs/rules.md from the code: `python tests/manual/rules_page.py`."""

import textwrap
from functools import partial
from pathlib import Path

from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.judge import ALL_RULES

PAGE = Path(__file__).parents[2] / "docs" / "rules.md"
DIVIDER = "<!-- The rest is written by tests/manual/rules_page.py. -->\n"
fill = partial(textwrap.fill, width=120, break_on_hyphens=False)


def section(rule):
    basis = rule.describe_basis() if rule.spec else "recovery."
    facts = {"Severity": f"{rule.severity}.", "Basis": basis, "If broken": rule.harm, "Fix": rule.fix}
    lines = [fill(f"- **{name}:** {text}", subsequent_indent="  ") for name, text in facts.items()]
    return "\n".join([f"### `{rule.id}`", "", fill(rule.holds_when), "", *lines, ""])


def render():
    agents = [section(rule) for rule in AGENT_RULES.values()]
    clients = [section(rule) for rule in ALL_RULES.values() if rule.id not in AGENT_RULES]
    written = PAGE.read_text().partition(DIVIDER)[0]
    return "\n".join([written + DIVIDER, "## Rules for agents\n", *agents, "## Rules for clients\n", *clients])


if __name__ == "__main__":
    PAGE.write_text(render())
