"""An agent with one defect gets one block, with the advice that mends it."""

from dataclasses import replace

import pytest

from acp_recovery.report.causes import causes_of, with_plain_causes
from acp_recovery.rules.explaining import advice
from certification.rig import skip_if_no_disk_can_be_filled
from variants import DEFECTS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "scenarios", "cause", "fix"),
    [
        ("parses-strictly", "torn-tail record-garbled nuls-in-middle", "unreadable-record", advice.EACH_LINE),
        ("appends-to-torn-line", "torn-tail torn-tail-no-newline disk-full", "glued-line", advice.END_THE_LINE),
        ("appends-to-torn-zstd-frame", "torn-tail", "behind-torn-end", advice.CUT_THE_END),
        ("follows-parents", "body-truncated orphan-result body-null", "broken-chain", advice.BRIDGE_THE_GAP),
        ("stops-at-bad-entry", "body-missing torn-tail", "stops-at-bad-record", advice.EACH_LINE),
        ("overwrites-document", "torn-tail disk-full-then-restart", "written-in-place", advice.RENAME),
        ("overwrites-unloaded-session", "prompt-before-load", "written-over", advice.KEEP_THE_FILE),
        ("saves-on-exit", "kill-after-turn kill-during-tool", "late-write", advice.WRITE_FIRST),
        ("ignores-write-errors", "disk-full", "failed-write", advice.REPORT_THE_WRITE),
        ("omits-prompts", "restart-clean kill-during-tool neighbour-damaged", "restart-clean", advice.REPLAY_IT),
    ],
    ids=lambda value: value[:26],
)
def test_one_defect_is_one_block(run_variant, name, scenarios, cause, fix):
    results = [result for result, _ in run_variant(replace(DEFECTS[name], scenarios=scenarios.split()))]
    for result in results:
        skip_if_no_disk_can_be_filled(result)

    [found] = [each for each in causes_of(with_plain_causes(results)) if each.word == "FAILED"]
    assert (found.first.cause.split(".")[2], found.fix, set(found.scenarios)) == (cause, fix, set(scenarios.split()))


@pytest.mark.parametrize("scenario", ["torn-tail", "disk-full"])
def test_the_bytes_show_the_record_on_the_torn_line(run_variant, scenario):
    [(result, _)] = run_variant(replace(DEFECTS["appends-to-torn-line"], scenarios=[scenario]))
    skip_if_no_disk_can_be_filled(result)

    stored = result.findings[0].stored
    assert (stored.before.endswith("}\n"), stored.after.endswith("\n")) == (True, False)
    assert stored.later.startswith(stored.after + '{"seq":')


def test_the_bytes_tell_a_file_that_grew_elsewhere_from_one_that_was_written_anew(run_variant):
    [(grew, _)] = run_variant(replace(DEFECTS["follows-parents"], scenarios=["body-truncated"]))
    [(anew, _)] = run_variant(DEFECTS["rewrites-all-lines"])

    grew, anew = grew.findings[0].stored, anew.findings[0].stored
    assert (grew.later, grew.rewritten) == (grew.after, False)
    assert (anew.later.startswith('{"seq":0,'), anew.rewritten) == (True, True)
