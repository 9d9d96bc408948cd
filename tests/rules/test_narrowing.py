"""From damage to all metadata at once to the one file that matters."""

import asyncio

import pytest

from acp_recovery.history import events as ev
from acp_recovery.rules.judge import judge
from acp_recovery.run.narrowing import Narrowing
from acp_recovery.scenario import steps
from acp_recovery.subject import Job
from rules.builder import error, two_turns

FILES = frozenset("abcdefg")
JOB = Job(ev.Header(scenario="s"), steps.Scenario(step=(steps.Turn(), steps.DamageFiles(kind="emptied"))), 1)


def narrowed(fails, gives_up=lambda files: False):
    """The result, where the load `fails` for some sets of damaged files."""

    async def attempt(job):
        files = FILES if job.only_files is None else job.only_files
        history = two_turns().damage_files("emptied", paths=sorted(files)) if files else two_turns()
        if gives_up(files):
            history.add(ev.Abandoned(status="inconclusive", reason="No room."))
        else:
            history.restore().respond(error=error()) if fails(files) else history.load()
        return ev.History(history.header, history.events)

    async def run():
        history, evidence = await Narrowing(attempt).narrow(JOB, await attempt(JOB))
        return judge(ev.History(history.header, history.events + evidence))

    return asyncio.run(run())


@pytest.mark.parametrize("culprit", sorted(FILES))
def test_the_one_file_is_named(culprit):
    (finding,) = narrowed(lambda files: culprit in files).errors
    assert finding.message.endswith(f'The one damaged file is "{culprit}".')


def test_what_takes_two_files_is_excused_and_hides_no_other():
    result = narrowed(lambda files: {"a", "b"} <= files)
    assert (result.status, [excuse.rule for excuse in result.excuses]) == ("passed", ["load-succeeds"])
    assert '"f"' in narrowed(lambda files: {"a", "b"} <= files or "f" in files).errors[0].message


def test_no_file_is_blamed_for_what_happens_without_damage():
    assert "damaged file" not in narrowed(lambda files: True).errors[0].message


def test_a_run_that_shows_nothing_excuses_nothing():
    assert narrowed(lambda files: "a" in files, gives_up=lambda files: 0 < len(files) < len(FILES)).status == "failed"
