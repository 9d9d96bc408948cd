"""What programs were seen to do is judged again, so that a change to a rule cannot move their verdicts unseen."""

import re

import pytest

from acp_recovery import bundled
from acp_recovery.history.file import read_history
from acp_recovery.rules.judge import judge

HISTORIES = bundled.DATA / "fixtures/histories"
# The rule that each history is about, and all that are broken there, warnings among them.
AGENTS = {
    "claude/compacted-in-mid-turn": ("roles-kept", set()),
    "claude/kill-during-tool": ("nothing-pending", {"nothing-pending"}),
    "claude/result-null": ("wire-valid", {"wire-valid"}),
    "claude-v2/body-missing": ("load-succeeds", {"load-succeeds"}),
    "claude-v2/retry-prompt-after-drop": ("prompt-idempotent", set()),
    "codex/kill-during-tool": ("nothing-pending", set()),
    "codex-v2/restart-clean": ("no-orphan-update", set()),
    "codex-v2/tail-lost": ("replay-whole", {"replay-whole"}),
    "copilot/load-twice": ("load-succeeds", set()),
    "fast-agent/dangling-call": ("context-paired", {"context-paired", "tools-replayed", "loss-reported"}),
    "fast-agent/two-sessions": ("sessions-apart", {"replay-whole", "context-whole", "tools-replayed"}),
    "gemini/kill-during-tool": ("nothing-pending", {"nothing-invented", "details-kept"}),
    "hermes/disk-full": ("replay-whole", {"replay-whole", "context-whole"}),
    "hermes/load-unknown": ("miss-is-error", {"miss-is-error"}),
    "hermes/restart-resume": ("resume-silent", {"resume-silent"}),
    "opencode/kill-during-tool": ("nothing-pending", {"nothing-pending"}),
    "pi/restart-clean": ("tools-replayed", {"details-kept"}),
    "qwen/orphan-result": ("no-orphan-update", {"no-orphan-update", "replay-whole", "context-whole"}),
    "qwen/torn-tail": ("replay-whole", {"replay-whole", "context-whole"}),
    "terse/notice-after-cut-answer": ("loss-reported", set()),
    "vibe/kill-during-tool": ("no-rerun", set()),
    "vibe/load-twice": ("replay-once", {"replay-once"}),
}
CLIENTS = {
    "acpx/miss-not-found": ("no-silent-amnesia", {"no-silent-amnesia"}),
    "acpx/offers-nothing": ("no-silent-amnesia", {"no-silent-amnesia"}),
    "acpx/load-null": ("replay-not-live", set()),
    "acpx/restore-auth-error": ("turn-settles", set()),
    "band/seed-lost": ("seed-survives-failure", {"seed-survives-failure"}),
    "band/miss-long-conversation": ("seed-keeps-newest", {"seed-keeps-newest"}),
    "band/miss-forged-boundary": ("boundary-unforgeable", set()),
    "band/die-in-prompt": ("no-blind-resend", set()),
}
VERDICTS = {f"agents/{name}": verdict for name, verdict in AGENTS.items()}
VERDICTS |= {f"clients/{name}": verdict for name, verdict in CLIENTS.items()}


def test_every_history_has_a_verdict():
    assert {str(path.relative_to(HISTORIES).with_suffix("")) for path in HISTORIES.rglob("*.jsonl")} == set(VERDICTS)


@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdict_stays(name):
    rule, broken = VERDICTS[name]
    result = judge(read_history(HISTORIES / f"{name}.jsonl"))
    assert rule in result.exercised
    assert {finding.rule for finding in result.findings} == broken
    assert result.status == ("failed" if result.errors else "passed")


@pytest.mark.parametrize("name", VERDICTS)
def test_no_path_of_a_machine_is_left(name):
    assert re.findall(r"(?<!\w)/(?:tmp|home|root|Users)/\w+", (HISTORIES / f"{name}.jsonl").read_text("utf-8")) == []
