from itertools import count, islice

import pytest

from acp_recovery.explore import shrink_steps
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.explore.shrinker import Failure, Shrinker
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import catalogue, on_request
from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import Configure, Cut, Damage, LoadUnknown, Recover, Stop, Turn
from acp_recovery.scenario.traits import count_faults, count_turns, scenario_of
from explore.pretend import Pretend, killed_in_tool

TOOL = (("ok",),)
ENDING = [Recover(), Turn(tools=TOOL), Stop(), Recover(), Turn()]


def shrunk(agent, actions, seconds=1000):
    """Each try takes a second."""
    scenario = scenario_of(actions)
    outcome = agent(scenario)
    shrinker = Shrinker(Failure(scenario, outcome, outcome.result.findings[0]), agent, count().__next__)
    shrinker.shrink(seconds)
    return shrinker


def test_all_that_does_not_matter_goes():
    crash = Turn(tools=(("fail", "ok"), ("ok",)), answer="x", at="tool-running", nth=3, by="terminate")
    actions = [Turn(repeat=300), Configure(), Turn(session="other", prompt_size=70_000), crash, LoadUnknown(), *ENDING]
    agent = Pretend(nothing_pending=killed_in_tool)
    shrinker = shrunk(agent, actions)
    assert shrinker.best.actions == (Turn(tools=TOOL, at="tool-running", by="kill"), Recover())
    assert shrinker.finished
    assert shrinker.best.scenario.level == "crash"
    assert len(agent.executed) <= 20


def test_damage_still_aims_at_its_turn_when_others_go():
    def hits_thought(action, before):
        played = [turn for turn in before if isinstance(turn, Turn) for _ in range(turn.repeat)]
        return isinstance(action, Damage) and played[action.turn - 1].thought

    actions = [Turn(repeat=12), Turn(thought="hm"), Turn(), Damage(kind="nuls", of="prompt", turn=13), *ENDING]
    best = shrunk(Pretend(load_succeeds=hits_thought), actions).best
    assert best.actions == (Turn(thought="hm"), Damage(kind="nuls", turn=1), Recover())


def test_two_faults_in_a_long_stretch_stay_apart():
    def second_bad_record(action, before):
        return isinstance(action, Damage) and any(isinstance(a, Damage) and a.turn != action.turn for a in before)

    actions = [Turn(repeat=300), Damage(kind="nuls", turn=170), Damage(kind="nuls", turn=290), *ENDING]
    agent = Pretend(load_succeeds=second_bad_record)
    assert count_turns(shrunk(agent, actions).best.actions) == 2
    assert max(count_turns(scenario.step) for scenario in agent.executed[1:]) < 10


def test_a_cut_moves_with_the_records_ahead_of_it():
    def after_a_call(action, before):
        return isinstance(action, Cut) and before[-1:] == [Turn(tools=TOOL)] and action.keep == 2 * len(before)

    actions = [Turn(), Turn(), Turn(tools=TOOL), Cut(keep=6), *ENDING]
    assert shrunk(Pretend(load_succeeds=after_a_call), actions).best.actions[:2] == (Turn(tools=TOOL), Cut(keep=2))


def test_a_size_falls_to_just_over_the_limit_and_a_text_to_the_part_that_matters():
    def trips(action, _):
        return isinstance(action, Turn) and action.answer_size > 65_536 and "\u2028" in action.prompt

    actions = [Turn(prompt="a" * 200 + "\u2028" + "b" * 99, answer_size=2_097_152), Stop(), *ENDING]
    turn = shrunk(Pretend(replay_whole=trips), actions).best.actions[0]
    assert turn.answer_size == 66_000
    assert len(turn.prompt) <= 24


def test_a_racy_warning_becomes_an_error_where_a_steady_point_shows_the_same():
    best = shrunk(Pretend(no_rerun=killed_in_tool), [Turn(tools=TOOL, at="tool-start", by="kill"), *ENDING]).best
    assert (best.actions[0].at, best.scenario.racy, best.finding.severity) == ("tool-running", False, "error")


def test_it_does_not_slip_to_another_rule():
    agent = Pretend(nothing_pending=killed_in_tool, replay_whole=lambda action, _: isinstance(action, Turn))
    best = shrunk(agent, [Turn(), Turn(tools=TOOL, at="tool-running", by="kill"), *ENDING]).best
    assert (best.finding.rule, count_faults(best.actions)) == ("nothing-pending", 1)


def test_it_stops_when_its_time_is_up_and_keeps_the_best_so_far():
    agent = Pretend(nothing_pending=killed_in_tool)
    actions = [Turn(), Turn(), Turn(tools=TOOL, at="tool-running", by="kill"), *ENDING]
    shrinker = shrunk(agent, actions, seconds=3)
    assert not shrinker.finished
    assert len(agent.executed) == 3
    assert len(shrinker.best.actions) < len(actions)


def test_any_generated_scenario_shrinks_to_one_turn_if_any_turn_will_do():
    for scenario in islice(generate_scenarios(Scope("ws", 2), 3), 40):
        agent = Pretend(replay_whole=lambda action, _: isinstance(action, Turn))
        best = shrunk(agent, scenario.step).best
        assert count_turns(best.actions) <= 2
        assert count_faults(best.actions) == 0


@pytest.mark.parametrize(
    "step",
    [
        Turn(tools=TOOL, subagent=True),
        Turn(plan=True),
        Turn(first_owner=True),
        Turn(tools=TOOL, emoji="odd", result_size=240_000),
        Turn(attach=("huge-image",)),
        Turn(at="model-asked", by="context-too-long"),
        Turn(tools=TOOL, at="permission", by="deny"),
        Recover(cwd="moved", other_server=True, same_minute=True, measure=True),
        steps.ListSessions(optional=True),
    ],
)
def test_each_field_goes_from_a_step_that_has_to_stay(step):
    agent = Pretend(replay_whole=lambda action, before: len(before) == 1 and type(action) is type(step))
    assert shrunk(agent, [Turn(), step, Recover()]).best.actions[1] == type(step)()


def test_a_step_gives_way_to_the_stop_that_it_holds():
    for step in (steps.DamageFiles(kind="gone"), steps.Close(), Recover(cwd="moved")):
        agent = Pretend(load_succeeds=lambda action, _, step=step: action == step or isinstance(action, Stop))
        assert shrunk(agent, [Turn(), step, *ENDING[:2]]).best.actions[1] == Stop()


def test_emoji_stay_where_they_matter():
    def trips(action, _):
        return isinstance(action, Turn) and action.emoji and action.result_size > 60_000

    turn = Turn(tools=TOOL, thought="hm", emoji="odd", prompt_size=2000, result_size=240_000)
    best = shrunk(Pretend(context_accepted=trips), [Turn(), turn, *ENDING]).best
    assert best.actions == (Turn(tools=TOOL, emoji="odd", result_size=66_000), Recover())


def test_no_candidate_raises():
    for scenario in [*catalogue(), *on_request(), *islice(generate_scenarios(Scope("ws", 2), 4), 60)]:
        actions = tuple(scenario.actions())
        assert len([*shrink_steps.plainer(actions)]) == 4
        for place in range(len(actions)):
            assert actions not in [*shrink_steps.without(actions, [place])]
            assert actions not in [*shrink_steps.with_simpler_step(actions, place)]
