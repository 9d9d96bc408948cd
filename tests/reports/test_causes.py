"""One defect is one block, and a run ends quietly."""

import pytest
from msgspec.structs import replace

from acp_recovery.history.stored import StoredBytes
from acp_recovery.report import badge, markdown, scoreboard, wording
from acp_recovery.report.causes import causes_of
from acp_recovery.report.html import page
from acp_recovery.report.merging import merge
from acp_recovery.report.model import Run
from acp_recovery.report.terminal import summary_text
from acp_recovery.report.verdict import conclude
from reports.samples import AGENT, core, finding, result


def lost(part, *conditions, rule="replay-whole", **fields):
    cause = f"{rule}.missing.{conditions[0]}.{part}"
    return finding(rule, cause=cause, kind="missing", lost=part, conditions=conditions, **fields)


def blocks(*results):
    return [cause.scenarios for cause in causes_of(conclude(AGENT, Run(), list(results)).results)]


CLEAN = result("restart-clean", lost("prompts", "restart-clean", basis="spec", advice="Replay prompts."))


def test_a_defect_of_a_clean_restart_is_reported_once_and_another_loss_beside_it():
    same = [result(name, lost("prompts", "kill")) for name in ("kill-after-turn", "kill-during-tool")]
    other = result("body-missing", lost("start", "textless-record"))
    assert blocks(*same, other, CLEAN) == [["restart-clean", "kill-after-turn", "kill-during-tool"], ["body-missing"]]


def test_findings_that_are_reported_together_have_one_cause_and_its_advice():
    torn = result("torn-tail", lost("prompts", "unreadable-record", advice="Parse each line."))
    findings = [each.findings[0] for each in conclude(AGENT, Run(), [CLEAN, torn]).results]
    assert {(each.cause, each.advice) for each in findings} == {(CLEAN.findings[0].cause, "Replay prompts.")}


def test_an_agent_that_loses_all_in_a_clean_restart_has_no_other_loss():
    clean = result("restart-clean", lost("all", "restart-clean"))
    neighbour = result("neighbour-damaged", lost("end", "unreadable-record", rule="sessions-apart"))
    assert len(blocks(clean, result("kill-during-tool", lost("end", "kill")), neighbour)) == 1


def test_a_plain_kill_explains_only_what_followed_a_kill():
    kill, torn = (
        result("kill-after-turn", lost("end", "kill")),
        result("torn", lost("end", "unreadable-record", "kill")),
    )
    garbled = result("garbled", lost("end", "unreadable-record"))
    assert blocks(kill, torn, garbled) == [["kill-after-turn", "torn"], ["garbled"]]


def test_a_defect_with_a_large_message_is_not_blamed_on_the_damage_to_one():
    large = result("oversize", lost("start", "large-message"), level="restart")
    both = result("oversize-body-lost", lost("start", "textless-record", "large-message"), level="damage")
    assert blocks(both, large) == [["oversize", "oversize-body-lost"]]


def test_a_warning_of_a_clean_restart_explains_no_error():
    clean = result("restart-clean", lost("end", "restart-clean", severity="warning"))
    assert blocks(clean, result("kill-after-turn", lost("end", "kill"))) == [["kill-after-turn"], ["restart-clean"]]


def test_shards_are_grouped_as_one_run_is():
    parts = [CLEAN, result("kill-after-turn", lost("prompts", "kill"))]
    shards = [conclude(AGENT, Run(shard=(n, 2)), [each]) for n, each in enumerate(parts, 1)]
    assert len(causes_of(merge(shards).results)) == 1


def test_a_new_failure_never_hides_under_a_known_one():
    known = result("restart-clean", replace(CLEAN.findings[0], known=""), accepted=True)
    warned = result("kill-during-tool", lost("prompts", "kill", severity="warning"))
    report = conclude(AGENT, Run(), [known, warned, result("kill-after-turn", lost("prompts", "kill"))])
    assert [(cause.word, cause.scenarios[0]) for cause in causes_of(report.results)] == [
        ("FAILED", "kill-after-turn"),
        ("KNOWN", "restart-clean"),
    ]
    assert [cause.word for cause in causes_of(report.results[:2])] == ["KNOWN"]


