import json
import os
import pty
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from acp_recovery.report import badge, json_file, junit, markdown, scoreboard, terminal
from acp_recovery.report.baseline import Baseline
from acp_recovery.report.changes import Changes
from acp_recovery.report.model import Drift, Program, Run
from acp_recovery.report.verdict import conclude
from acp_recovery.run.recording import RunRecorder
from acp_recovery.tomlfile import parse_toml
from reports.samples import AGENT, EVIDENCE, HOSTILE, close, core, finding, options, result

RUN = Run(command="acp-recovery run -- ./my-agent", isolation="throwaway HOME", out="out", versions={"python": "3.11"})
MIXED = conclude(
    AGENT,
    RUN,
    [
        result("restart-clean", finding("replay-whole", "The replay lacks 1 of 8 owed messages.", basis="spec")),
        result("upgrade", status="skipped", reason="It needs --previous."),
        result("kill-after-turn", finding("loss-reported", "The answer of turn 2 is gone.", severity="warning")),
        result(
            "kill-during-tool",
            finding(message='Tool call "run tests" from turn 2 is still in_progress.', cause="nothing-pending"),
        ),
        result(
            "kill-twice", finding(message='Tool call "probe" from turn 3 is still pending.', cause="nothing-pending")
        ),
        result("body-missing", finding("load-succeeds", "session/load failed.", known="Ticket 7"), accepted=True),
        result("body-null", status="inconclusive", reason="The store is compressed."),
    ],
    drift=[Drift(kind="stale", scenario="torn-tail", rule="replay-whole", message="It no longer occurs.")],
)
ATTACKED = conclude(
    Program(HOSTILE, HOSTILE),
    replace(RUN, command=HOSTILE, limits=[HOSTILE]),
    [
        result("kill-during-tool", finding(message=HOSTILE, reproduce=HOSTILE, **EVIDENCE)),
        result("body-missing", finding(message=HOSTILE, known=HOSTILE), accepted=True),
        result("body-null", status="inconclusive", reason=HOSTILE),
        result("upgrade", status="skipped", reason=HOSTILE),
        result("restart-clean", reason=HOSTILE),
    ],
    problem=HOSTILE,
    drift=[Drift(kind="lost", scenario="upgrade", message=HOSTILE)],
)
MARKDOWN = {
    "report": markdown.render,
    "scoreboard": lambda report: scoreboard.render([report, MIXED]),
    "changes": lambda report: Changes(conclude(AGENT, RUN, core(result("upgrade"))), report).render(),
}
OTHERS = {"terminal": terminal.summary_text, "junit": junit.render, "json": json_file.render, "badge": badge.render}


@pytest.mark.parametrize("render", [terminal.summary_text, markdown.render], ids=["terminal", "markdown"])
def test_a_mixed_run_reads_well(render, snapshot):
    assert render(MIXED) == snapshot


@pytest.mark.parametrize("name", MARKDOWN | OTHERS)
def test_no_format_holds_an_escape_or_a_workflow_command(name):
    text = (MARKDOWN | OTHERS)[name](ATTACKED)
    assert ("forged" in text) == (name != "badge")
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ufffe]|^\s*::|##\[|##vso", text, re.MULTILINE)


@pytest.mark.parametrize("name", MARKDOWN)
def test_markup_stays_text_in_markdown(name):
    page = MarkdownIt("commonmark").enable("table").render(MARKDOWN[name](ATTACKED))
    assert "&lt;script&gt;" in page
    assert not re.search(r"<(script|img|a|pre|em|h1>heading|strong>b)\b", page)
    assert page.count("</details>") == page.count("<details>")
    assert not re.search("@octocat|http://", re.sub("<code>.*?</code>", "", page))


def test_json_gives_back_exactly_what_it_was_given(tmp_path):
    (tmp_path / "report.json").write_text(json_file.render(ATTACKED))
    assert json_file.read_report(tmp_path) == ATTACKED


def test_junit_is_well_formed_whatever_the_agent_says():
    text = junit.render(ATTACKED)
    assert "<script>" in ElementTree.fromstring(text).find(".//failure").text
    assert "[[ATTACHMENT" not in text


