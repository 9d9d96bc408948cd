"""`acp-recovery list`."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import groupby

from acp_recovery import bundled
from acp_recovery.errors import ExitStatus
from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.scenario.catalogue import catalogue, client_catalogue, on_request
from acp_recovery.scenario.client_steps import ClientScenario
from acp_recovery.scenario.steps import Scenario


def main(_: Namespace) -> ExitStatus:
    for level, scenarios in groupby(catalogue(), key=lambda scenario: scenario.level):
        _print_scenarios(f"of level {level}", scenarios)
    _print_scenarios("that run only on request", on_request())
    _print_scenarios("for clients", client_catalogue())
    print("Rules")
    for rule in ALL_RULES.values():
        subject = "agent" if rule.id in AGENT_RULES else "client"
        print(f"  {rule.id:29} {subject:7} {rule.severity:8} {rule.holds_when.partition('. ')[0].rstrip('.')}")
    for heading, folder in (("Profiles for --agent", bundled.PROFILES), ("Drivers for --client", bundled.DRIVERS)):
        print(f"\n{heading}\n  {', '.join(bundled.names_in(folder))}")
    print("\n`acp-recovery explain NAME` says more about a scenario or a rule.")
    return ExitStatus.PASSED


def _print_scenarios(which: str, scenarios: Iterable[Scenario | ClientScenario]) -> None:
    print(f"Scenarios {which}")
    print("".join(f"  {scenario.id:29} {scenario.title}\n" for scenario in scenarios))
