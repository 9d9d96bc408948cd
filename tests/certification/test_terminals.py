from dataclasses import replace

import pytest

from variants import STYLES


@pytest.mark.parametrize(
    ("name", "rules"),
    [("in-terminal", {"terminal-output-kept", "no-dead-terminal"}), ("displays-terminals", {"terminal-output-kept"})],
)
def test_the_pass_of_an_agent_with_terminals_is_not_an_empty_one(run_variant, name, rules):
    [(result, _)] = run_variant(replace(STYLES[name], scenarios=("kill-during-tool",)))

    assert (result.status, result.findings, rules - result.exercised.keys()) == ("passed", [], set())
