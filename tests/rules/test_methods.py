"""Listing, closing, deleting, forking and clearing sessions."""

import pytest

from acp_recovery.history import events as ev
from acp_recovery.protocol.requests import text_block
from rules.builder import AgentHistory, answer, breaks, error, excused, holds, not_exercised, part_of, two_turns, user


def two_sessions():
    return AgentHistory().turn().turn("other").restart()


def test_the_list_has_each_session_with_a_finished_turn():
    holds(two_sessions().open("empty").listing("main", "other", "a stranger"), "list-whole")
    assert "turn 2" in breaks(two_sessions().listing("main"), "list-whole.missing").message
    breaks(two_sessions().listing("main", "other", "main"), "list-whole.twice", warning=True)


def test_a_list_may_come_in_pages():
    holds(two_sessions().listing("main").listing("other", cursor="2"), "list-whole")
    breaks(two_sessions().listing("main").listing("other"), "list-whole.missing")


def test_a_list_that_was_not_read_to_its_end_lacks_nothing():
    history = two_sessions()
    history.request(history.requests.list_sessions("/work")).respond({"sessions": [], "nextCursor": "51"})
    not_exercised(history, "list-whole")


def test_a_list_that_fails_or_hangs_is_an_error():
    history = two_sessions().damage(answer(2))
    breaks(history.request(history.requests.list_sessions("/work")).respond(error=error()), "list-whole.error-32603")
    history = two_sessions()
    breaks(history.request(history.requests.list_sessions("/work")).time_out(), "list-whole.timeout")


def test_a_damaged_session_that_is_not_listed_is_a_warning_and_its_neighbour_an_error():
    breaks(two_sessions().damage(answer(2)).listing("main"), "list-whole.own", warning=True)
    breaks(two_sessions().damage(answer(2)).listing("other"), "list-whole.missing")
    breaks(two_sessions().damage_files("emptied").listing("other"), "list-whole.own", warning=True)
    breaks(two_sessions().damage_files("emptied").listing("main"), "list-whole.missing")
    breaks(two_sessions().damage_files("gone").listing("main"), "list-whole.missing", warning=True)
    holds(two_sessions().damage_files("gone", "transcript").listing("other"), "list-whole")


def test_a_deleted_session_stays_out_of_the_list():
    holds(two_sessions().call("delete", "other").restart().listing("main"), "list-whole")
    breaks(two_sessions().call("delete", "other").listing("main", "other"), "list-whole.deleted", warning=True)


@pytest.mark.parametrize("method", ["close", "delete"])
def test_a_claimed_method_is_served(method):
    holds(two_turns().load().call(method), "claims-served")
    breaks(two_turns().load().call(method, error=error()), f"claims-served.{method}-error-32603", warning=True)


def test_a_closed_session_has_no_owner_to_excuse_a_refusal():
    holds(AgentHistory().turn().restore().respond(error=error()).turn(), "load-succeeds")
    breaks(AgentHistory().turn().call("close").restore().respond(error=error()), "load-succeeds")


def forked(**header):
    return AgentHistory(**header).turn().fork()


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_fork_owes_what_it_inherited(protocol):
    holds(forked(protocol=protocol).turn("fork").turn().restart().load(session="fork").turn("fork"), "sessions-apart")
    breaks(forked(protocol=protocol).load([], "fork").turn("fork"), "replay-whole.missing")
    breaks(forked(protocol=protocol).turn("fork", context=[user(2)]).control(), "context-whole.missing")


def test_a_fork_gets_nothing_of_its_parents_later_turns():
    leaked = [user(1), answer(1), user(2), answer(2)]
    breaks(forked().turn().restart().load(leaked, "fork"), "sessions-apart.replay")


def test_a_fork_that_was_never_used_may_be_refused_with_a_warning():
    breaks(forked().restart().restore("fork").respond(error=error()), "load-succeeds", warning=True)
    breaks(forked().turn("fork").restart().restore("fork").respond(error=error()), "load-succeeds")


