import json
import runpy
import sys
from pathlib import Path

import pytest

from acp_recovery.cli.parser import build_parser
from acp_recovery.cli.report import main
from acp_recovery.errors import UsageError
from acp_recovery.report.model import Program
from acp_recovery.run.recording import RunRecorder
from reports.samples import CORE, close, core, finding, killed_during_tool, options, result

NOT_CARRIED_OUT = "In scenarios that the old run did not carry out"
PENDING = result("kill-during-tool", "nothing-pending")


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, results, **more: close(RunRecorder(options(Path(name))), results, **more)


@pytest.fixture
def report(capsys):
    def run(*words):
        return main(build_parser().read(["report", *words])), capsys.readouterr().out

    return run


def merged():
    return json.loads(Path("all/report.json").read_text())


def test_shards_merge_into_a_certificate_with_their_evidence(save, report):
    history, at = killed_during_tool()
    results = core(result("kill-during-tool", finding(event=at)))
    save("a", results[::2], shard=(1, 2), planned=[*CORE], histories={"kill-during-tool": history})
    assert save("b", results[1::2], shard=(2, 2), planned=[*CORE]).certified_level == "none"
    assert report("b", "a", "--out", "all")[0] == 1
    assert merged()["certified_level"] == "restart"
    assert [each["scenario"] for each in merged()["results"]] == [*CORE]
    assert "<h4>Timeline</h4>" in Path("all/report.html").read_text()


@pytest.mark.parametrize(
    ("given", "second", "said"),
    [
        ("ab", {}, ""),
        ("a", {}, "Shard 2/2 is missing"),
        ("aa", {}, "Shard 1/2 was given 2 times"),
        ("abb", {}, "Shard 2/2 was given 2 times"),
        ("ab", {"shard": (2, 3)}, "differ in number of shards"),
        ("ab", {"agent": Program("my-agent", "2")}, "differ in agent"),
        ("ab", {"seed": 1}, "differ in seed"),
        ("ab", {"command": "acp-recovery run -- ./other"}, "differ in command"),
        ("ab", {"problem": "The run was interrupted."}, "interrupted"),
    ],
)
def test_only_exactly_one_whole_run_passes(save, report, given, second, said):
    planned = [*CORE, "upgrade"]
    save("a", core(), shard=(1, 2), planned=planned)
    save("b", [result("upgrade", status="skipped")], **{"shard": (2, 2), "planned": planned} | second)
    status, shown = report(*given, "--out", "all")
    assert (status, merged()["certified_level"]) == ((3, "none") if said else (0, "damage"))
    assert said in shown


def test_a_stale_entry_in_one_shard_fails_the_whole(save, report):
    Path("known.toml").write_text('known = [{ scenario = "restart-clean", rule = "replay-once" }]')
    for index, name in enumerate("ab"):
        recorder = RunRecorder(options(Path(name), Path("known.toml")))
        close(recorder, core()[index::2], shard=(index + 1, 2), planned=[*CORE])
    status, shown = report("a", "b")
    assert (status, "STALE restart-clean" in shown) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "status", "headings"),
    [
        ([PENDING], [PENDING], 0, []),
        ([], [PENDING], 1, ["Broke"]),
        ([PENDING], [], 0, ["Fixed"]),
        ([PENDING], [result("body-missing", "load-succeeds")], 1, ["Broke", "Fixed"]),
        (
            [PENDING],
            [result("kill-during-tool", "load-succeeds", exercised={})],
            1,
            ["Broke", "Hidden by another failure"],
        ),
        ([PENDING], [result("kill-during-tool", status="inconclusive")], 3, ["No longer carried out"]),
        ([], [result("kill-during-tool", status="skipped")], 1, ["No longer carried out"]),
        ([], [result("kill-during-tool", finding(severity="warning"))], 0, ["New warnings"]),
        ([result("kill-during-tool", finding(severity="warning"))], [PENDING], 1, ["Broke"]),
        ([], [result("added", "no-rerun")], 0, [NOT_CARRIED_OUT]),
        ([result("kill-during-tool", status="skipped")], [PENDING], 1, [NOT_CARRIED_OUT]),
        ([result("kill-during-tool", status="inconclusive")], [PENDING], 1, [NOT_CARRIED_OUT]),
        ([result("extra", status="skipped")], [result("extra")], 0, []),
        ([result("extra", status="skipped")], [result("extra", status="inconclusive")], 3, ["Newly inconclusive"]),
        ([result("extra")], [result("extra", status="skipped", needs_machine=True)], 0, ["No longer carried out"]),
    ],
)
def test_what_a_release_broke_and_fixed(save, report, old, new, status, headings):
    save("old", core(*old))
    save("new", core(*new), agent=Program("my-agent", "2.0"))
    got, shown = report("old", "new", "--out", "diff")
    assert (got, [line[4:] for line in shown.splitlines() if line.startswith("### ")]) == (status, headings)
    assert Path("diff/comparison.md").read_text() == shown


def test_the_scoreboard(save, report, snapshot):
    failure = finding("load-succeeds", "Cannot read /home/me/box/a.jsonl.", reproduce="acp-recovery run -- /opt/x/one")
    save("a", core(result("body-missing", failure)), profile="one", agent=Program("@acme/one", "1.0"))
    save("b", core(result("upgrade", status="skipped")), profile="one", protocol=2, agent=Program("@acme/one", "1.0"))
    save("c", core(PENDING, result("body-missing", status="inconclusive", reason="No store.")))
    save("d", [result("die-idle", finding("seed-once", severity="warning"))], kind="client", profile="chat")
    status, shown = report(*"abcd")
    assert (status, shown) == (0, snapshot)


def test_the_scoreboard_script_rebuilds_only_from_every_run(save, monkeypatch):
    script = runpy.run_path(str(Path(__file__).parents[1] / "real/scoreboard.py"))
    monkeypatch.setattr(sys, "argv", ["scoreboard", "--rebuild", "--runs", ".", "--to", "board.md"])
    first, *others = script["columns"]()
    for name in others:
        save(name, core(), profile=name)
    with pytest.raises(SystemExit, match=f"{first}: it has no report"):
        script["main"]()
    save(first, core(), profile=first)
    script["main"]()
    assert Path("board.md").read_text().count("| damage |") == 1 + len(others)


def test_a_report_cannot_have_files_from_elsewhere_copied(save, report):
    Path("secret").write_text("secret")
    save("a", [result("x", "no-rerun", history="../secret"), result("y", "no-rerun", history="link")])
    Path("a/link").symlink_to("../secret")
    report("a", "--out", "all")
    assert [each["history"] for each in merged()["results"]] == ["", ""]


@pytest.mark.parametrize(
    ("words", "content", "said"),
    [
        (["nowhere"], None, "Give the folder that was a run's --out"),
        (["a"], "{", "is not a report"),
        (["a"], '{"format": 1}', "is not a report"),
        (["a"], '{"format": 2}', "from a later release"),
        (["a", "--out", "a"], None, "is one of the folders to read"),
        (["a", "shard"], None, "Merge those first"),
    ],
)
def test_wrong_input_is_refused(save, report, words, content, said):
    save("a", core())
    save("shard", core(), shard=(1, 2))
    if content:
        Path("a/report.json").write_text(content)
    with pytest.raises(UsageError, match=said):
        report(*words)
