"""Agents that use the client's terminal and files, from the preflight to the verdict."""

import pytest

from acp_recovery.history.file import dump_history
from acp_recovery.scenario import steps
from agents.rig import Rig, broken, fake
from certification.rig import skip_if_no_disk_can_be_filled

pytestmark = pytest.mark.slow

PROFILE = '[tool]\nname = "terminal"\narguments = {command = "sh", args = ["-c", "${script}"]}'


def test_a_run_and_doctor_say_what_the_profile_needs_and_then_the_tool_runs(cli, tmp_path):
    command = fake(tmp_path, "UsesTerminal")
    ran = cli("run", "--scenario", "kill-during-tool", "--", *command)
    assert ran.status == 3
    assert f"a [tool] table with {' and '.join(PROFILE.splitlines()[1:])}." in " ".join(ran.stdout.split())

    assert cli("doctor", "--write-profile", "mine.toml", "--", *command).status == 3
    again = cli("doctor", "--agent", "mine.toml")
    assert (again.status, "through its tool terminal in the client's terminal" in again.stdout) == (0, True)


def test_a_spelling_that_is_refused_is_named_and_fails_nobody(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(PROFILE)
    words = ["--agent", "mine.toml", "--", *fake(tmp_path, "LogsCommands")]
    for ran in (cli("doctor", *words), cli("run", "--scenario", "kill-during-tool", *words)):
        assert (ran.status, '"| tee commands.log"' in " ".join(ran.stdout.split())) == (3, True), ran.stdout


def test_a_refusal_that_the_agent_can_do_without_is_a_remark(agent):
    result = agent("LooksAtGit").run()
    assert (result.status, result.findings, '"git status"' in result.reason) == ("passed", [], True)


def test_a_load_that_fails_for_a_refusal_is_no_finding(agent):
    rig = agent("NeedsGit")
    result = rig.run()
    assert (result.status, result.findings, '"git status"' in result.reason) == ("inconclusive", [], True)
    assert '"git status"' in rig.preflight().problem
    assert '"git status"' in agent("NeedsGitSilently").preflight().problem


@pytest.mark.parametrize(
    ("quirk", "rules"), [("StoresThroughClient", set()), ("IgnoresFailedWrites", {"replay-whole"})]
)
def test_a_full_disk_reaches_a_store_that_the_client_writes(tmp_path, quirk, rules):
    with Rig("--", *fake(tmp_path, quirk)) as rig:
        result = rig.run("disk-full-then-restart", rig.preflight(test_store=True).facts)
    skip_if_no_disk_can_be_filled(result)
    assert (result.status, broken(result).keys() & {"replay-whole"}) == ("failed" if rules else "passed", rules)
    assert b"No space left on device" in dump_history(rig.history)


def test_a_history_does_not_hold_each_copy_of_such_a_store(agent):
    rig = agent("StoresThroughClient")
    result = rig.run(steps.Scenario(step=(steps.Turn(prompt_size=20_000), steps.Turn(repeat=30), steps.Recover())))
    assert (result.status, len(dump_history(rig.history)) < 500_000) == ("passed", True)
