import subprocess
import sys
import tomllib
import unicodedata
from itertools import islice
from typing import get_args

import msgspec
import pytest
from hypothesis import Phase, find, settings

from acp_recovery.agents.applicability import obstacle
from acp_recovery.config.profile import OwnTool, Profile
from acp_recovery.config.target import Target
from acp_recovery.explore.features import obstacles
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.faults import DamageKind, FileDamageKind, Interruption, TearKind
from acp_recovery.history.events import AgentFacts
from acp_recovery.protocol.requests import SESSION_METHODS, Capabilities
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import catalogue, dump_scenario
from acp_recovery.scenario.scope import FEATURES
from acp_recovery.scenario.strategies import Scope, scenarios
from acp_recovery.scenario.targets import intact_turns
from acp_recovery.scenario.traits import count_faults, scenario_of, traits_of, with_implied

CLAIMS = Capabilities(load=True, resume=True, images=True, stdio_mcp=True, methods=SESSION_METHODS)
ABLE = AgentFacts(capabilities=CLAIMS, asks_permission=True)
OWN_TOOLS = Profile(
    command=("agent",), subagent=OwnTool("task", {"text": "${prompt}"}), plan=OwnTool("todo", {"text": "${text}"})
)


def drawn(scope, number, seed=0):
    return list(islice(generate_scenarios(scope, seed), number))


@pytest.fixture(scope="module")
def sample():
    return drawn(Scope("stdio", 2), 150) + drawn(Scope("ws", 2), 150, seed=1) + drawn(Scope("http", 2), 100, seed=2)


def of_type(kind, sample):
    return [step for scenario in sample for step in scenario.step if isinstance(step, kind)]


def test_every_fault_and_point_is_drawn(sample):
    turns = of_type(steps.Turn, sample)
    faults = {step.by for step in of_type(steps.Turn | steps.Stop | steps.Recover, sample)}
    assert faults == {*get_args(Interruption), *steps.TURN_FAULTS, "close", None}
    assert {turn.at for turn in turns} == {*get_args(steps.Point), None}
    assert {step.kind for step in of_type(steps.Damage, sample)} == set(get_args(DamageKind))
    assert {step.kind for step in of_type(steps.Tear, sample)} == set(get_args(TearKind))
    assert of_type(steps.Cut, sample)
    assert {step.kind for step in of_type(steps.DamageFiles, sample)} == set(get_args(FileDamageKind))


def test_every_field_of_a_turn_and_a_recovery_is_drawn_but_measure(sample):
    for kind, never in ((steps.Turn, set()), (steps.Recover, {"measure"})):
        given = {key for step in of_type(kind, sample) for key in msgspec.to_builtins(step)}
        assert set(kind.__struct_fields__) - given == never


def test_a_thought_may_come_just_before_the_last_restart(sample):
    def before_last_stop(actions):
        return actions[max((at for at, step in enumerate(actions) if isinstance(step, steps.Stop)), default=1) - 1]

    assert sum(bool(getattr(before_last_stop(scenario.step), "thought", "")) for scenario in sample) > 20


def test_most_scenarios_have_a_crash_or_a_damaged_record(sample):
    usual = [each for each in sample if traits_of(each.step) & {"kill", "drop", "broken-turn", "damage", "torn"}]
    assert len(usual) > 0.6 * len(sample)


def test_each_step_has_something_to_land_on(sample):
    for scenario in sample:
        assert len(of_type(steps.DamageFiles, [scenario])) <= 1
        for place, step in enumerate(scenario.step):
            before = scenario.step[:place]
            played = [turn for turn in before if isinstance(turn, steps.Turn) for _ in range(turn.repeat)]
            deleted = {each.session for each in before if isinstance(each, steps.Delete)}
            match step:
                case steps.Damage() if step.of != "every-message":
                    target = played[step.turn - 1]
                    assert not target.may_fail
                    assert target.session not in deleted
                    assert not target.subagent or step.of in ("prompt", "answer")
                case steps.DamageFiles():
                    assert sum(turn.session == step.session and not turn.may_fail for turn in played) > 1
                    assert step.kind != "stale" or (played[-1].session, played[-1].may_fail) == (step.session, False)
                case steps.Retry():
                    assert played[-1].session not in deleted
                case steps.Clear():
                    assert (scenario.step[place + 1].session, scenario.step[place + 1].may_fail) == ("main", False)
                case steps.Turn() if "huge-image" in step.attach:
                    assert step.at is None


def test_a_turn_is_no_target_once_a_step_may_have_taken_it():
    played = [steps.Turn(repeat=2), steps.Turn(session="other"), steps.Turn(at="model-asked", by="cancel")]
    for step, left in [
        (steps.Stop(), [1, 2, 3]),
        (steps.Damage(kind="nuls", turn=1), [2, 3]),
        (steps.Tear(), [1]),
        (steps.Cut(keep=1), []),
        (steps.Clear(), [3]),
        (steps.Delete(session="other"), [1, 2]),
        (steps.DamageFiles(kind="gone"), [1, 2, 3]),
        (steps.DamageFiles(kind="gone", of="transcript"), [3]),
    ]:
        assert list(intact_turns([*played, step, steps.Turn()])) == [*left, 5]


