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
    assert "not JSON: Starting..." in breaks(replaying().add(banner), "wire-valid.not-json-rpc").message


def test_a_response_needs_an_open_request_unless_its_id_is_null():
    breaks(replaying().respond({}), "wire-valid.stray-response")
    holds(replaying().add(ev.Received(connection=2, message={"id": None, "error": error(-32700)})), "wire-valid")


@pytest.mark.parametrize(
    ("update", "kind"),
    [
        ({}, "no-update"),
        ({"sessionUpdate": 7}, "update-sessionUpdate"),
        ({"sessionUpdate": "agent_message_chunk"}, "agent_message_chunk-content"),
    ],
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
    breaks(two_turns().load(outcome={"modes": 7}), "wire-valid.response-modes")
    holds(AgentHistory().turn().restart().restore().show(user(1), answer(1)).respond(None), "wire-valid")
    history = two_turns(protocol=2).restore(replay=False)
    breaks(history.show(*history.updates.state("idle")).respond(None), "wire-valid.response")


def test_a_cause_is_named_by_the_field_and_not_by_its_value_or_index():
    def finding(*blocks):
        content = [{"type": "content", "content": {"type": "text", "text": "Fine."} | block} for block in blocks]
        update = {"sessionUpdate": "tool_call_update", "toolCallId": "other", "content": content}
        return next(each for each in replaying(update).judged().findings if each.rule == "wire-valid")

    assert finding({"text": None}).message == (
        "A replayed tool_call_update does not fit the schema: content[0].content.text is null, and must be a string."
    )
    same = {finding({"text": None}).cause, finding({}, {"text": {"a.b": 1}}).cause}
    assert same == {"wire-valid.tool_call_update-content-content-text"}
    assert finding({"type": "hologram"}).cause == "wire-valid.tool_call_update-content-content-type"
