import pytest

from acp_recovery.history.outline import outline
from variants import STYLES

# What shows that the style was really in play, so that the pass is not an empty one.
SHOWN = {
    ("terse", "kill-between-parallel-tools"): "    tool call: completed\nsession/load",
    ("terse", "body-null"): "agent, unmarked: # entries of this session could not be read.",
    ("chatty", "load-twice"): "session/load: error -32600",
    ("resume-only", "restart-clean"): "session/resume: succeeded\nsession/resume: succeeded",
    ("carries-on", "kill-mid-stream"): "agent: Noted.",
    ("keeps-working", "ws-drop-during-tool"): "tool call: in_progress",
    ("keeps-working", "ws-drop-during-permission"): "tool call: in_progress",
    ("keeps-working-v2", "ws-drop-during-tool"): "tool call: in_progress",
}


@pytest.mark.parametrize("agent", STYLES.values(), ids=STYLES)
def test_a_correct_style_gets_no_finding(run_variant, agent):
    judged = run_variant(agent)

    verdicts = {result.scenario: (result.status, result.findings) for result, _ in judged}
    assert verdicts == {scenario: ("passed", []) for scenario in agent.scenarios}
    outlines = {result.scenario: outline(history) for result, history in judged}
    for (name, scenario), sign in SHOWN.items():
        assert name != agent.name or sign in outlines[scenario]
    exercised = {rule for result, _ in judged for rule in result.exercised}
    assert {"load-succeeds", "session-continues", "context-whole"} <= exercised
    assert ("replay-whole" in exercised) == ("nothing-pending" in exercised) == (agent.name != "resume-only")
