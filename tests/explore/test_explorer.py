from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice

import pytest

from acp_recovery.explore.causes import Causes
from acp_recovery.explore.explorer import Explorer
from acp_recovery.explore.generate import generate_scenarios
from acp_recovery.explore.shrinker import Failure
from acp_recovery.results import Result
from acp_recovery.run.pool import PoolClosed
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import Damage, Recover, Turn
from acp_recovery.scenario.traits import scenario_of
from explore.pretend import Pretend, killed_in_tool

NUMBER = 60


@cache
def generated():
    return list(islice(generate_scenarios(Scope(), 0), NUMBER))


def explored(agent, *, workers=1, scenarios=None, **options):
    explorer = Explorer(iter(scenarios or generated()), agent, **options)
    with ThreadPoolExecutor(workers) as threads:
        for future in [threads.submit(explorer.work) for _ in range(workers)]:
            future.result()
    explorer.causes.add_the_rest()
    return explorer


def damaged(action, _):
    return isinstance(action, Damage)


def test_any_number_of_workers_tries_the_same_scenarios():
    agent = Pretend()
    explored(agent, workers=4, scenarios=islice(generate_scenarios(Scope(), 0), 20))
    assert len(agent.executed) == 20
    assert set(agent.executed) == set(generated()[:20])


@pytest.mark.parametrize("workers", [1, 3])
def test_failures_are_grouped_by_cause_and_one_rule_may_have_two(workers):
    agent = Pretend(nothing_pending=lambda *step: killed_in_tool(*step) or damaged(*step), load_succeeds=damaged)
    explorer = explored(agent, workers=workers)
    causes = explorer.causes.found
    assert sorted(causes) == ["load-succeeds.damage", "nothing-pending.broken-turn", "nothing-pending.damage"]
    assert all(cause.shrunk and cause.times > 3 for cause in causes.values())
    assert explorer.stats.statuses.total() == NUMBER
    # Far fewer than shrinking each failure would take.
    assert explorer.stats.shrinking_runs < 80


def test_failures_that_come_while_one_is_shrunk_are_all_counted():
    agent, causes = Pretend(load_succeeds=damaged), Causes()
    failures = [
        Failure(each, done, *done.result.findings) for each in generated() if (done := agent(each)).result.findings
    ]
    for failure in failures:
        causes.note(failure)
    causes.take()
    smallest = scenario_of([Turn(), Turn(), Damage(kind="truncated"), Recover()])
    cause = causes.add(Failure(smallest, done := agent(smallest), *done.result.findings), shrunk=True)
    assert cause.times == sum(map(cause.explains, failures)) > 9


def test_a_known_cause_keeps_its_name_and_hides_no_other():
    agent = Pretend(load_succeeds=lambda *step: killed_in_tool(*step) or damaged(*step))
    causes = explored(agent, causes=Causes(known=["body-missing", "load-succeeds.damage"])).causes.found
    shrunk = {name: cause.shrunk for name, cause in causes.items()}
    assert shrunk == {"load-succeeds.damage": False, "load-succeeds.broken-turn": True}


def test_a_rule_that_a_baseline_accepts_is_reported_but_not_shrunk():
    explorer = explored(Pretend(load_succeeds=damaged), causes=Causes(accepted={"load-succeeds"}.__contains__))
    assert [cause.failure.finding.rule for cause in explorer.causes.found.values()] == ["load-succeeds"]
    assert explorer.stats.shrinking_runs == 0


def test_a_failure_is_kept_when_the_exploration_stops_as_it_is_shrunk():
    agent = Pretend(load_succeeds=damaged)
    scenario = scenario_of([Turn(thought="a", answer="b", repeat=3), Damage(kind="nuls"), Recover()])

    def execute(each):
        if each != scenario:
            raise PoolClosed
        return agent(each)

    (cause,) = explored(execute, scenarios=[scenario]).causes.found.values()
    assert (cause.name, cause.shrunk, cause.failure.scenario) == ("load-succeeds.not-shrunk", False, scenario)


@pytest.mark.parametrize(("timeout", "status"), [(3600, "unfinished"), (0, "inconclusive")])
def test_a_scenario_that_outlasts_the_timeout_is_not_dropped_in_silence(timeout, status):
    def hang(_):
        raise PoolClosed

    assert explored(hang, timeout=timeout).stats.statuses == {status: 1}


def test_inconclusive_scenarios_are_grouped_and_a_fault_that_misses_is_a_skip():
    reasons = iter(["Turn 2 ended in error 500.", "Turn 17 ended in error 500.", "The fault did not land: turn 1."])

    def execute(_):
        return JobResult(Result(scenario="", status="inconclusive", reason=next(reasons)), b"")

    stats = explored(execute, scenarios=[scenario_of([Turn()] * turns) for turns in (3, 2, 1)]).stats
    assert stats.statuses == {"inconclusive": 2, "skipped": 1}
    assert [(group.times, len(group.scenario.step)) for group in stats.inconclusive.values()] == [(2, 2)]
