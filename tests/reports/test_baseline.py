import tomllib

import pytest

from acp_recovery.errors import UsageError
from acp_recovery.history.events import SUITE_FAILED
from acp_recovery.report import publishing
from acp_recovery.run.recording import RunRecorder
from reports.samples import close, core, finding, options, result

PENDING = result("kill-during-tool", "nothing-pending")
UNLOADABLE = result("body-missing", "load-succeeds")
UNSURE = result("body-missing", status="inconclusive", reason="The store is compressed.")
SKIPPED = result("body-missing", status="skipped", reason="It needs the scripted model.")
NOT_HERE = result("body-missing", status="skipped", needs_machine=True)
WARNED = result("kill-during-tool", finding("nothing-pending", severity="warning"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known/baseline.toml"


@pytest.fixture
def gate(tmp_path, path, monkeypatch):
    monkeypatch.setattr(publishing, "_FORMATS", {})

    def judge(results, update=False, kind="run", **run):
        return close(RunRecorder(options(tmp_path / "out", path, update, kind)), results, kind=kind, **run)

    return judge


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())


def known(path):
    return [(entry["scenario"], entry["rule"]) for entry in tomllib.loads(path.read_text("utf-8-sig"))["known"]]


def test_it_changes_the_verdict_and_neither_the_level_nor_a_status(gate):
    for report in (gate(core(PENDING), update=True), gate(core(PENDING))):
        assert (report.verdict, report.certified_level) == ("passed", "restart")
        assert [(each.status, each.accepted) for each in report.results if each.findings] == [("failed", True)]


def test_the_file_is_one_line_for_each_finding(gate, path, snapshot):
    gate(core(PENDING, UNSURE, result("restart-clean", "replay-whole", "replay-once")), update=True)
    assert path.read_text() == snapshot


@pytest.mark.parametrize(
    ("before", "now", "status", "drift"),
    [
        pytest.param([PENDING], [PENDING, UNLOADABLE], 1, [], id="new scenario fails"),
        pytest.param([PENDING], [result("kill-during-tool", "nothing-pending", "no-rerun")], 1, [], id="new rule"),
        pytest.param([PENDING], [], 1, ["stale"], id="fixed"),
        pytest.param([PENDING], [WARNED], 1, ["stale"], id="now only a warning"),
        pytest.param([], [WARNED], 0, [], id="new warning"),
        pytest.param([WARNED], [], 0, [], id="warning gone"),
        pytest.param([], [SKIPPED], 1, ["lost"], id="no longer runs"),
        pytest.param([], [NOT_HERE], 0, [], id="the machine cannot run it"),
        pytest.param([UNLOADABLE], [NOT_HERE], 0, [], id="nor disprove its finding"),
        pytest.param([UNSURE], [NOT_HERE], 0, [], id="nor make it conclusive"),
        pytest.param([SKIPPED], [], 0, [], id="runs now"),
        pytest.param([result("retired")], [], 1, ["lost"], id="left the catalogue"),
        pytest.param([UNLOADABLE], [UNSURE], 3, [], id="inconclusive disproves nothing"),
        pytest.param([UNSURE], [UNSURE], 0, [], id="accepted inconclusive"),
        pytest.param([UNSURE], [], 1, ["stale"], id="conclusive now"),
        pytest.param([PENDING], [UNSURE], 1, ["stale"], id="1 wins over 3"),
    ],
)
def test_what_a_later_run_gets(gate, before, now, status, drift):
    gate(core(*before), update=True)
    report = gate(core(*now))
    assert (report.exit_status, [each.kind for each in report.drift]) == (status, drift)
    gate(core(*now), update=True)
    assert gate(core(*now)).verdict == "passed"


def test_a_run_that_exercised_nothing_is_never_accepted(gate):
    assert gate([UNSURE], update=True).verdict == gate([UNSURE]).verdict == "inconclusive"


@pytest.mark.parametrize("fields", [{"reason": f"{SUITE_FAILED} KeyError"}, {"unjudged": True}])
def test_a_fault_of_the_suite_is_never_accepted(gate, path, fields):
    write(path, 'inconclusive = [{ scenario = "*" }]')
    results = core(result("body-missing", status="inconclusive", **fields))
    assert gate(results).verdict == gate(results, update=True).verdict == "inconclusive"


def test_a_rule_that_crashed_beside_a_known_finding_is_neither_a_pass_nor_stale(gate):
    gate(core(result("kill-during-tool", "nothing-pending", "no-rerun")), update=True)
    reason = "The rule no-rerun crashed, which is a bug in acp-recovery: KeyError()"
    assert gate(core(result("kill-during-tool", "nothing-pending", reason=reason))).verdict == "inconclusive"


@pytest.mark.parametrize(
    "run", [{"partial": True}, {"shard": (1, 2)}, {"level": "crash"}, {"problem": "The run was interrupted."}], ids=str
)
def test_a_part_judges_and_updates_only_what_it_ran(gate, path, run):
    gate(core(PENDING, UNLOADABLE), update=True)
    assert gate([PENDING], **run).drift == []
    gate([result("kill-during-tool")], update=True, **run)
    assert known(path) == [("body-missing", "load-succeeds")]
    assert len(tomllib.loads(path.read_text())["ran"]) == 4


def test_a_run_that_never_started_writes_no_baseline(gate, path):
    report = gate([result("restart-clean", status="inconclusive", unjudged=True)], update=True, problem="No agent.")
    assert (report.verdict, report.run.update_baseline, path.exists()) == ("inconclusive", False, False)


def test_a_full_run_leaves_the_users_own_scenarios_alone(gate, path):
    gate([result("mine", "no-rerun")], update=True, partial=True, custom=["mine"])
    assert gate(core()).verdict == gate(core(), update=True).verdict == "passed"
    assert gate([result("mine")], partial=True, custom=["mine"]).drift[0].rule == "no-rerun"


def test_a_glob_is_stale_only_when_a_whole_run_has_no_use_for_it(gate, path):
    write(path, 'known = [{ scenario = "kill-*", rule = "nothing-pending", reason = "Later" }]')
    assert gate(core(PENDING), update=True).results[2].findings[0].known == "Later"
    assert known(path) == [("kill-*", "nothing-pending")]
    assert gate([result("kill-after-turn")], partial=True).verdict == "passed"
    assert [each.scenario for each in gate(core()).drift] == ["kill-*"]


def test_an_exploration_honours_the_runs_entries_by_rule_and_only_adds(gate, path):
    gate(core(PENDING), update=True)
    found = [result("nothing-pending.broken-turn", "nothing-pending"), result("explored")]
    assert gate(found, kind="explore").verdict == "passed"
    new = [result("no-rerun.twice", "no-rerun")]
    assert gate(new, kind="explore").verdict == "failed"
    gate(new, kind="explore", update=True)
    assert known(path) == [("kill-during-tool", "nothing-pending"), ("no-rerun.twice", "no-rerun")]
    assert gate(new, kind="explore").verdict == gate(core(PENDING)).verdict == "passed"
    assert gate([result("no-rerun.other", "no-rerun")], kind="explore").verdict == "failed"


INLINE = """\
# Ours.
known = [
    { scenario = "restart-clean", rule = "replay-once" },
    # About the kill.
    { scenario = "kill-during-tool", rule = "nothing-pending", reason = 'Ticket #7' },  # beside
]
"""
TABLES = """\
# Ours.
[[known]]
scenario = "restart-clean"
rule = "replay-once"

# About the kill.
[[known]]
scenario = "kill-during-tool"
rule = "nothing-pending"
reason = 'Ticket #7'  # beside
"""


@pytest.mark.parametrize(
    "text", [INLINE, TABLES, "\ufeff" + INLINE.replace("\n", "\r\n")], ids=["inline", "tables", "bom"]
)
def test_reasons_and_comments_survive_an_update(gate, path, text):
    write(path, text)
    gate(core(PENDING, UNLOADABLE), update=True)
    after = path.read_bytes().decode()
    assert known(path) == [("kill-during-tool", "nothing-pending"), ("body-missing", "load-succeeds")]
    assert all(words in after for words in ("# Ours.", "# About the kill.", "'Ticket #7'", "# beside"))
    assert (after[0], after.count("\r\n")) == (text[0], after.count("\n") * ("\r" in text))
    assert gate(core(PENDING, UNLOADABLE), update=True).verdict == "passed"
    assert path.read_bytes().decode() == after
    gate(core(), update=True)
    assert gate(core()).verdict == "passed"


def test_shards_that_run_at_once_both_leave_their_entries(tmp_path, path):
    ledgers = [RunRecorder(options(tmp_path / name, path, update=True)) for name in "ab"]
    for index, (recorder, found) in enumerate(zip(ledgers, (PENDING, UNLOADABLE), strict=True), 1):
        close(recorder, [found], shard=(index, 2))
    assert known(path) == [("body-missing", "load-succeeds"), ("kill-during-tool", "nothing-pending")]


def test_a_baseline_broken_during_the_run_is_kept_and_so_is_the_report(tmp_path, path):
    recorder = RunRecorder(options(tmp_path / "out", path, update=True))
    write(path, "known = [")
    report = close(recorder, core())
    assert (report.verdict, path.read_text()) == ("inconclusive", "known = [")
    assert "could not be updated" in (tmp_path / "out/report.json").read_text()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "does not exist. Add --update-baseline"),
        ("known = [", "not valid TOML"),
        ("knwon = []", 'Did you mean "known"'),
        ('known = [{ scenario = "a", rule = "nothing-pendin" }]', r'known\[0\].rule.*Did you mean "nothing-pending"'),
        ('subject = "client"', "this baseline is for the client"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_is_written(tmp_path, path, text, said):
    if text:
        write(path, text)
    with pytest.raises(UsageError, match=said):
        RunRecorder(options(tmp_path / "out", path, update=bool(text)))
    assert not (tmp_path / "out").exists()


def test_an_update_needs_a_file_that_it_can_write(tmp_path):
    with pytest.raises(UsageError, match="add --baseline FILE"):
        RunRecorder(options(tmp_path / "out", update=True))
    with pytest.raises(UsageError, match="Cannot write the baseline"):
        RunRecorder(options(tmp_path / "out", tmp_path, update=True))
