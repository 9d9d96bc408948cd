from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from acp_recovery.history.outline import outline
from certification.rig import applicable, combination
from variants import STYLES

pytestmark = pytest.mark.slow

QUICK = [name for name in applicable("stdio", 1) if not name.startswith(("long", "oversize", "slow"))]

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
    ("indexed", "transcript-emptied"): "The history of this session is lost.",
    ("concurrent", "two-owners"): "session/load: succeeded",
}


@pytest.mark.parametrize("agent", STYLES.values(), ids=STYLES)
def test_a_correct_style_gets_no_finding(run_variant, agent):
    judged = run_variant(agent)

    verdicts = {
        result.scenario: (result.status, [f for f in result.findings if f.rule not in agent.warns])
        for result, _ in judged
    }
    assert verdicts == {scenario: ("passed", []) for scenario in agent.scenarios}
    outlines = {result.scenario: outline(history) for result, history in judged}
    for (name, scenario), sign in SHOWN.items():
        assert name != agent.name or sign in outlines[scenario]
    exercised = {rule for result, _ in judged for rule in result.exercised}
    assert {"load-succeeds", "session-continues", "context-whole"} <= exercised
    assert ("replay-whole" in exercised) == ("nothing-pending" in exercised) == (agent.name != "resume-only")


@settings(max_examples=8, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    agent=st.integers(0, 2**32).map(combination),
    more=st.lists(st.sampled_from(QUICK), min_size=2, max_size=2, unique=True),
)
def test_any_choice_of_habits_passes(run_variant, agent, more):
    """tests/real runs the whole catalogue on such agents."""
    for result, _ in run_variant(
        replace(agent, scenarios=("restart-clean", "kill-during-tool", "body-missing", *more))
    ):
        assert result.status in ("passed", "skipped"), (agent.name, result.scenario, result.errors, result.reason)
        assert result.status == "passed" or result.scenario in more
