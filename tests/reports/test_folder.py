import hashlib
import json

import pytest

from acp_recovery.errors import UsageError
from acp_recovery.report import publishing
from acp_recovery.report.model import Run
from acp_recovery.run.recording import RunRecorder
from reports.samples import AGENT, close, core, options, result

TOP = {"report.json", "report.md", "report.html", "junit.xml", "badge.svg", "written.sha256"}


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_a_run_removes_its_own_old_files_and_no_others(tmp_path):
    close(
        RunRecorder(options(tmp_path)),
        core(),
        dict.fromkeys(["restart-clean", "body-missing", "kill-after-turn"], b"old"),
    )
    mine = {"notes.txt", "histories/mine.jsonl", "histories/body-missing.jsonl", "histories/kill-during-tool.jsonl"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    report = close(RunRecorder(options(tmp_path)), core(), dict.fromkeys(["restart-clean", "kill-during-tool"], b"new"))
    assert files(tmp_path) == TOP | mine | {"histories/restart-clean.jsonl", "histories/kill-during-tool-2.jsonl"}
    assert {(tmp_path / name).read_text() for name in mine} == {"mine"}
    assert {(tmp_path / each.history).read_text() for each in report.results if each.history} == {"new"}


@pytest.mark.parametrize("name", sorted(TOP))
def test_a_file_of_the_users_in_the_way_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=f"holds {name}, which acp-recovery did not write"):
        RunRecorder(options(tmp_path))
    assert (files(tmp_path), (tmp_path / name).read_text()) == ({name}, "mine")


def test_a_manifest_cannot_name_a_file_outside(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out/written.sha256").write_text(f"{hashlib.sha256(b'mine').hexdigest()}  ../mine\n")
    with pytest.raises(UsageError):
        RunRecorder(options(tmp_path / "out"))


def test_two_runs_cannot_share_a_folder(tmp_path):
    first = RunRecorder(options(tmp_path))
    with pytest.raises(UsageError, match="Another run is writing"):
        RunRecorder(options(tmp_path))
    close(first, core())
    RunRecorder(options(tmp_path))


def test_found_scenarios_outlive_a_run_but_not_the_next_exploration(tmp_path):
    recorder = RunRecorder(options(tmp_path, kind="explore"))
    found = recorder.save_found("no-rerun", "title = 'x'")
    close(recorder, [result("explored")], kind="explore")
    close(RunRecorder(options(tmp_path)), core())
    assert found.read_text() == "title = 'x'"
    close(RunRecorder(options(tmp_path, kind="explore")), [result("explored")], kind="explore")
    assert not found.exists()


def test_a_run_that_is_killed_leaves_a_true_report_and_none_of_the_last_one(tmp_path):
    close(RunRecorder(options(tmp_path)), core())
    recorder = RunRecorder(options(tmp_path))
    for each in core():
        recorder.add(each)
    recorder.note_progress(AGENT, Run(), [])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["certified_level"], len(report["results"])) == ("inconclusive", "none", 4)
    assert files(tmp_path) == {"report.json", "written.sha256"}


def test_a_name_that_is_not_utf8_costs_no_format(tmp_path):
    close(RunRecorder(options(tmp_path)), core(), command="./caf\udce9")
    assert files(tmp_path) == TOP


def test_a_format_that_fails_costs_no_other(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(publishing._FORMATS, "report.md", lambda *_: 1 / 0)
    assert close(RunRecorder(options(tmp_path)), core()).verdict == "passed"
    assert files(tmp_path) == TOP - {"report.md"}
    assert "report.md: ZeroDivisionError" in capsys.readouterr().err
