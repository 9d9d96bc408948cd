"""`acp-recovery list`."""

from argparse import Namespace
from itertools import groupby

from acp_recovery import bundled
from acp_recovery.errors import ExitStatus
from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.scenario.catalogue import catalogue, client_catalogue


def main(_: Namespace) -> ExitStatus:
    for level, scenarios in groupby(catalogue(), key=lambda scenario: scenario.level):
        print(f"Scenarios of level {level}")
        print("".join(f"  {scenario.id:29} {scenario.title}\n" for scenario in scenarios))
    print("Scenarios for clients")
    print("".join(f"  {scenario.id:29} {scenario.title}\n" for scenario in client_catalogue()))
    print("Rules (see `acp-recovery explain RULE`)")
    for rule in ALL_RULES.values():
        subject = "agent" if rule.id in AGENT_RULES else "client"
        print(f"  {rule.id:29} {subject:7} {rule.severity:8} {rule.holds_when.partition('. ')[0].rstrip('.')}")
    for heading, folder in (("Profiles for --agent", bundled.PROFILES), ("Drivers for --client", bundled.DRIVERS)):
        print(f"\n{heading}\n  {', '.join(bundled.names_in(folder))}")
    return ExitStatus.PASSED
