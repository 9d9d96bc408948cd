"""The reference through the real command, and a snapshot of each of its replays. tests/real has the whole matrix."""

import fcntl
import json
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest

from acp_recovery.history.file import read_history
from acp_recovery.history.outline import outline
from acp_recovery.results import Result
from acp_recovery.rules.agent import AGENT_RULES
from certification.rig import (
    applicable,
    assert_certified,
    assert_recovered,
    reference_options,
    skip_if_no_disk_can_be_filled,
)

WHOLE = ("stdio", 1)
SAMPLES = {
    ("stdio", 2): [
        "restart-resume",
        "load-unknown",
        "oversize-result-256k",
        "kill-during-tool",
        "dangling-call",
        "fork-then-load",
        "plan-then-restart",
    ],
    ("ws", 1): ["oversize-answer-256k", "kill-during-tool", "body-missing"],
    ("ws", 2): ["restart-clean", "orphan-result"],
    ("http", 2): [],
}
CHOSEN = {WHOLE: applicable(*WHOLE)} | {
    setting: [*sample, *(name for name in applicable(*setting) if name not in applicable(*WHOLE))]
    for setting, sample in SAMPLES.items()
}


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, worker_id):
    """Runs each setting once, however many workers ask for it."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def run(transport, protocol):
        out = shared / f"reference-{transport}-v{protocol}"
        record = out.with_suffix(".json")
        with out.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not record.exists():
                names = [] if (transport, protocol) == WHOLE else CHOSEN[transport, protocol]
                words = [*reference_options(transport, protocol), *(f"--scenario={name}" for name in names)]
                command = [sys.executable, "-m", "acp_recovery", "run", "--out", out, "-n", "0" if names else "2"]
                done = subprocess.run([*command, *words], cwd=shared, capture_output=True, text=True, check=False)
                record.write_text(json.dumps([done.returncode, done.stdout + done.stderr]))
        status, output = json.loads(record.read_text())
        assert (out / "report.json").exists(), output
        return SimpleNamespace(status=status, out=out, report=json.loads((out / "report.json").read_text()))

    return run


def test_the_reference_is_certified_at_damage_with_no_warning(reference_run):
    assert_certified(reference_run(*WHOLE), CHOSEN[WHOLE])


def test_the_reference_gives_every_rule_something_to_look_at(reference_run):
    def exercised(*setting):
        return {rule for result in reference_run(*setting).report["results"] for rule in result["exercised"]}

    only_v2 = {"prompt-idempotent", "state-current", "message-ids-kept"}
    need_a_terminal = {"terminal-output-kept", "no-dead-terminal"}  # See test_terminals.py.
    only_http = {"stream-reopens", "old-connection-refused"}
    assert set(AGENT_RULES) - exercised(*WHOLE) == only_v2 | need_a_terminal | only_http
    assert only_http <= exercised("http", 2)
    assert only_v2 <= exercised("stdio", 2)


@pytest.mark.parametrize(
    ("transport", "protocol", "scenario"),
    [
        pytest.param(*setting, name, id=f"{setting[0]}-v{setting[1]}-{name}")
        for setting in CHOSEN
        for name in CHOSEN[setting]
    ],
)
def test_replay(reference_run, snapshot, transport, protocol, scenario):
    ran = reference_run(transport, protocol)
    [result] = [msgspec.convert(result, Result) for result in ran.report["results"] if result["scenario"] == scenario]
    skip_if_no_disk_can_be_filled(result)
    history = read_history(ran.out / result.history)

    assert_recovered(result, history)
    assert outline(history) == snapshot


def test_the_reference_passes_as_an_ordinary_command(cli):
    ran = cli("run", "--scenario", "kill-during-tool", "--", "acp-recovery", "agent")

    assert (ran.status, ran.report["agent"]["name"]) == (0, "acp-recovery-reference")
    assert [(result["status"], result["findings"]) for result in ran.report["results"]] == [("passed", [])]
