"""`acp-recovery explain`."""

import textwrap
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from acp_recovery.cli.explain_scenario import Section, command_for, heading_of, scenarios_in, sections_of
from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.scenario.catalogue import AnyScenario, catalogue, client_catalogue, is_path, on_request
from acp_recovery.text import harmless, nearest, quoted

_WIDTH, _INDENT = 100, 14


def main(options: Namespace) -> ExitStatus:
    if rule := ALL_RULES.get(options.name):
        parts = {"Holds when": rule.holds_when, "If broken": rule.harm, "Fix": rule.fix, "Basis": rule.describe_basis()}
        sections = [(name, [("", text)]) for name, text in parts.items()]
        print(f"{rule.id} ({rule.severity})", *_lines(sections), sep="\n")
    else:
        print(harmless("\n\n".join(explained(scenario, options.name) for scenario in _find(options.name))))
    return ExitStatus.PASSED


def explained(scenario: AnyScenario, selector: str) -> str:
    # The command is never wrapped, so that it can be copied.
    command = f"{'  Run:':{_INDENT}}{command_for(scenario, selector)}"
    return "\n".join([heading_of(scenario), *_lines(sections_of(scenario)), command])


def _find(name: str) -> list[AnyScenario]:
    if is_path(name):
        return scenarios_in(Path(name))
    known: list[AnyScenario] = [*catalogue(), *on_request(), *client_catalogue()]
    if found := [scenario for scenario in known if scenario.id == name]:
        return found
    hint = nearest(name, [*ALL_RULES, *(scenario.id for scenario in known)])
    if not hint.endswith("?"):
        # With no close name it lists all, and there are too many.
        hint = "`acp-recovery list` shows them."
    raise UsageError(f"There is no rule or scenario {quoted(name)}. {hint}")


def _lines(sections: Iterable[Section]) -> Iterator[str]:
    for heading, paragraphs in sections:
        label = f"  {heading}:"
        for prefix, text in paragraphs:
            first, later = f"{label:{_INDENT}}{prefix}", " " * (_INDENT + len(prefix))
            yield textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
            label = ""
