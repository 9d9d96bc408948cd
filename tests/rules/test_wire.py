import pytest

from acp_recovery.history import events as ev
from rules.builder import (
    AgentHistory,
    answer,
    breaks,
    call,
    error,
    holds,
    status,
    two_turns,
    user,
)


def replaying(*extra, **header):
    return AgentHistory(**header).turn().restart().load([user(1), answer(1), *extra])


def test_only_json_rpc_is_on_the_wire():
    holds(replaying(), "wire-valid")
    banner = ev.Garbage(connection=1, reason="not JSON", excerpt="Starting...")
    assert "not JSON: Starting..." in breaks(replaying().add(banner), "wire-valid").message


def test_a_response_needs_an_open_request_unless_its_id_is_null():
    breaks(replaying().respond({}), "wire-valid")
    holds(replaying().add(ev.Received(connection=2, message={"id": None, "error": error(-32700)})), "wire-valid")


@pytest.mark.parametrize(
    ("update", "kind"), [({}, "no-update"), ({"sessionUpdate": "agent_message_chunk"}, "agent_message_chunk")]
)
def test_a_replayed_update_fits_the_schema(update, kind):
    breaks(replaying(update), f"wire-valid.{kind}")


def test_an_unknown_kind_of_update_is_a_warning_and_an_extension_is_allowed():
    breaks(replaying({"sessionUpdate": "hologram"}), "wire-valid.unknown-update", warning=True)
    holds(replaying({"sessionUpdate": "_hologram"}), "wire-valid")


def test_an_error_outranks_an_earlier_warning_of_its_rule():
    assert breaks(replaying({"sessionUpdate": "hologram"}, {}), "wire-valid.no-update").times == 2


def test_updates_outside_a_recovery_and_permission_requests_are_not_checked():
    holds(replaying().show({"sessionUpdate": "agent_message_chunk"}), "wire-valid")
    history = AgentHistory().turn_until_tool(entered=False).reconnect().restore().show(user(1), answer(1), call(1))
    holds(history.ask_permission(call(1)).respond({}).show(status(call(1), "failed")), "wire-valid")


def test_the_response_fits_the_schema_and_may_be_null_in_v1_only():
    breaks(two_turns().load(outcome={"modes": 7}), "wire-valid.response")
    holds(AgentHistory().turn().restart().restore().show(user(1), answer(1)).respond(None), "wire-valid")
    history = two_turns(protocol=2).restore(replay=False)
    breaks(history.show(*history.updates.state("idle")).respond(None), "wire-valid.response")
