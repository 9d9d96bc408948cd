"""What the suite makes of a driver that misbehaves, and of a scenario that cannot be carried out."""

import pytest
from msgspec.structs import replace

from acp_recovery.scenario.client_steps import Choose, ClientScenario, ClientTurn, Fault, Forget, Restart, Verify
from clients.client_rig import REFERENCE, rules_broken, run_client

OPENS = """read line; echo '{"jsonrpc": "2.0", "id": 1, "result": {}}'; read line; """
ONE_TURN = ClientScenario(step=(ClientTurn(),))
AFTER_A_FAULT = ClientScenario(step=(Forget(), ClientTurn()))


def shell(script):
    return replace(REFERENCE, command=("/bin/sh", "-c", script))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo Starting...; cat", "a line to stdout that is not JSON: Starting..."),
        ("""read line; echo '{"jsonrpc": "2.0", "id": 1, "error": {"message": "no licence"}}'; cat""", "no licence"),
        (OPENS + """echo '{"jsonrpc": "2.0", "method": "outputs"}'; cat""", 'The driver sent "outputs"'),
        (OPENS + """echo '{"jsonrpc": "2.0", "id": 2, "result": {}}'; cat""", "before any fault: no prompt was sent"),
        (OPENS + """echo '{"jsonrpc": "2.0", "method": "tool", "params": {"id": "a"}}'; cat""", "`pending` must be"),
        (OPENS + "exit 4", "Turn 1 did not end. It exited with status 4."),
    ],
)
def test_a_driver_that_fails_with_no_fault_leaves_the_client_unjudged(script, reason):
    result = run_client(shell(script), ONE_TURN)
    assert (result.status, result.findings) == ("inconclusive", [])
    assert reason in result.reason


@pytest.mark.parametrize(("ending", "words"), [("exit 4", "took the client down"), ("cat >&2", "a timeout of 3 s")])
def test_a_turn_that_never_ends_after_a_fault_is_a_finding(ending, words):
    result = run_client(shell(OPENS + ending), AFTER_A_FAULT, timeout=3)
    assert rules_broken(result) == {"turn-settles"}
    assert words in result.findings[0].message


def test_a_fault_that_does_not_land_is_no_pass():
    result = run_client(REFERENCE, ClientScenario(step=(ClientTurn(), Fault(on="restore", effect="null"), Verify())))
    assert (result.status, "did not land" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("scenario", "feature"),
    [("miss-with-backlog", "backlog"), ("v2-miss", "v2"), ("ws-drop-in-prompt", "ws"), ("load-null", "load")],
)
def test_a_scenario_that_needs_a_missing_feature_is_skipped(scenario, feature):
    result = run_client(replace(REFERENCE, features=REFERENCE.features - {feature}), scenario)
    assert (result.status, result.exercised, feature in result.reason) == ("skipped", {}, True)


def test_a_driver_that_can_choose_no_setting_is_not_asked_to():
    result = run_client(replace(shell("exit 4"), features=frozenset({"load"})), "miss-with-settings")
    assert (result.status, result.reason) == ("skipped", "The client's features do not include mode or model.")


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        ('"error": {"message": "no such mode"}', "could not choose the mode: no such mode"),
        ('"result": {}', "never asked"),
    ],
)
def test_a_choice_that_does_not_reach_the_agent_is_no_pass(outcome, reason):
    driver = shell(OPENS + f"""echo '{{"jsonrpc": "2.0", "id": 2, {outcome}}}'; cat""")
    result = run_client(replace(driver, features=frozenset({"mode"})), ClientScenario(step=(Choose(),)))
    assert (result.status, reason in result.reason) == ("inconclusive", True), result.reason


def test_an_open_call_is_not_judged_without_the_end_of_a_finished_one():
    scenario = ClientScenario(step=(ClientTurn(), Fault(on="prompt", effect="die-mid-call"), Verify()))
    claimed, unclaimed = (run_client(each, scenario) for each in (REFERENCE, replace(REFERENCE, features=frozenset())))
    assert (claimed.status, "no finished call" in claimed.reason) == ("inconclusive", True)
    assert (unclaimed.status, "was not judged" in unclaimed.reason) == ("passed", True)
    assert "open-call-ended" not in {*claimed.exercised, *unclaimed.exercised}


def test_a_late_replay_does_not_land_on_a_restore_with_no_replay():
    steps = (ClientTurn(), Fault(on="restore", effect="late"), Restart(), Verify())
    result = run_client(REFERENCE, ClientScenario(offers=frozenset({"resume"}), step=steps))
    assert (result.status, "no history to send late" in result.reason) == ("inconclusive", True)


def test_the_reference_client_sets_a_choice_again_when_the_agent_dies_in_that():
    steps = (ClientTurn(), Choose(), ClientTurn(), Forget(), Fault(on="setting", effect="die"), Restart(), Verify())
    result = run_client(REFERENCE, ClientScenario(step=steps))
    assert (result.status, result.excuses, "settings-carried-over" in result.exercised) == ("passed", [], True)
