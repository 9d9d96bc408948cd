"""The agents that only a combination of faults catches. tests/benchmarks/exploring.py has `explore` find them."""

import runpy
from pathlib import Path

import pytest

COMBINATIONS = runpy.run_path(str(Path(__file__).parents[2] / "fixtures/combinations/combinations.py"))["COMBINATIONS"]


@pytest.mark.parametrize("variant", COMBINATIONS.values(), ids=COMBINATIONS)
def test_its_scenario_shows_its_defect(cli, variant):
    ran = cli("run", "--scenario", *variant.scenarios, *variant.options)
    assert ran.status == 1
    assert {finding["rule"] for finding in ran.report["results"][0]["findings"]} == variant.breaks
