from base64 import b64encode

import pytest

from acp_recovery.history import events as ev
from acp_recovery.history.comparing import shortened
from rules.builder import AgentHistory, answer, breaks, call, holds, not_exercised, result, status, text_of, user

OUTPUT = text_of(result(1))
TERMINAL = {"type": "terminal", "terminalId": "t1"}


def text(words):
    return {"type": "content", "content": {"type": "text", "text": words}}


def ending(*content, **fields):
    return status(call(1), "completed") | {"content": list(content)} | fields


def ran(output=OUTPUT, *live, protocol=1):
    """A turn whose call shows its result in a terminal alone: in v1 the suite's, and in v2 through `live` updates."""
    history = AgentHistory(protocol=protocol).prompt(tools=1).ask_model().reply(call(1)).show(ending(TERMINAL), *live)
    history.add(ev.ToolEntered(call=call(1)), ev.ToolLeft(call=call(1), outcome="ok", text=shortened(output)))
    if protocol == 1:
        history.add(ev.TerminalExited(connection=1, terminal="t1", output=shortened(output)))
    history.stored["main"].append(result(1))
    return history.ask_model().reply().end()


def replay(*updates):
    return [user(1), answer(1), call(1), *updates, answer(1, 1)]


@pytest.mark.parametrize(
    "update",
    [
        ending(text(OUTPUT)),
        ending(TERMINAL, text(f"```console\n{OUTPUT}\n```")),
        ending(TERMINAL, rawOutput={"stdout": OUTPUT}),
        ending(TERMINAL, _meta={"terminal_output": {"data": OUTPUT}}),
    ],
)
def test_the_output_may_come_back_in_any_field(update):
    holds(ran().restart().load(replay(update)), "terminal-output-kept")


@pytest.mark.parametrize(
    "updates", [[ending(TERMINAL)], [ending(TERMINAL, text("Exit code 0"))], [ending(text(OUTPUT)), ending(TERMINAL)]]
)
@pytest.mark.parametrize("fault", ["restart", "reconnect"])
def test_a_terminal_of_another_connection_shows_nothing(fault, updates):
    assert '"t1"' in breaks(getattr(ran(), fault)().load(replay(*updates)), "terminal-output-kept").message


def test_a_client_keeps_showing_a_terminal_on_its_own_connection():
    holds(ran().notify("terminal/release", terminalId="t1").load(replay(ending(TERMINAL))), "terminal-output-kept")


def test_what_a_terminal_showed_counts_as_shown_live():
    breaks(ran().restart().load(replay(ending())), "details-kept.result", warning=True)
    long = result(1).wrap("word " * 500)
    holds(ran(long).restart().load(replay(ending(text(long)))), "details-kept")
    breaks(
        ran(long).restart().load(replay(ending(text(result(1).wrap("word"))))),
        "details-kept.result-changed",
        warning=True,
    )
    breaks(ran(long).restart().load(replay(ending(text(long.replace("word", "other"))))), "tools-same.result")


def test_the_start_of_a_truncated_output_is_enough():
    kept = " ".join(map(str, range(500))) + f" {result(1).end}"
    holds(ran(kept).restart().load(replay(ending(TERMINAL, text(kept[:200])))), "terminal-output-kept")
    breaks(ran(kept).restart().load(replay(ending(TERMINAL))), "terminal-output-kept")


def test_a_terminal_that_kept_nothing_owes_nothing():
    not_exercised(ran("").restart().load(replay(ending(TERMINAL))), "terminal-output-kept")


def chunk(words):
    return {"sessionUpdate": "terminal_output_chunk", "terminalId": "t1", "data": b64encode(words.encode()).decode()}


def snapshot(words):
    output = None if words is None else {"data": chunk(words)["data"]}
    return {"sessionUpdate": "terminal_update", "terminalId": "t1", "output": output}


def test_in_v2_a_replay_brings_the_terminals_content():
    def loaded(*updates):
        history = ran(OUTPUT, chunk(OUTPUT[:5]), chunk("") | {"data": "a"}, chunk(OUTPUT[5:]), protocol=2)
        return history.restart().load(replay(ending(TERMINAL), *updates))

    holds(loaded(snapshot(OUTPUT)), "terminal-output-kept")
    holds(loaded(chunk("old"), snapshot(OUTPUT[:5]), chunk(OUTPUT[5:])), "terminal-output-kept")
    breaks(loaded(), "terminal-output-kept")
    breaks(loaded(snapshot(OUTPUT), snapshot(None)), "terminal-output-kept")
    breaks(loaded(snapshot(text_of(result(9)))), "tools-same.swapped")


def asks(history, method):
    return history.load(replay(ending(text(OUTPUT)))).notify(f"terminal/{method}", terminalId="t1")


@pytest.mark.parametrize("method", ["wait_for_exit", "output"])
def test_a_dead_terminal_is_not_to_be_asked(method):
    assert method in breaks(asks(ran().restart(), method), "no-dead-terminal", warning=True).message
    breaks(asks(ran().notify("terminal/release", terminalId="t1"), method), "no-dead-terminal", warning=True)
    holds(asks(ran(), method), "no-dead-terminal")


@pytest.mark.parametrize("method", ["kill", "release"])
def test_a_dead_terminal_may_be_cleaned_up(method):
    holds(asks(ran().restart(), method), "no-dead-terminal")
