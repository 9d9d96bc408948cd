"""The whole catalogue in the settings of which tests/certification takes a sample."""

import pytest

from certification.rig import applicable, assert_certified, reference_options


@pytest.mark.parametrize(("transport", "protocol"), [("stdio", 2), ("ws", 1), ("ws", 2), ("http", 1), ("http", 2)])
def test_the_reference_is_certified(cli, transport, protocol):
    assert_certified(cli("run", *reference_options(transport, protocol)), applicable(transport, protocol))
