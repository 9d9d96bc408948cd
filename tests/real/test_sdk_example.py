import pytest

from certification.rig import EXAMPLE, LISTEN, applicable, assert_certified

NO_METHOD = {"restart-resume", "list-after-kill", "close-then-load", "delete-neighbour", "fork-then-load"}
NO_COMMAND_OR_TOOL = {"compact-then-restart", "clear-then-restart", "plan-then-restart", "kill-in-subagent"}
NOT_OFFERED = {*NO_METHOD, *NO_COMMAND_OR_TOOL, "settings-changed", "upgrade"}


@pytest.mark.parametrize("transport", ["stdio", "ws", "http"])
def test_the_example_is_certified(cli, transport):
    ran = cli("run", "--transport", transport, "--", *EXAMPLE, *LISTEN[transport])

    assert_certified(ran, set(applicable(transport, 1)) - NOT_OFFERED)
