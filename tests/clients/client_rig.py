"""Runs client scenarios in one lab, without the cost of the command."""

import ast
import sys
from contextlib import contextmanager

from msgspec.structs import replace

from acp_recovery import bundled
from acp_recovery.clients.job import Job, setup_for
from acp_recovery.config.client_profile import prepare
from acp_recovery.report.model import Subject
from acp_recovery.run.plan import shared_folder
from acp_recovery.run.worker import Lab
from acp_recovery.scenario.client_steps import Scenario, choose

VARIANTS = bundled.DRIVERS / "variants_driver.py"
REFERENCE = prepare("reference", may_install=False, say=print)


def variant_names(table):
    assignments = (node for node in ast.parse(VARIANTS.read_text()).body if isinstance(node, ast.Assign))
    return next([key.value for key in node.value.keys] for node in assignments if node.targets[0].id == table)


def variant(name):
    return replace(REFERENCE, command=(sys.executable, str(VARIANTS), name))


def rules_broken(*results):
    return {finding.rule for result in results for finding in result.findings}


@contextmanager
def client_lab():
    with shared_folder() as shared, Lab(setup_for(shared)) as lab:

        def run(profile, scenario, timeout=60):
            scenario = scenario if isinstance(scenario, Scenario) else choose([scenario])[0][0]
            return lab.run(Job(profile, scenario, timeout, Subject("client"))).result

        yield run
