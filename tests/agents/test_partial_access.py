"""Agents that the suite can reach only in part get a true verdict on that part, and no more."""

import pytest

from agents.rig import Rig, broken, fake

CONTEXT_RULES = {"context-whole", "context-paired", "context-accepted"}


def test_an_own_model_is_judged_on_the_wire_alone(cli, tmp_path):
    chosen = ["--scenario", "restart-clean", "--scenario", "kill-after-turn", "--scenario", "kill-during-tool"]
    ran = cli("run", "--model", "own", *chosen, "-n", 0, "--", *fake(tmp_path, "OwnModel"))
    results = {result["scenario"]: result for result in ran.report["results"]}
    assert (ran.status, ran.report["verdict"], ran.report["certified_level"]) == (0, "passed", "none")
    assert results["kill-during-tool"]["status"] == "skipped"
    assert results["restart-clean"]["exercised"]["replay-whole"] > 0
    assert not CONTEXT_RULES & results["restart-clean"]["exercised"].keys()
    assert "wire only" in ran.stdout
    assert any("wire only" in limit for limit in ran.report["run"]["limits"])


def test_an_own_model_whose_answer_is_lost_fails(tmp_path):
    with Rig("--model", "own", "--", *fake(tmp_path, "OwnModel", "LosesAnAnswer")) as rig:
        findings = broken(rig.run("restart-clean", rig.preflight().facts))
    assert list(findings) == ["replay-whole"]
    assert "answer of turn 2" in findings["replay-whole"]


def test_an_agent_with_resume_alone_is_recovered_by_resume(cli, tmp_path):
    ran = cli("run", "--scenario", "restart-clean", "--", *fake(tmp_path, "ResumesOnly"))
    exercised = ran.report["results"][0]["exercised"]
    assert ran.status == 0
    assert {"resume-silent", "context-whole"} <= exercised.keys()
    assert not {"replay-whole", "tools-replayed", "nothing-pending"} & exercised.keys()
    assert any("replay rules were not exercised" in limit for limit in ran.report["run"]["limits"])


@pytest.mark.parametrize("quirks", [["StoresOutside"], ["StoresOutside", "KeepsAnIndex"], ["Compresses"]], ids="+".join)
def test_a_store_out_of_reach_passes_restarts_and_no_store_fault(agent, quirks):
    rig = agent(*quirks)
    facts = rig.preflight(test_store=True).facts
    assert not facts.store_in_sandbox
    # Twice, because the second would start from a copy of the sandbox, which lacks this store.
    assert [rig.run("restart-clean", facts).status for _ in range(2)] == ["passed", "passed"]
    assert rig.run("body-missing", facts).status == "inconclusive"
    assert rig.run("disk-full", facts).status in ("inconclusive", "skipped")


def test_a_store_in_the_cache_is_found_and_shared_with_no_other_scenario(tmp_path):
    with Rig("--", *fake(tmp_path, "StoresInCache", "KeepsAnIndex")) as rig:
        facts = rig.preflight(test_store=True).facts
        assert facts.stores_in_cache
        assert [rig.run("restart-clean", facts).status for _ in range(2)] == ["passed", "passed"]
        assert "load-succeeds" in broken(rig.run("body-truncated", facts))
