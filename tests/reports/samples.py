"""Results and histories made by hand, so that most tests of the reports need no run."""

import os
import shutil

import pytest

from acp_recovery.config.options import Config
from acp_recovery.history import events as ev
from acp_recovery.history.file import dump_history
from acp_recovery.history.stored import StoredBytes
from acp_recovery.report.model import Program, Run
from acp_recovery.results import Finding, Result
from acp_recovery.scenario.markers import Label

AGENT = Program("my-agent", "1.2.3")
CORE = {"restart-clean": "restart", "kill-after-turn": "crash", "kill-during-tool": "crash", "body-missing": "damage"}
HOSTILE = (
    "<script>document.title='owned'</script><img src=//example.invalid/x onerror=alert(1)>]]>--></details></table>"
    "\x1b[2J\x1b]0;title\x07\x9b31m\x00\x0b\ufffe\u202e\r"
    "\n::error::forged\n  ::stop-commands::x\n##[error]forged ##vso[task.complete]"
    "\n# heading\n```\n[link](http://example.invalid) ![x](//example.invalid) `a` **b** | c | @octocat &lt;"
    "{{ 7 * 7 }} [red]rich[/red] [[ATTACHMENT|secret.txt]]"
)
EVIDENCE = {"stderr": HOSTILE, "refusal": HOSTILE, "stored": StoredBytes(*[HOSTILE] * 5)}


def finding(rule="nothing-pending", message="Something is wrong.", **fields):
    defaults = {"severity": "error", "basis": "recovery", "reproduce": "acp-recovery run -- ./my-agent", "event": 0}
    defaults["cause"] = f"{rule}.{message}"
    return Finding(rule=rule, message=message, **defaults | fields)


def result(scenario, *findings, status=None, **fields):
    """A finding may be given by its rule."""
    findings = [finding(each) if isinstance(each, str) else each for each in findings]
    status = status or ("failed" if any(each.severity == "error" for each in findings) else "passed")
    rules = ["load-succeeds", "nothing-pending", *(each.rule for each in findings)]
    defaults = {
        "level": CORE.get(scenario),
        "exercised": dict.fromkeys(rules if status in ("passed", "failed") else [], 2),
    }
    return Result(scenario=scenario, status=status, findings=findings, **defaults | fields)


def core(*changed):
    """The scenarios that earn every level, all passed but for these."""
    return list(({name: result(name) for name in CORE} | {each.scenario: each for each in changed}).values())


def options(out, baseline=None, update=False, kind="run"):
    return Config(out=str(out), baseline=baseline and str(baseline), update_baseline=update, kind=kind)


def close(recorder, results, histories=None, *, agent=AGENT, problem="", **run):
    for each in results:
        recorder.add(each, (histories or {}).get(each.scenario, b""))
    return recorder.close(agent, Run(**{"planned": [each.scenario for each in results]} | run), problem=problem)


def killed_during_tool(text="Hello", *, turns=1, title="run tests", lost=()):
    """A history whose replay ends with a call that is still running. Returns it and the index of that event."""
    events, parts, replay = [ev.Started(process=1), ev.Connected(connection=1, process=1)], [], []

    def update(connection, kind, **fields):
        params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
        return ev.Received(connection=connection, message={"method": "session/update", "params": params})

    def said(connection, role, words):
        return update(connection, f"{role}_message_chunk", content={"type": "text", "text": words})

    def request(connection, number, method, **params):
        return ev.Sent(connection=connection, message={"id": number, "method": method, "params": params})

    def prompted(connection, turn):
        prompt = Label("user", turn).wrap(text)
        parts.append(("user", prompt))
        return [
            ev.TurnBegan(turn=turn),
            request(connection, turn, "session/prompt", sessionId="s", prompt=[{"type": "text", "text": prompt}]),
            ev.ModelAsked(dialect="chat", turn=turn, reply=0, parts=[(kind, words[:60]) for kind, words in parts[-6:]]),
        ]

    events += [request(1, 0, "session/new"), ev.Received(connection=1, message={"id": 0, "result": {"sessionId": "s"}})]
    for turn in range(1, turns + 1):
        answer = Label("answer", turn).wrap(text)
        events += [*prompted(1, turn), ev.ModelAnswered(turn=turn, reply=0), said(1, "agent", answer)]
        events.append(ev.Received(connection=1, message={"id": turn, "result": {"stopReason": "end_turn"}}))
        replay += [] if turn in lost else [said(2, "user", parts[-1][1]), said(2, "agent", answer)]
        parts.append(("answer", answer))
    call = Label("call", turns + 1)
    running = {"toolCallId": "c", "title": title, "status": "in_progress", "rawInput": {"note": call.wrap("x")}}
    events += [*prompted(1, turns + 1), ev.ModelAnswered(turn=turns + 1, reply=0, calls=[call])]
    events += [update(1, "tool_call", **running), ev.ToolEntered(call=call), ev.Fault(kind="kill")]
    events += [ev.Disconnected(connection=1), ev.Started(process=2), ev.Connected(connection=2, process=2)]
    events += [request(2, 0, "session/load", sessionId="s"), *replay, update(2, "tool_call", **running)]
    offence = len(events) - 1
    events += [ev.Received(connection=2, message={"id": 0, "result": {}}), *prompted(2, turns + 2)]
    return dump_history(ev.History(ev.Header(scenario="kill-during-tool"), events)), offence


def program(name):
    """The path of a program that CI must have, and that a developer's machine may lack."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not on PATH, and CI must have it.")
    pytest.skip(f"{name} is not on PATH.")