def test_one_loss_that_breaks_two_rules_is_one_block_which_names_both():
    both = [lost("end", "full-disk", rule=rule) for rule in ("context-whole", "replay-whole")]
    report = conclude(AGENT, Run(), [result("disk-full", *both)])
    assert [cause.first.rule for cause in causes_of(report.results)] == ["replay-whole"]
    assert all(
        "The same defect breaks context-whole." in text for text in (summary_text(report), markdown.render(report))
    )
    assert len(blocks(result("disk-full", both[1], lost("all", "full-disk", rule="context-whole")))) == 2


def test_one_parser_that_fails_the_load_and_the_list_is_one_block():
    def failed(rule):
        return finding(rule, f"{rule} failed.", cause=f"{rule}.error.unreadable", conditions=("unreadable",))

    load, listing = failed("load-succeeds"), failed("list-whole")
    results = [result("a", load), result("b", load), result("c", load, listing), result("d", listing)]
    assert blocks(*results) == [["a", "b", "c", "d"]]
    assert "The same defect breaks list-whole: list-whole failed." in summary_text(conclude(AGENT, Run(), results))
    assert len(blocks(results[0], results[-1])) == 2


def test_the_last_line_counts_the_passes_with_a_warning():
    report = conclude(AGENT, Run(), core(result("body-missing", finding(severity="warning"))))
    assert wording.status_counts(report) == "4 passed (1 with a warning)"


def test_each_level_says_what_it_found_beyond_those_below():
    results = core(CLEAN, result("kill-after-turn", lost("prompts", "kill")), result("body-missing", "load-succeeds"))
    report = conclude(AGENT, Run(), results)
    assert wording.defects(report) == {
        "restart": ("1 defect", ["replay-whole in restart-clean"]),
        "crash": ("nothing more", []),
        "damage": ("1 more defect", ["load-succeeds in body-missing"]),
    }
    assert "| none | 1 | 0 | 1 | 1 | 3 |" in scoreboard.render([report])
    assert "kill-after-turn   failed    0.0 s  (as restart-clean)" in summary_text(report)


def test_the_scoreboard_has_no_path_in_a_link_either():
    report = conclude(AGENT, Run(), [result("attachments", finding(message="It said file:///srv/project/notes.txt"))])
    assert "It said .../notes.txt" in scoreboard.render([report])


def test_evidence_stands_beside_the_finding_in_every_format(tmp_path):
    stored = StoredBytes("log", "line 9", '{"a": "whole"}\n', '{"a": "wh\0', '{"a": "wh\0{"b": 2}\n')
    found = finding(stored=stored, stderr="TypeError: x\nFAILED forged", refusal="No call for this result.")
    report = conclude(AGENT, Run(out="out"), [result("torn-tail", found, kept="kept/torn-tail")])
    assert '    | agent wrote again  {"a": "wh␀{"b": 2}⏎\n' in summary_text(report)
    assert "    | TypeError: x\n    | FAILED forged\n" in summary_text(report)
    for text in (summary_text(report), markdown.render(report), page.render(report, tmp_path)):
        assert all(words in text for words in ("log, line 9", "wh␀{", "TypeError: x", "No call for this result."))
    assert all(
        "out/kept/torn-tail/README.txt" in text for text in (summary_text(report), page.render(report, tmp_path))
    )


@pytest.mark.parametrize("table", [True, False])
def test_scenarios_for_other_options_are_one_line(table, tmp_path):
    needs = {"ws-a": "--transport ws", "ws-b": "--transport ws", "http-a": "--transport http", "retry": "--protocol 2"}
    skipped = [result(name, status="skipped", reason=f"It needs {option}.") for name, option in needs.items()]
    report = conclude(AGENT, Run(), [*core(), *skipped])
    line = "Skipped 4 scenarios for other options: --protocol 2 (1), --transport http (1), --transport ws (2)."
    for text in (summary_text(report, table=table), markdown.render(report), page.render(report, tmp_path)):
        assert (line in text, "ws-a" in text, "4 skipped" in text) == (True, False, True)


@pytest.mark.parametrize("run", [Run(partial=True), Run(shard=(1, 2)), Run(model="own")])
def test_a_run_that_could_earn_no_level_does_not_say_that_it_has_none(run, tmp_path):
    report = conclude(AGENT, run, core())
    assert summary_text(report).endswith("my-agent 1.2.3: passed (4 passed) in 0.0 s")
    assert not any("ertified level" in text for text in (markdown.render(report), page.render(report, tmp_path)))
    assert (report.certified_level, "not certified" in badge.render(report)) == ("none", True)
