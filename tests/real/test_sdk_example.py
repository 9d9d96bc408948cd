import pytest

from certification.rig import EXAMPLE, LISTEN, applicable, assert_certified

NOT_OFFERED = {"compact-then-restart", "restart-resume", "settings-changed", "upgrade"}


@pytest.mark.parametrize("transport", ["stdio", "ws", "http"])
def test_the_example_is_certified(cli, transport):
    ran = cli("run", "--transport", transport, "--", *EXAMPLE, *LISTEN[transport])

    assert_certified(ran, set(applicable(transport, 1)) - NOT_OFFERED)
