import pytest

from acp_recovery.protocol.publishing import Updates
from rules.builder import (
    AgentHistory,
    answer,
    breaks,
    call,
    chunk,
    error,
    holds,
    not_exercised,
    result,
    text_of,
    two_turns,
    user,
)


def two_sessions():
    return AgentHistory().turn().turn("other", tool="ok")


def test_nothing_of_one_session_shows_in_another():
    holds(two_sessions().restart().load().turn(), "sessions-apart")
    breaks(two_sessions().restart().load([user(1), answer(1), answer(2)]), "sessions-apart.replay")
    breaks(two_sessions().restart().load([user(1), answer(1), call(2), result(2)]), "sessions-apart.replay")
    leaked = [user(1), answer(1), answer(2), user(3)]
    breaks(two_sessions().restart().load().turn(context=leaked), "sessions-apart.context")


def test_one_session_has_no_neighbour():
    not_exercised(two_turns().load().turn(), "sessions-apart")


def test_a_system_prompt_may_remember_another_session():
    context = [("system", text_of(user(2))), user(1), answer(1), user(3)]
    holds(two_sessions().restart().load().turn(context=context), "sessions-apart")


@pytest.mark.parametrize(
    "harmed",
    [
        lambda history: history.restore().respond(error=error()),
        lambda history: history.load([user(1)]),
        lambda history: history.load().turn(context=[user(3)]),
    ],
    ids=["load", "replay", "context"],
)
def test_harm_from_damage_to_another_session_is_one_finding(harmed):
    finding = breaks(harmed(two_sessions().damage(answer(2))), "sessions-apart")
    assert finding.message.startswith("Only another session was damaged.")


def test_harm_with_no_damage_to_another_session_is_left_to_the_other_rules():
    breaks(two_sessions().restart().restore().respond(error=error()), "load-succeeds")
    breaks(two_sessions().restart().load([user(1)]), "replay-whole")
    breaks(two_sessions().restart().load().turn(context=[user(3)]), "context-whole")
    breaks(two_sessions().damage(user(1), answer(2)).restore().respond(error=error()), "load-succeeds")


def retried(message_id=None, **ending):
    history = AgentHistory(protocol=2).turn().restart().load().prompt(again=True)
    return history.respond({"messageId": message_id or user(1).begin}, **ending).restart()


def test_a_retried_prompt_is_inserted_once():
    holds(retried().load().turn(), "prompt-idempotent")
    breaks(retried().load([user(1), answer(1), chunk("user", text_of(user(1)))]), "prompt-idempotent.replay")
    breaks(retried().load().turn(context=[user(1), answer(1), user(1), user(2)]), "prompt-idempotent.context")


def test_a_retry_is_answered_with_the_first_id():
    holds(retried(), "prompt-idempotent")
    breaks(retried("another"), "prompt-idempotent.id")
    breaks(retried(error=error()), "prompt-idempotent.error")


def test_a_key_may_be_forgotten_with_its_message():
    history = AgentHistory(protocol=2).turn().prompt().respond({"messageId": "first"}).restart()
    history.load([user(1), answer(1)]).prompt(again=True).respond({"messageId": "second"})
    not_exercised(history, "prompt-idempotent")
    not_exercised(two_turns(protocol=2).load().turn(), "prompt-idempotent")


def option(value):
    return {
        "configOptions": [
            {
                "id": "model",
                "name": "Model",
                "category": "model",
                "type": "select",
                "currentValue": value,
                "options": [],
            }
        ]
    }


def configured(*, refusal=None, **after):
    """The setting changes the model from "small", or stops the requests for permission."""
    history = AgentHistory().open(**option("small")).turn(tool="ok", model="small", permission=True)
    history.request(history.requests.set_setting("main", "model", "large")).respond({}, error=refusal)
    return history.turn(**{"tool": "ok", "model": "small", "permission": True} | after).restart()


@pytest.mark.parametrize("outcome", [{}, option("large")])
def test_a_setting_that_reverts_in_silence_is_a_warning(outcome):
    history = configured(model="large").load(outcome=outcome).turn(model="small")
    breaks(history, "settings-kept.model", warning=True)
    history = configured(permission=False).load(outcome=outcome).turn(tool="ok", model="small", permission=True)
    breaks(history, "settings-kept.permission", warning=True)


def test_a_setting_may_revert_if_the_response_or_an_update_says_so():
    holds(configured(model="large").load(outcome=option("small")).turn(model="small"), "settings-kept")
    update = {"sessionUpdate": "config_option_update", **option("small")}
    holds(configured(model="large").load().show(update).turn(model="small"), "settings-kept")


def test_a_model_that_is_said_to_be_reset_is_no_longer_in_use():
    history = configured(model="large").load(outcome=option("small")).turn(model="large")
    breaks(history, "settings-kept.not-reset", warning=True)
    holds(configured(model="large").load(outcome=option("large-2027")).turn(model="large"), "settings-kept")


def test_a_setting_that_is_in_force_holds():
    holds(configured(model="large").load(outcome=option("large")).turn(model="large"), "settings-kept")
    holds(configured().load(outcome=option("large")).turn(model="small"), "settings-kept")


def test_a_setting_that_was_refused_or_cannot_be_seen_is_not_judged():
    not_exercised(configured(refusal=error(), model="large").load().turn(model="small"), "settings-kept")
    not_exercised(configured().load().turn(model="small"), "settings-kept")
    not_exercised(configured(model="large").load(outcome=option("large")), "settings-kept")


def test_a_setting_of_another_session_or_after_the_load_is_not_judged():
    def choose(history, session):
        return history.request(history.requests.set_setting(session, "model", "large")).respond({})

    other = choose(AgentHistory().turn(model="small").open("other"), "other").turn(model="large")
    not_exercised(other.restart().load(outcome=option("small")).turn(model="small"), "settings-kept")
    not_exercised(choose(two_turns().load(outcome=option("small")), "main").turn(), "settings-kept")


def test_a_retried_prompt_that_is_quoted_in_another_role_is_not_doubled():
    [quote] = Updates(2).message("thought", "thought", text_of(user(1)))
    history = AgentHistory(protocol=2).turn(live=[quote, answer(1)]).prompt(again=True).respond({"messageId": "m"})
    holds(history.restart().load([user(1), quote, answer(1)]), "prompt-idempotent")


def test_a_context_from_before_the_retry_says_nothing_about_it():
    history = AgentHistory(protocol=2).turn().restart().load().turn().prompt(again=True).respond({"messageId": "m"})
    not_exercised(history, "prompt-idempotent")
