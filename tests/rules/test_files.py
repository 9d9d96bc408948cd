"""Damage to whole files."""

import pytest

from acp_recovery.history import events as ev
from rules.builder import AgentHistory, answer, breaks, chunk, error, excused, holds, two_turns, user


@pytest.mark.parametrize("of", ["metadata", "header"])
def test_an_intact_transcript_still_loads(of):
    holds(two_turns().damage_files("cut-short", of).load().turn(), "replay-whole")
    breaks(two_turns().damage_files("cut-short", of).restore().respond(error=error()), "load-succeeds")
    breaks(two_turns().damage_files("cut-short", of).load([]), "replay-whole.missing")


@pytest.mark.parametrize("of", ["metadata", "header"])
def test_a_clear_error_after_a_removal_is_a_warning(of):
    breaks(two_turns().damage_files("gone", of).restore().respond(error=error()), "load-succeeds", warning=True)
    breaks(two_turns().damage_files("gone", of).restore().die(), "load-succeeds.disconnected")
    breaks(two_turns().damage_files("gone", of).load([]), "replay-whole.missing")


def test_a_stale_file_may_cost_the_last_turn_with_a_warning():
    def stale():
        return AgentHistory().turn().turn().damage_files("stale")

    breaks(stale().load([user(1), answer(1)]), "replay-whole.missing", warning=True)
    breaks(stale().load([]), "replay-whole.missing")


@pytest.mark.parametrize("kind", ["emptied", "gone"])
def test_a_lost_transcript_is_a_miss_or_is_reported(kind):
    def lost():
        return two_turns().damage_files(kind, "transcript")

    holds(lost().restore().respond(error=error(-32002)), "no-empty-success")
    holds(lost().load([chunk("agent", "The history could not be read.")]), "no-empty-success")
    holds(lost().load(), "no-empty-success")
    breaks(lost().load([]), "no-empty-success")
    breaks(lost().resume().turn(context=[user(3)]), "no-empty-success")
    breaks(lost().restore().time_out(), "load-succeeds.timeout")


def test_a_lost_transcript_leaves_another_session_whole():
    history = AgentHistory().turn().turn("other").damage_files("emptied", "transcript")
    breaks(history.restore("other").respond(error=error()), "sessions-apart")


def test_a_breach_names_its_one_file_and_is_excused_if_it_takes_several():
    def narrowed(alone):
        history = two_turns().damage_files("emptied").restore().respond(error=error())
        return history.add(ev.Narrowed(breaches=[("load-succeeds", "error-32603")], alone=alone))

    assert breaks(narrowed(True), "load-succeeds").message.endswith('The one damaged file is "index.json".')
    excused(narrowed(False), "load-succeeds", "several files")
