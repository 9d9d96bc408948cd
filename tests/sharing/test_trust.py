import pytest

from acp_recovery.report.baseline import Baseline, Known
from acp_recovery.report.model import Run
from acp_recovery.results import Finding, Result
from acp_recovery.run.trust import Trust
from acp_recovery.run.worker import JobResult, SharedResult


def result(name, *causes, severity="error", status="", reason=""):
    findings = [
        Finding(
            rule=cause.split(".")[0], cause=cause, severity=severity, basis="spec", message="", reproduce="", event=0
        )
        for cause in causes
    ]
    status = status or ("failed" if findings and severity == "error" else "passed")
    return Result(scenario=name, status=status, findings=findings, reason=reason)


def shared(result, *, late=False):
    return SharedResult(JobResult(result), late)


def trust(*known, keeps=False):
    return Trust(Baseline(known=[Known(scenario="a", rule=rule) for rule in known]), Run(), keeps=keeps)


def test_a_pass_stands():
    assert not trust().doubts(shared(result("a")))


@pytest.mark.parametrize("severity", ["error", "warning"])
def test_a_finding_stands_once_its_cause_has_been_seen_alone(severity):
    trusting, found = trust(), shared(result("a", "replay-whole.missing", severity=severity))
    trusting.note(result("b", "replay-whole.cut", severity=severity), None)
    assert trusting.doubts(found)
    trusting.note(result("c", "replay-whole.missing", severity=severity), None)
    assert not trusting.doubts(found)


def test_a_warning_confirms_no_error_and_a_finding_that_did_not_repeat_confirms_nothing():
    trusting, found = trust(), shared(result("a", "replay-whole.missing"))
    trusting.note(result("b", "replay-whole.missing", severity="warning"), None)
    trusting.note(result("c"), shared(result("c", "replay-whole.missing")))
    assert trusting.doubts(found)


def test_a_broken_list_is_always_confirmed():
    trusting = trust()
    trusting.note(result("b", "list-whole.missing"), None)
    assert trusting.doubts(shared(result("a", "list-whole.missing")))


def test_the_baseline_spares_only_its_own_findings():
    assert not trust("replay-whole").doubts(shared(result("a", "replay-whole.missing")))
    assert trust("replay-whole").doubts(shared(result("b", "replay-whole.missing")))
    assert trust("replay-whole").doubts(shared(result("a", "replay-whole.missing", "no-hang")))


def test_only_a_run_alone_makes_an_entry_of_the_baseline_stale():
    assert trust("replay-whole").doubts(shared(result("a")))


def test_a_skip_needs_its_reason_confirmed_and_an_inconclusive_result_never_stands():
    trusting = trust()
    for status, stands in (("skipped", True), ("inconclusive", False)):
        assert trusting.doubts(found := shared(result("a", status=status, reason="Why.")))
        trusting.note(result("b", status=status, reason="Why."), None)
        assert (not trusting.doubts(found)) == stands


def test_a_late_write_is_doubted_until_one_has_made_no_difference():
    trusting, late = trust(), shared(result("a"), late=True)
    trusting.note(result("b", "replay-whole.missing"), shared(result("b"), late=True))
    trusting.note(result("c"), shared(result("c")))
    assert trusting.doubts(late)
    trusting.note(result("d"), shared(result("d"), late=True))
    assert not trusting.doubts(late)


@pytest.mark.parametrize(
    ("in_group", "alone", "objects"),
    [
        (result("w", "no-hang"), result("w", "no-hang"), False),
        (result("w"), result("w", "miss-code", severity="warning"), True),
        (result("w", "no-hang"), result("w"), True),
        (None, result("w"), True),
        (result("w", status="inconclusive"), result("w", status="inconclusive"), True),
    ],
)
def test_every_witness_must_go_as_it_does_alone(in_group, alone, objects):
    agreeing = shared(result("v")), result("v")
    assert bool(trust().objection([agreeing, (in_group and shared(in_group), alone)])) == objects
