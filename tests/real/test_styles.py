"""The whole catalogue on each correct agent of the fixtures, and on seeded combinations of their habits."""

import pytest

from certification.rig import combination
from variants import STYLES

AGENTS = STYLES | {f"combination-{seed}": combination(seed) for seed in range(6)}


@pytest.mark.parametrize("name", AGENTS)
def test_a_correct_agent_is_certified(cli, name):
    ran = cli("run", *AGENTS[name].options)

    assert (ran.status, ran.report["certified_level"]) == (0, "damage"), f"{AGENTS[name].name}\n{ran.stdout}"