def test_a_fork_has_the_summary_that_it_inherited():
    history = AgentHistory().turn()
    history.request(history.requests.prompt("main", [text_block("/compact")]))
    summary = part_of(history.side_request([user(1), answer(1)]), kind="user")
    history.end().fork().turn("fork", context=[summary, user(2)]).control([summary, user(2)], summarised=True)
    holds(history, "context-whole")


def test_a_fork_has_an_id_of_its_own():
    breaks(AgentHistory().turn().fork("main"), "claims-served.no-id")


def cleared():
    history = AgentHistory().turn().command("/clear")
    history.stored["main"] = []
    return history.turn().restart()


def test_cleared_turns_may_be_replayed_or_not_and_later_ones_are_owed():
    holds(cleared().load().turn(), "context-whole")
    holds(cleared().load([user(1), answer(1), user(2), answer(2)]).turn(), "replay-whole")
    breaks(cleared().load([user(1), answer(1)]), "replay-whole.missing")


def test_cleared_turns_stay_out_of_the_context():
    back = [user(1), answer(1), user(2), answer(2), user(3)]
    breaks(cleared().load().turn(context=back).control(), "context-same.cleared")


def with_server(history, name="added1"):
    request = history.requests.restore("main", "/work", replay=False)
    return history.request((request[0], request[1] | {"mcpServers": [{"name": name}]})).respond({})


def test_the_tool_of_an_added_server_is_offered_by_the_second_turn():
    holds(with_server(two_turns()).turn().turn(tool_names=["mcp__added1__added1"]), "servers-connected")
    breaks(with_server(two_turns()).turn().turn(tool_names=["added12"]), "servers-connected.cold", warning=True)
    breaks(with_server(AgentHistory().turn()).turn().turn(), "servers-connected.live", warning=True)
    assert with_server(two_turns()).turn().judged().findings == []


def both_owners():
    history = AgentHistory().turn().start().load().turn()
    history.connection = 1
    return history


def test_a_turn_that_the_first_of_two_owners_answers_is_owed():
    own = [user(1), answer(1), user(3)]
    holds(both_owners().turn(context=own).restart().load().turn(), "replay-whole")
    breaks(both_owners().turn(context=own).restart().load([*own, answer(3)]), "replay-whole.missing")


def test_the_first_of_two_owners_may_refuse():
    holds(both_owners().prompt().respond(error=error()), "replay-whole")


@pytest.mark.parametrize(
    "ask",
    [
        lambda history: history.request(history.requests.restore("main", "/work/", replay=True)),
        lambda history: history.add(ev.Fault(kind="project-moved")).restore(),
    ],
    ids=["trailing slash", "moved"],
)
def test_another_path_may_be_refused_with_a_warning_but_not_load_empty(ask):
    breaks(ask(two_turns()).respond(error=error()), "load-succeeds", warning=True)
    breaks(ask(two_turns()).time_out(), "load-succeeds.timeout")
    breaks(ask(two_turns()).respond({}), "replay-whole.missing")


def test_a_refusal_of_one_spelling_stands_when_another_then_loads():
    history = two_turns()
    history.request(history.requests.restore("main", "/work/", replay=True)).respond(error=error())
    assert "trailing slash" in breaks(history.load().turn(), "load-succeeds", warning=True).message


def test_another_folder_may_be_refused_but_a_load_there_is_whole():
    def elsewhere():
        history = two_turns()
        return history.request(history.requests.restore("main", "/other", replay=True))

    excused(elsewhere().respond(error=error()), "load-succeeds", "another working directory")
    breaks(elsewhere().respond({}), "replay-whole.missing")


def test_a_measured_load_has_its_figures_in_the_result_and_may_be_refused():
    measured = ev.Measured(seconds=2.5, peak_bytes=300_000_000)
    judged = two_turns().load().add(measured).judged()
    assert (judged.load_seconds, judged.load_peak_bytes) == (2.5, 300_000_000)
    assert judged.reason == "The load took 2.5 s, with at most 300 MB of memory in use."
    breaks(two_turns().restore().respond(error=error()).add(measured), "load-succeeds", warning=True)
