"""Hypothesis strategies for whole scenarios, in the same steps as the catalogue.

A scenario is a conversation, one to three rounds that each end in a fault, and a last recovery. Starting the agent is
most of what it costs, so each one mixes many things, and shrinking sorts out which of them mattered.
"""

from hypothesis import strategies as st

from acp_recovery.scenario import steps
from acp_recovery.scenario.builder import ScenarioBuilder
from acp_recovery.scenario.chance import percent, weighted
from acp_recovery.scenario.scope import USUAL, Scope
from acp_recovery.scenario.steps import Action, Scenario, Turn
from acp_recovery.scenario.targets import live_sessions
from acp_recovery.scenario.traits import scenario_of
from acp_recovery.scenario.turn_strategies import interrupted_turns, short_turns, sizes, turns
from acp_recovery.scenario.words import texts

__all__ = ["Scope", "conversations", "interrupted_turns", "scenarios", "sizes", "texts", "turns"]


@st.composite
def conversations(draw: st.DrawFn, scope: Scope = USUAL) -> list[Action]:
    """Steps with no fault: turns, and now and then a long stretch, settings, a command, a fork or more sessions."""
    actions: list[Action] = [draw(turns(scope)) for _ in range(draw(weighted({1: 1, 2: 4, 3: 2})))]

    def insert(*new: Action) -> None:
        place = draw(st.integers(1, len(actions)))
        actions[place:place] = new

    if scope.has("script") and draw(percent(8)):
        insert(Turn(repeat=draw(weighted({12: 1, 60: 1, 130: 1, 300: 2}))))
    if scope.has("configure") and draw(percent(12)):
        # A setting shows only in how a turn with a tool goes, before and after.
        insert(draw(short_turns(scope, tool=True)), steps.Configure(), draw(short_turns(scope, tool=True)))
    if scope.has("compact") and draw(percent(10)):
        insert(steps.Compact())
    if draw(percent(22)):
        insert(draw(turns(scope, "other")))
    if draw(percent(8)):
        insert(steps.Open(session="empty"))
    if scope.has("fork") and draw(percent(12)):
        place = draw(st.integers(1, len(actions)))
        parent = draw(st.sampled_from([name for name in live_sessions(actions[:place]) if name != "empty"]))
        actions[place:place] = [steps.Fork(session=parent), *draw(st.lists(turns(scope, "fork"), max_size=1))]
    if scope.has("clear") and draw(percent(8)):
        # A turn in the same process shows whether the command cleared anything. No later insertion parts them.
        insert(steps.Clear(), draw(turns(scope)))
    return actions


@st.composite
def scenarios(draw: st.DrawFn, scope: Scope = USUAL) -> Scenario:
    builder = ScenarioBuilder(draw, scope, draw(conversations(scope)))
    for left in reversed(range(draw(weighted({1: 4, 2: 4, 3: 1})))):
        builder.add_fault()
        builder.add_recovery(last=not left)
    return scenario_of(builder.actions)
