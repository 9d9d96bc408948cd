"""Faults through [store] land in the real store, or nothing passes."""

import pytest

from acp_recovery.history import events as ev
from agents.rig import SHORT, Rig, broken
from services.toys import set_modes, toy_options

pytestmark = pytest.mark.slow


def facts_of(rig):
    preflight = rig.preflight(test_store=True)
    assert (preflight.problem, preflight.facts.store_problem) == ("", "")
    return preflight.facts


def changed(rig):
    faults = (event for event in rig.history.events if isinstance(event, ev.Fault))
    return sorted(change.path.partition("/")[0] for fault in faults for change in fault.changes)


def test_the_export_is_damaged_and_never_the_files_of_the_service(toy_rig):
    rig = toy_rig()
    facts = facts_of(rig)
    assert (facts.export, facts.store_in_sandbox) == (ev.Export("service", beside_files=False, rows=True), False)
    for scenario in ("body-missing", "record-garbled", "nuls-in-middle"):
        assert (rig.run(scenario, facts).status, changed(rig)) == ("passed", ["exported-rows"])
    for scenario in ("torn-tail", "tail-lost", "disk-full", "transcript-gone", "header-gone"):
        result = rig.run(scenario, facts)
        assert (result.status, result.agent_starts) == ("skipped", 0)
        assert "in a service" in result.reason


def test_an_agent_that_fails_at_damage_is_still_judged(toy_rig):
    rig = toy_rig("strict")
    assert broken(rig.run("body-truncated", facts_of(rig))).keys() == {"load-succeeds"}


@pytest.mark.parametrize(
    ("mode", "phrases"),
    [
        ("export-fails", ["The export under [store] exited with status 1", "no such table"]),
        ("export-hangs", ["The export under [store] did not end in 2 s", "toy export: at work"]),
        ("export-idles", ["wrote nothing to ${folder}", "toy export: at work"]),
        ("export-encodes", ["wrote nothing of the conversation"]),
        ("export-junk", ['of "rows.jsonl" is not JSON', "toy export: at work"]),
        ("import-fails", ["The import under [store] exited with status 1", "no such table"]),
        ("import-hangs", ["The import under [store] did not end in 2 s", "toy import: at work"]),
        ("import-idles", ["did not store what it was given", "still has the", "toy import: at work"]),
        ("import-adds", ["did not store what it was given", "more often"]),
        ("persists-outside", ["scenarios would damage each other's sessions"]),
    ],
)
def test_a_command_that_does_not_do_its_job_stops_the_run(toy_rig, mode, phrases):
    problem = toy_rig(mode).preflight(test_store=True, timeout=SHORT if "hangs" in mode else 60).problem
    assert [phrase for phrase in phrases if phrase not in problem] == [], problem


@pytest.mark.parametrize(
    ("modes", "phrase"),
    [("audits", "not the whole store"), ("audits only-json", "not the whole store"), ("no-ids", "lose something")],
)
def test_an_export_of_the_wrong_records_neither_passes_nor_fails_the_agent(toy_rig, modes, phrase):
    rig = toy_rig(modes)
    result = rig.run("body-missing", rig.preflight(test_store=True).facts)
    assert result.status == "inconclusive"
    assert phrase in result.reason


def test_what_the_database_refuses_is_skipped_and_what_it_drops_in_silence_is_not(toy_rig):
    rig = toy_rig("only-json", "a-set")
    facts = facts_of(rig)
    assert rig.run("body-missing", facts).status == "passed"
    for scenario, phrase in (("body-truncated", "JSONDecodeError"), ("duplicate-result", "keeps one copy")):
        result = rig.run(scenario, facts)
        assert (result.status, changed(rig)) == ("skipped", [])
        assert phrase in result.reason
    for mode in ("drops-nuls", "import-fails", "import-idles"):
        result = toy_rig(mode).run("nuls-in-middle", facts)
        assert (result.status, result.unjudged, changed(rig)) == ("inconclusive", True, [])


def test_files_and_a_database_are_both_damaged(toy_rig):
    rig = toy_rig("in-both", "strict")
    facts = facts_of(rig)
    assert broken(rig.run("body-truncated", facts)).keys() == {"load-succeeds"}
    assert changed(rig) == ["exported-rows", "home"]
    rig.run("torn-tail", facts)
    assert changed(rig) == ["home"]


def test_a_service_without_store(tmp_path):
    with Rig(*toy_options(tmp_path, store=None)) as rig:
        for mode in ("in-server", "in-both"):
            set_modes(tmp_path, mode)
            result = rig.run("body-missing", rig.preflight(test_store=True).facts)
            assert result.status == "inconclusive"
            assert "[store]" in result.reason
        set_modes(tmp_path, "in-files")
        facts = facts_of(rig)
        for _ in range(2):
            rig.run("body-missing", facts)
            assert (changed(rig), rig.history.starts) == (["home"], 3)


def test_store_without_a_service(tmp_path):
    with Rig(*toy_options(tmp_path, "encrypted", service=None)) as rig:
        facts = facts_of(rig)
        assert facts.export == ev.Export("opaque", beside_files=False, rows=False)
        assert (rig.run("body-truncated", facts).status, changed(rig)) == ("passed", ["exported"])
        # Its files are the transcript, although that shows no message, and the key.
        assert rig.run("metadata-gone", facts).status == "skipped"
        assert (rig.run("tail-lost", facts).status, changed(rig)) == ("passed", ["exported"])
        for scenario in ("transcript-gone", "torn-tail"):
            rig.run(scenario, facts)
            assert changed(rig) == ["home"]
        set_modes(tmp_path, "encrypted", "strict")
        assert broken(rig.run("body-truncated", facts)).keys() == {"load-succeeds"}
        set_modes(tmp_path, "encrypted", "logs")
        assert facts_of(rig).export == ev.Export("opaque", beside_files=True, rows=False)


def test_store_for_files_that_the_suite_can_read(tmp_path):
    copy = {"export": 'cp ~/sessions/* "$0"', "import": 'cp "$0"/* ~/sessions'}
    store = {verb: ["sh", "-c", script, "${folder}"] for verb, script in copy.items()}
    with Rig(*toy_options(tmp_path, "in-files", service=None, store=store)) as rig:
        facts = facts_of(rig)
        assert facts.export == ev.Export("files", beside_files=True, rows=False)
        assert broken(rig.run("body-truncated", facts)).keys() == {"load-succeeds"}