@pytest.mark.parametrize(
    ("step", "traits", "implied", "faults"),
    [
        (steps.Turn(at="model-asked", by="model-error"), {"model-error"}, set(), 1),
        (steps.Turn(at="model-asked", by="kill"), {"broken-turn"}, {"kill"}, 1),
        (steps.Turn(at="model-asked", by="empty-answer"), {"empty-answer"}, set(), 1),
        (steps.Turn(attach=("huge-image",)), {"huge-image"}, {"attachment"}, 1),
        (steps.Turn(answer_size=100, emoji="odd"), {"emoji", "large"}, {"text"}, 0),
        (steps.Recover(cwd="moved"), {"moved"}, set(), 1),
        (steps.Fork(), {"fork"}, {"two-sessions"}, 0),
        (steps.DamageFiles(kind="stale"), {"damaged-metadata"}, {"kill"}, 1),
        (steps.Stop(by="close"), set(), set(), 0),
    ],
)
def test_the_traits_that_name_a_cause(step, traits, implied, faults):
    found = traits_of([steps.Turn(), step])
    assert (found, with_implied(found) - found, count_faults([step])) == (traits, implied, faults)


def test_they_hold_all_that_the_catalogue_holds_but_an_upgrade(sample):
    def traits(scenarios):
        return {trait for scenario in scenarios for trait in traits_of(scenario.actions())}

    assert traits(catalogue()) - traits(sample) == {"upgrade"}
    assert max(count_faults(scenario.step) for scenario in sample) >= 3


def test_sizes_lie_on_both_sides_of_the_usual_limits(sample):
    sizes = {turn.largest for turn in of_type(steps.Turn, sample)}
    for limit in (64 * 1024, 256 * 1024, 2048 * 1024):
        assert {size > limit for size in sizes if abs(size - limit) <= 1000} == {False, True}


def test_text_comes_in_many_scripts(sample):
    letters = {letter for turn in of_type(steps.Turn, sample) for letter in turn.prompt[:50] if letter.isalpha()}
    scripts = {unicodedata.name(letter).split()[0] for letter in letters}
    assert scripts >= {"LATIN", "CYRILLIC", "GREEK", "HEBREW", "ARABIC", "THAI", "BENGALI", "CJK"}


def test_each_survives_its_file(sample):
    for scenario in sample:
        assert msgspec.convert(tomllib.loads(dump_scenario(scenario)), steps.Scenario) == scenario


def test_racy_is_for_a_fault_that_may_land_as_a_tool_starts():
    tool = (("ok",),)
    assert scenario_of([steps.Turn(tools=tool, at="event", by="kill")]).racy
    assert not scenario_of([steps.Turn(at="event", by="kill")]).racy
    assert [s.id for s in catalogue() if scenario_of(s.actions()).racy != s.racy] == []


def test_levels_are_those_of_the_catalogue():
    assert [s.id for s in catalogue() if scenario_of(s.actions()).level != s.level] == []


def test_what_needs_the_process_does_so_in_the_catalogue_too():
    assert [s.id for s in catalogue() if scenario_of(s.actions()).needs_process > s.needs_process] == []
    assert scenario_of([steps.Turn(), steps.Clear()]).needs_process
    assert scenario_of([steps.Turn(), steps.Recover(cwd="moved")]).needs_process


@pytest.mark.parametrize(
    ("target", "facts"),
    [
        ({}, ABLE),
        ({"transport": "ws", "protocol": 2}, ABLE),
        ({"transport": "ws", "url": "ws://127.0.0.1:1/acp"}, ABLE),
        ({"transport": "http", "url": "http://127.0.0.1:1/acp"}, ABLE),
        ({"model": "own"}, ABLE),
        ({"profile": Profile(command=("agent",))}, ABLE),
        ({}, AgentFacts(capabilities=CLAIMS, tool_works=False)),
        ({}, AgentFacts(capabilities=Capabilities(resume=True), tool_works=False, store_problem="Compressed.")),
        ({}, AgentFacts(capabilities=Capabilities(load=True))),
    ],
)
def test_none_is_drawn_that_the_agent_would_skip(target, facts):
    target = Target(**{"profile": OWN_TOOLS, **target})
    without = frozenset(obstacles(target, facts))
    for scenario in drawn(Scope(target.transport, target.protocol, without), 60):
        assert obstacle(scenario, target, facts, fills_disk=True) is None
        assert facts.tool_works or not any(turn.tools for turn in of_type(steps.Turn, [scenario]))


def test_a_scope_with_nothing_still_has_restarts():
    assert all(drawn(Scope(without=frozenset(FEATURES)), 30))


def test_a_feature_goes_with_what_it_needs():
    sample = drawn(Scope(without=frozenset({"damage", "tools"})), 60)
    assert of_type(steps.DamageFiles, sample) == []
    assert not any(turn.subagent or turn.by == "deny" for turn in of_type(steps.Turn, sample))


def test_an_unknown_feature_is_refused():
    with pytest.raises(ValueError, match='"damages" is not a feature'):
        Scope(without=frozenset({"damages"}))


def test_a_seed_gives_the_same_scenarios_in_another_process_and_leaves_no_file(tmp_path):
    program = (
        "from acp_recovery.explore.generate import *\n"
        "print(ascii([scenario for scenario, _ in zip(generate_scenarios(Scope(), 7), range(10))]))"
    )
    there = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert there.strip() == ascii(drawn(Scope(), 10, seed=7)) != ascii(drawn(Scope(), 10, seed=8))
    assert list(tmp_path.iterdir()) == []


def test_hypothesis_can_search_them():
    quick = settings(database=None, derandomize=True, phases=[Phase.generate])
    assert find(scenarios(), lambda scenario: scenario.level == "damage", settings=quick).level == "damage"
