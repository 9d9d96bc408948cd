"""The examples on Redis and PostgreSQL. tests/real has the whole catalogue."""

import pytest

from certification.rig import assert_recovered, scenario_runner
from isolation.machines import only, run_on
from services.databases import PROGRAMS, example_options
from variants import DEFECTS


@pytest.mark.parametrize("database", PROGRAMS)
def test_the_example_recovers(database):
    with scenario_runner(example_options(database)) as run:
        for result, history in run(["kill-after-turn", "body-truncated"]):
            assert_recovered(result, history)


@pytest.mark.parametrize(("database", "name"), [("redis", "stops-at-bad-entry"), ("postgres", "throws-on-bodiless")])
def test_a_defect_breaks_exactly_its_rules(database, name):
    with scenario_runner(example_options(database, name)) as run:
        [(result, _)] = run(DEFECTS[name].scenarios)
    assert (result.status, {finding.rule for finding in result.findings}) == ("failed", DEFECTS[name].breaks)


@pytest.mark.parametrize("best", ["landlock", "container"])
def test_postgres_without_namespaces_for_an_ordinary_user_and_for_root(tmp_path, best):
    ran = run_on(best, tmp_path, *only("kill-after-turn"), *example_options("postgres"))
    assert ran.statuses == {"kill-after-turn": "passed"}, ran.said
