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
from acp_recovery.config.profile import Profile
from acp_recovery.config.target import Target
from acp_recovery.explore.features import obstacles
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.faults import DamageKind, Interruption, TearKind
from acp_recovery.history.events import AgentFacts
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import catalogue, dump_scenario
from acp_recovery.scenario.scope import FEATURES
from acp_recovery.scenario.strategies import Scope, scenarios
from acp_recovery.scenario.traits import count_faults, scenario_of, traits_of

ABLE = AgentFacts(capabilities=Capabilities(load=True, resume=True), asks_permission=True)


def drawn(scope, number, seed=0):
    return list(islice(generate_scenarios(scope, seed), number))


@pytest.fixture(scope="module")
def sample():
    return drawn(Scope("stdio", 2), 150) + drawn(Scope("ws", 2), 150, seed=1)


def of_type(kind, sample):
    return [step for scenario in sample for step in scenario.step if isinstance(step, kind)]


def test_every_fault_and_point_is_drawn(sample):
    turns = of_type(steps.Turn, sample)
    faults = {step.by for step in of_type(steps.Turn | steps.Stop | steps.Recover, sample)}
    assert faults == {*get_args(Interruption), "close", "cancel", "model-error", None}
    assert {turn.at for turn in turns} == {*get_args(steps.Point), None}
    assert {step.kind for step in of_type(steps.Damage, sample)} == set(get_args(DamageKind))
    assert {step.kind for step in of_type(steps.Tear, sample)} == set(get_args(TearKind))
    assert of_type(steps.Cut, sample)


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


@pytest.mark.parametrize(
    ("target", "facts"),
    [
        ({}, ABLE),
        ({"transport": "ws", "protocol": 2}, ABLE),
        ({"transport": "ws", "url": "ws://127.0.0.1:1/acp"}, ABLE),
        ({"model": "own"}, ABLE),
        ({}, AgentFacts(capabilities=Capabilities(resume=True), tool_works=False, store_problem="Compressed.")),
        ({}, AgentFacts(capabilities=Capabilities(load=True))),
    ],
)
def test_none_is_drawn_that_the_agent_would_skip(target, facts):
    target = Target(profile=Profile(command=("agent",)), **target)
    without = frozenset(obstacles(target, facts))
    for scenario in drawn(Scope(target.transport, target.protocol, without), 60):
        assert obstacle(scenario, target, facts, fills_disk=True) is None
        assert facts.tool_works or not any(turn.tools for turn in of_type(steps.Turn, [scenario]))


def test_a_scope_with_nothing_still_has_restarts():
    assert all(drawn(Scope(without=frozenset(FEATURES)), 30))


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
