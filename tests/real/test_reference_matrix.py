"""The whole catalogue in the settings of which tests/certification takes a sample."""

import pytest

from certification.rig import applicable, assert_certified, reference_options
from variants import STYLES


@pytest.mark.parametrize(("transport", "protocol"), [("stdio", 2), ("ws", 1), ("ws", 2)])
def test_the_reference_is_certified(cli, transport, protocol):
    assert_certified(cli("run", *reference_options(transport, protocol)), applicable(transport, protocol))


@pytest.mark.parametrize("agent", STYLES.values(), ids=STYLES)
def test_a_correct_style_is_certified(cli, agent):
    ran = cli("run", *agent.options)

    assert (ran.status, ran.report["certified_level"]) == (0, "damage"), ran.stdout