def test_junit_shows_as_passed_only_what_passed():
    suite = ElementTree.fromstring(junit.render(MIXED))[0]
    assert {case.get("name"): [child.tag for child in case] for case in suite.iter("testcase")} == {
        "restart-clean": ["failure"],
        "upgrade": ["skipped"],
        "kill-after-turn": ["system-out"],
        "kill-during-tool": ["failure"],
        "kill-twice": ["failure"],
        "body-missing": ["skipped"],
        "body-null": ["error"],
        "torn-tail replay-whole": ["failure"],
    }
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["8", "4", "1", "2"]


def test_junit_has_an_error_when_nothing_was_exercised():
    report = conclude(AGENT, RUN, [result("upgrade", status="skipped")])
    assert ElementTree.fromstring(junit.render(report))[0].get("errors") == "1"


@pytest.mark.parametrize(
    ("kind", "results", "says"),
    [
        ("run", core(), "ACP recovery: damage"),
        ("run", core(result("body-missing", "load-succeeds", accepted=True)), "ACP recovery: crash"),
        ("run", core(result("restart-clean", status="skipped")), "ACP recovery: not certified"),
        ("client", [result("die-idle")], "ACP client recovery: passed"),
        ("client", [result("die-idle", "seed-once", accepted=True)], "ACP client recovery: known findings"),
    ],
)
def test_the_badge(kind, results, says):
    assert ElementTree.fromstring(badge.render(conclude(AGENT, Run(kind=kind), results)))[0].text == says


def test_markdown_fits_in_a_comment_and_still_leads_with_the_verdict():
    many = [result(f"s{n}", finding(message=f"{chr(0x4E00 + n)} {'<' * 500}")) for n in range(300)]
    text = markdown.render(conclude(AGENT, RUN, many))
    assert len(text) < 65_536
    assert text.startswith("## acp-recovery: failed")
    assert text.endswith("The rest is in report.html.\n")


def test_the_report_says_how_to_repeat_the_run(tmp_path):
    close(RunRecorder(options(tmp_path)), core(), seed=7, profile="mine.toml", isolation="loopback only")
    run = json.loads((tmp_path / "report.json").read_text())["run"]
    assert (run["seed"], run["profile"], run["isolation"], run["out"]) == (
        7,
        "mine.toml",
        "loopback only",
        str(tmp_path),
    )
    for name in ("report.md", "report.html", "junit.xml"):
        assert all(fact in (tmp_path / name).read_text() for fact in ("mine.toml", "loopback only", "Seed"))


def test_a_terminal_gets_a_bar_and_colour_and_no_escape_of_the_agents(monkeypatch):
    reader, writer = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    small = conclude(AGENT, RUN, [result("a", finding(message="[red]x[/red] \x1b]0;title\x07"))])
    with open(writer, "w") as screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", screen)
        patch.setattr(sys, "stderr", screen)
        with terminal.progress(1) as show:
            show(small.results[0])
        terminal.show_summary(small)
        screen.flush()
        shown = ""
        while "1 failed" not in shown:
            shown += os.read(reader, 65536).decode(errors="replace")
    os.close(reader)
    assert "1/1" in shown
    assert "\x1b[1;31mFAILED" in shown
    assert r"[red]x[/red] \x1b]0;title\x07" in shown


def test_why_nothing_ran_is_said_once():
    results = [result(name, status="inconclusive", reason="The worker died.", unjudged=True) for name in ("one", "two")]
    assert "The worker died." in terminal.summary_text(conclude(AGENT, RUN, results))
    assert terminal.summary_text(conclude(AGENT, RUN, results, problem="No agent.")).startswith("No agent.\n")


def test_a_log_gets_a_plain_line_for_each_scenario(capsys):
    with terminal.progress(10) as show:
        show(result("upgrade", status="skipped"))
    assert capsys.readouterr().err == "[ 1/10] skipped      upgrade\n"


def test_the_manual_has_a_valid_baseline_and_every_key_of_the_report():
    manual = (Path(__file__).parents[2] / "docs/gating.md").read_text()
    example = re.search(r"# acp-baseline.toml\n(.*?)```", manual, re.DOTALL)[1]
    assert parse_toml(example, Baseline, "manual").marked(result("kill-twice", "nothing-pending")).accepted
    keys = set(re.findall(r'^ *"([a-z_]+)":', json_file.render(MIXED), re.MULTILINE)) - {"python"}
    assert {key for key in keys if not re.search(rf"`{key}(\[])?`", manual)} == set()
