"""Runs one client scenario in a worker, without the cost of the command."""

import ast
import sys

from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.clients.subject import ClientSubject
from acp_recovery.config.options import Config
from acp_recovery.history.events import AgentFacts
from acp_recovery.run.pool import open_pool
from acp_recovery.scenario.catalogue import choose_for_client
from acp_recovery.scenario.client_steps import ClientScenario

VARIANTS = bundled.DRIVERS / "variants_driver.py"
REFERENCE = ClientSubject(Config(kind="client"), print).profile


def variant_names(table):
    assignments = (node for node in ast.parse(VARIANTS.read_text()).body if isinstance(node, ast.Assign))
    return next([key.value for key in node.value.keys] for node in assignments if node.targets[0].id == table)


def variant(name):
    return replace(REFERENCE, command=(sys.executable, str(VARIANTS), name))


def rules_broken(*results):
    return {finding.rule for result in results for finding in result.findings}


def run_client(profile, scenario, timeout=60):
    subject = ClientSubject(Config(kind="client", timeout=timeout), print)
    subject.profile = profile
    scenario = scenario if isinstance(scenario, ClientScenario) else choose_for_client([scenario])[0][0]
    with open_pool(subject) as pool:
        return pool.run(subject.job(scenario, AgentFacts())).result
