"""What v2 adds to a resume."""

import pytest

from acp_recovery.protocol.publishing import Updates
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import State, Text
from rules.builder import AgentHistory, answer, breaks, holds, not_exercised, text_of, user

V2 = Updates(2)
[IDLE], [RUNNING], [COMPLETE] = V2.state("idle"), V2.state("running"), V2.replay_complete()


def restarted():
    return AgentHistory(protocol=2).turn().restart()


def test_a_resume_without_replay_sends_its_state_and_no_replay_complete():
    holds(restarted().resume(), "state-current")
    breaks(restarted().restore(replay=False).respond({}).show(IDLE), "state-current.no-state")
    breaks(restarted().resume(COMPLETE), "state-current.unasked")
    not_exercised(AgentHistory().turn().restart().resume(), "state-current")


def test_a_replay_holds_no_busy_state():
    holds(restarted().load([user(1), answer(1), IDLE]), "state-current")
    breaks(restarted().load([user(1), RUNNING, answer(1)]), "state-current.in-replay")


def test_a_new_process_reports_work_only_if_it_ends():
    def running(history):
        return history.restore(replay=False).show(RUNNING).respond({})

    breaks(running(restarted()).turn(), "state-current.stale")
    holds(running(restarted()).show(IDLE).turn(), "state-current")
    holds(running(AgentHistory(protocol=2).turn().reconnect()).turn(), "state-current")


def test_a_prompt_keeps_its_id_in_v2_and_an_answer_need_not():
    holds(restarted().load([user(1), *V2.message("agent", "new", text_of(answer(1)))]), "message-ids-kept")
    breaks(restarted().load([*V2.message("user", "new", text_of(user(1))), answer(1)]), "message-ids-kept")
    not_exercised(AgentHistory().turn().restart().load(), "message-ids-kept")


def test_a_fork_may_give_what_it_inherited_new_ids():
    copied = [*V2.message("user", "new", text_of(user(1))), answer(1)]
    holds(
        AgentHistory(protocol=2).turn().fork().turn("fork").restart().load([*copied, user(2), answer(2)], "fork"),
        "message-ids-kept",
    )


@pytest.mark.parametrize("work", [State("running"), State("requires_action"), Text("agent", "Yes.")])
def test_a_repeated_idle_state_ends_no_turn_even_with_a_stop_reason(work):
    end = TurnEnd(2)
    end.see_response({"result": {"messageId": "message"}})
    for update in (State("idle", "end_turn"), Text("user", "Go."), State("unknown"), State("idle", "end_turn")):
        end.see_update(update)
    assert not end.over
    end.see_update(work)
    end.see_update(State("idle"))
    assert end.normal
