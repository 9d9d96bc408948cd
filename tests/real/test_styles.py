"""The whole catalogue on each correct agent of the fixtures, and on seeded combinations of their habits."""

import pytest

from certification.rig import combination
from variants import STYLES
from variants.styles.agents import OPAQUE_STORES, STORES, combined

AGENTS = STYLES | {f"combination-{seed}": combination(seed) for seed in range(6)}
AGENTS |= {name: combined(name) for name in STORES if name.startswith(("gzip", "zstd"))}


@pytest.mark.parametrize("name", AGENTS)
def test_a_correct_agent_is_certified(cli, name):
    ran = cli("run", *AGENTS[name].options)

    assert (ran.status, ran.report["certified_level"]) == (0, "damage"), f"{AGENTS[name].name}\n{ran.stdout}"


@pytest.mark.parametrize("name", OPAQUE_STORES)
def test_a_correct_agent_with_an_encrypted_store_is_certified_for_crashes(cli, name):
    ran = cli("run", *combined(name).options)

    assert (ran.report["verdict"], ran.report["certified_level"]) == ("inconclusive", "crash"), ran.stdout
