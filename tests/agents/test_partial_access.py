"""Agents that the suite can reach only in part get a true verdict on that part, and no more."""

import pytest

from agents.rig import Rig, broken, fake

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("quirks", [["StoresOutside"], ["StoresOutside", "KeepsAnIndex"]], ids="+".join)
def test_a_store_out_of_reach_passes_restarts_and_no_store_fault(agent, quirks):
    rig = agent(*quirks)
    facts = rig.preflight(test_store=True).facts
    assert not facts.store_in_sandbox
    # Twice, because the second would start from a copy of the sandbox, which lacks this store.
    assert [rig.run("restart-clean", facts).status for _ in range(2)] == ["passed", "passed"]
    assert rig.run("body-missing", facts).status == "inconclusive"
    assert rig.run("disk-full", facts).status in ("inconclusive", "skipped")


def test_a_store_that_cannot_be_read_still_suffers_the_faults_that_need_no_records(agent):
    rig = agent("WritesUtf16", "KeepsAnIndex")
    facts = rig.preflight(test_store=True).facts
    assert (facts.opaque_store, facts.store_in_sandbox) == (True, True)
    assert "load-succeeds" in broken(rig.run("torn-tail", facts))
    for scenario in ("body-missing", "tail-lost", "metadata-gone", "header-gone"):
        result = rig.run(scenario, facts)
        assert (result.status, "add [store]" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("quirk", "phrase"),
    [("CorruptsItsArchive", "has a gzip frame at byte"), ("PadsItsArchive", "expands to more than 256 MiB")],
)
def test_an_archive_that_cannot_be_read_is_one_message_and_no_pass(cli, tmp_path, quirk, phrase):
    ran = cli("run", "--scenario", "body-missing", "--scenario", "body-null", "--", *fake(tmp_path, quirk))
    assert (ran.report["verdict"], {each["status"] for each in ran.report["results"]}) == (
        "inconclusive",
        {"inconclusive"},
    )
    [reason] = {result["reason"] for result in ran.report["results"]}
    assert f"home/sessions/copy.gz {phrase}" in reason


def test_a_store_in_the_cache_is_found_and_shared_with_no_other_scenario(tmp_path):
    with Rig("--", *fake(tmp_path, "StoresInCache", "KeepsAnIndex")) as rig:
        facts = rig.preflight(test_store=True).facts
        assert facts.stores_in_cache
        assert [rig.run("restart-clean", facts).status for _ in range(2)] == ["passed", "passed"]
        assert "load-succeeds" in broken(rig.run("body-truncated", facts))
