from contextlib import closing

import pytest

from acp_recovery.protocol.jsonrpc import AUTH_REQUIRED, INVALID_PARAMS
from acp_recovery.reference.client import AuthenticationRequired, SettingsRefused
from acp_recovery.reference.client.settings import SessionSettings
from reference_client.chat import Chat


@pytest.fixture
def chat():
    """A conversation of one turn, in session s1 and the mode "plan"."""
    with closing(Chat()) as chat:
        chat.choose("mode", "plan")
        chat.say("one")
        yield chat


def test_a_choice_is_set_once_in_each_session_ahead_of_its_first_prompt(chat):
    chat.wipe()
    chat.restart()
    chat.agent.methods.clear()
    chat.say("two")
    chat.say("three")
    assert chat.agent.methods[-4:] == ["session/new", "session/set_mode", "session/prompt", "session/prompt"]
    assert chat.agent.modes == {"s1": "plan", "s2": "plan"}


def test_a_choice_is_set_in_a_restored_session_that_reports_no_settings(chat):
    chat.restart()
    chat.agent.modes.clear()
    chat.say("two")
    assert chat.agent.modes == {"s1": "plan"}


def test_a_later_choice_reaches_the_open_session(chat):
    chat.choose("mode", "ask")
    chat.say("two")
    assert chat.agent.modes == {"s1": "ask"}


def test_a_mode_that_the_agent_changed_is_the_one_that_is_carried_over(chat):
    chat.agent.fail("stored", lambda wire: wire.update("current_mode_update", currentModeId="build"))
    chat.say("two")
    chat.wipe()
    assert chat.agent.modes[chat.say("three").session_id] == "build"


def test_a_refused_choice_stops_one_turn_before_its_prompt(chat):
    chat.wipe()
    chat.agent.fail("set", INVALID_PARAMS)
    with pytest.raises(SettingsRefused) as refusal:
        chat.say("two")
    assert (refusal.value.names, refusal.value.may_have_run, len(chat.agent.prompts)) == (["mode"], False, 1)
    assert chat.say("three").seeded
    assert chat.agent.modes == {"s1": "plan"}


def test_a_choice_outlasts_a_demand_for_credentials(chat):
    chat.wipe()
    chat.agent.fail("set", AUTH_REQUIRED)
    with pytest.raises(AuthenticationRequired):
        chat.say("two")
    assert chat.agent.modes[chat.say("three").session_id] == "plan"


def test_a_setting_is_found_by_its_id_or_its_category():
    settings = SessionSettings()
    settings.see({"configOptions": [{"id": "llm", "category": "model", "currentValue": "small"}]})
    settings.see({"configOptions": [{"id": "mode", "category": "mode", "currentValue": "plan"}]})
    settings.see({"currentModeId": "code"})
    assert [settings.find(name).current for name in ("llm", "model", "mode")] == ["small", "small", "code"]
    assert settings.find("effort") is None
