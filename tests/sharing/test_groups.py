from itertools import combinations

import pytest

from acp_recovery.agents.sharing.stages import can_share, own_turns, stages_of
from acp_recovery.agents.subject import AgentSubject
from acp_recovery.history.events import AgentFacts
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.scenario.catalogue import catalogue
from acp_recovery.scenario.steps import SECOND_TRY, Scenario, Stop, Turn, Verify
from agents.rig import read_options

SCENARIOS = {scenario.id: scenario for scenario in catalogue()}
FACTS = AgentFacts(capabilities=Capabilities(version=1, load=True, resume=True), asks_permission=True)
ALONE = {
    "earn a level": "restart-clean kill-after-turn kill-during-tool body-missing body-truncated",
    "depend on timing": "kill-at-tool-start torn-tail torn-tail-nuls torn-tail-no-newline tail-lost disk-full "
    "disk-full-then-restart load-in-same-minute",
    "change what all sessions have": "settings-changed project-path-differs upgrade metadata-cut-short "
    "metadata-emptied metadata-gone metadata-stale",
    "need the same connection twice": "retry-prompt-after-drop",
}


def groups(scenarios, *words):
    subject = AgentSubject(read_options(*words), print)
    return subject.groups([subject.job(scenario, FACTS) for scenario in scenarios])


def test_which_scenarios_always_run_alone():
    assert {name for name, each in SCENARIOS.items() if not can_share(each)} == set(" ".join(ALONE.values()).split())


def test_a_long_or_large_scenario_runs_alone():
    assert not can_share(Scenario(step=(Turn(answer_size=5_000_000), Stop(), Verify())))
    assert not can_share(Scenario(step=(Turn(repeat=600), Stop(), Verify())))


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [
        ("model-error", [True, True, True]),
        ("kill-twice", [False, False, True, True]),
        ("kill-during-replay", [True, False, True, True]),
        ("load-from-elsewhere", [True, False, True]),
        ("two-owners", [False, True]),
        ("body-null", [True, False, True, True]),
    ],
)
def test_a_stage_that_does_not_end_with_a_close_has_its_own_process(name, is_shared):
    stages = list(stages_of(SCENARIOS[name]))
    assert [stage.is_shared for stage in stages] == is_shared
    assert [each for stage in stages for each in (*stage.actions, *[Stop()] * stage.stops)] == SCENARIOS[name].actions()


def test_the_scenarios_of_a_group_have_turns_of_their_own_and_witnesses_at_both_ends():
    longest = [Scenario(id=f"long-{n}", step=(Turn(repeat=348), Stop(), Verify())) for n in range(20)]
    for group in groups(SCENARIOS.values()) + groups(longest):
        turns = [set(own_turns(job)) for job in group.jobs]
        assert all(one.isdisjoint(other) for one, other in combinations(turns, 2))
        assert max(set().union(*turns)) < SECOND_TRY - 20
        assert [group.jobs[1].scenario, group.jobs[-1].scenario] == [job.scenario for job in group.witnesses]
        assert not any(job.header.is_shared for job in group.witnesses)


def test_the_order_of_the_jobs_changes_no_group():
    def names(scenarios):
        return sorted([job.header.scenario for job in group.jobs] for group in groups(scenarios))

    assert names(SCENARIOS.values()) == names(reversed(SCENARIOS.values())) != []


@pytest.mark.parametrize("words", [["--isolate"], ["--transport", "ws"], ["--model", "own", "--network"]])
def test_options_under_which_nothing_is_shared(words):
    assert groups(SCENARIOS.values(), *words) == []


def test_a_few_scenarios_run_alone():
    assert groups([SCENARIOS[name] for name in ("model-error", "parallel-tools", "two-sessions")]) == []
