import re

import pytest

from acp_recovery.history import events as ev
from acp_recovery.history.file import dump_history
from acp_recovery.report.html import page as page_module
from acp_recovery.report.model import Program
from acp_recovery.run.recording import RunRecorder
from acp_recovery.scenario.markers import Label
from reports.samples import EVIDENCE, HOSTILE, close, finding, killed_during_tool, options, program, result


def publish(folder, history, *findings, **more):
    close(RunRecorder(options(folder)), [result("kill-during-tool", *findings)], {"kill-during-tool": history}, **more)
    text = (folder / "report.html").read_text()
    assert "could not be drawn" not in text
    return text


def offending(text):
    rows = re.findall(r'<tr class="\w+ offends">.*?</tr>', text, re.DOTALL)
    return [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in rows]


def test_in_chromium(tmp_path):
    """One test, because the browser's start is most of the cost."""
    chromium = program("chromium")
    from playwright.sync_api import sync_playwright

    history, at = killed_during_tool(HOSTILE, title=HOSTILE)
    found = finding(message=HOSTILE, reproduce=HOSTILE, event=at, **EVIDENCE)
    publish(tmp_path, history, found, agent=Program(HOSTILE, HOSTILE), problem=HOSTILE, command=HOSTILE)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(180_000)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())

        assert page.locator("h1").inner_text().startswith("Failed <script>document.title")
        assert page.locator("script, img, iframe, object, a:not([href^='#'])").count() == 0
        headings = ["Broken recovery requirements", "Scenarios and rules", "What happened", "How to repeat this run"]
        assert page.locator("h2").all_inner_texts() == headings
        assert not re.search("[\x00\x07\x1b\x9b\u202e]", page.content())

        assert not page.locator(".timeline").is_visible()
        page.locator(".cause a").click()
        assert page.locator(".timeline th.lanes span").all_inner_texts() == [
            "client",
            "agent",
            "model",
            "tool",
            "fault",
        ]
        assert page.locator(".timeline .offends").is_visible()
        assert page.locator(".sides .offends").inner_text().endswith("in_progress")

        colours = []
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert colours == ["rgb(255, 255, 255)", "rgb(13, 17, 23)"]
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert (requests, complaints) == ([(tmp_path / "report.html").as_uri()], [])


def test_a_long_history_shows_the_fault_the_offence_and_the_loss(tmp_path):
    history, at = killed_during_tool(turns=300, lost=[150])
    text = publish(tmp_path, history, finding(event=at), finding("replay-whole", event=at + 1))
    call, response = offending(text)
    assert f"tool call run tests, in_progress nothing-pending at line {at + 2}" in call
    assert "session/load returns replay-whole" in response
    assert "<b>kill</b>" in text
    assert re.search(r'prompt of turn 150</th>\s*<td class="">Hello</td><td class="offends">absent', text)
    assert text.count("<tr") < 100


def test_a_full_run_of_huge_failures_stays_small(tmp_path):
    huge, long = killed_during_tool("'" * 2**21), killed_during_tool("'\x00" * 100, turns=30)
    chosen = {f"s{n}": huge if n < 2 else long for n in range(30)}
    results = [result(name, finding(message=f"{name[1:]}{'<' * 2**16}", event=at)) for name, (_, at) in chosen.items()]
    results += [result(f"p{n}") for n in range(40)]
    close(RunRecorder(options(tmp_path)), results, {name: history for name, (history, _) in chosen.items()})
    text = (tmp_path / "report.html").read_text()
    assert len(offending(text)) == 30
    assert len(text.encode()) < 5_000_000


def test_past_its_budget_the_page_keeps_new_failures_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "EVIDENCE_BYTES", 9000)
    history, at = killed_during_tool()
    results = [result("warned", finding(severity="warning", event=at)), result("failed", finding(event=at))]
    close(RunRecorder(options(tmp_path)), results, dict.fromkeys(["warned", "failed"], history))
    text = (tmp_path / "report.html").read_text()
    assert re.findall(r"</span> <b>(\w+)</b>", text) == ["failed"]
    assert "leaves out 1 more timeline" in text


def test_an_event_of_an_unknown_type_is_drawn(tmp_path):
    history, _ = killed_during_tool()
    at = history.count(b"\n") - 2
    (row,) = offending(publish(tmp_path, history + b'{"event":"meteor"}\n', finding(event=at)))
    assert "meteor" in row


def test_a_history_that_cannot_be_read_costs_only_its_own_part(tmp_path):
    close(RunRecorder(options(tmp_path)), [result("a", "no-rerun")], {"a": b"not JSON"})
    assert "could not be drawn" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("carried", [True, False])
def test_a_clients_history(tmp_path, carried):
    def turn(number, prompt):
        answer = Label("answer", number).wrap("Done")
        blocks = [{"type": "text", "text": prompt}]
        return [
            ev.TurnBegan(turn=number),
            ev.Sent(connection=0, message={"id": number, "method": "turn", "params": {"text": "Hi"}}),
            ev.Received(connection=1, message={"id": number, "method": "session/prompt", "params": {"prompt": blocks}}),
            ev.Received(connection=0, message={"method": "output", "params": {"text": answer}}),
            ev.Received(connection=0, message={"id": number, "result": {}}),
        ]

    first, second = Label("user", 1).wrap("First"), Label("user", 2).wrap("Second")
    events = [*turn(1, first), ev.Fault(kind="forget"), *turn(2, first * carried + second)]
    history = dump_history(ev.History(ev.Header(scenario="miss", subject="client"), events))
    text = publish(tmp_path, history, finding("no-silent-amnesia", event=8), kind="client")
    assert "session/prompt turn" in offending(text)[0]
    assert 'aria-label="client to user"' in text
    row = re.search(r"prompt of turn 1</th>.*?</tr>", text, re.DOTALL)[0]
    assert row.endswith(f">{'First' if carried else 'absent'}</td></tr>")
    assert "Certified level" not in text
