"""No output of a run holds a secret, and masking changes no verdict."""

import json
import os
import subprocess
import sys

import pytest

from agents.rig import fake

SECRET, KEY = "sk-Zq81mV0aTr7LwXe4Hb92KdPy6NcUf35GjS", "open4sesame9"


def all_output(ran):
    files = [path.read_text() for path in (ran.folder / "reports").rglob("*") if path.is_file()]
    return "".join([ran.stdout, ran.stderr, *files])


def conclusions(ran):
    return ran.status, [line for line in ran.stdout.splitlines() if line.startswith(("FAILED", "WARNING"))]


def test_a_streamed_token_and_a_key_in_the_command_are_in_no_output(cli, tmp_path):
    command = [*fake(tmp_path, "StreamsItsSecrets"), "--api-key", KEY]
    env = os.environ | {"TOKEN": SECRET}
    ran = cli("run", "--scenario", "restart-clean", "--pass-env", "TOKEN", "--", *command, env=env)
    assert (ran.status, "--api-key '***'" in ran.stdout) == (0, True)
    assert "Signed in with *** and ***." in (tmp_path / "reports/latest/report.html").read_text()
    assert not any(secret[at : at + 4] in all_output(ran) for secret in (SECRET, KEY) for at in (3, 8))
    assert conclusions(cli("check", "reports/latest")) == conclusions(ran)
    doctor = cli("doctor", "--write-profile", "mine.toml", "--", *command)
    assert KEY not in doctor.stdout + (tmp_path / "mine.toml").read_text()


@pytest.mark.parametrize("words", [["./agent", "--api-key", KEY], ["--", f"./agent --api-key {KEY}"]])
def test_an_error_does_not_quote_a_key(cli, words):
    ran = cli("run", *words)
    assert (ran.status, "--api-key ***" in ran.stderr) == (2, True)


def test_nor_does_one_under_pytest(tmp_path):
    words = [sys.executable, "-m", "pytest", "-p", "acp_recovery.plugin", f"--acp=./agent --api-key {KEY}"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ("--api-key ***" in done.stderr, KEY in done.stdout + done.stderr) == (True, False)


def test_values_that_are_words_of_the_conversation_leave_it_to_be_judged(cli, tmp_path):
    values = {"A": "orchard", "B": "answer", "C": "completed", "D": "Please carry on", "E": "end_turn"}
    passed = [word for name in values for word in ("--pass-env", name)]
    ran = cli("run", "--scenario", "oversize-answer-64k", *passed, env=os.environ | values)
    assert ran.status == cli("check", "reports/latest").status == 0
    history = (tmp_path / "reports/latest/histories/oversize-answer-64k.jsonl").read_text()
    assert json.loads(history.splitlines()[-1]) == {"event": "end"}


@pytest.mark.parametrize(("quirks", "status"), [([], 0), (["SwapsTheSecrets"], 1)])
def test_check_agrees_with_the_run_where_the_rules_compared_a_secret(cli, tmp_path, quirks, status):
    """Masked, a long text no longer has its checksum, and two secrets look the same."""
    turn = f'{{do = "turn", prompt = "Use {SECRET}", prompt_size = {0 if quirks else 2000}}}'
    (tmp_path / "own.toml").write_text(f'step = [{turn}, {{do = "stop"}}, {{do = "recover"}}, {{do = "turn"}}]')
    words = ["--scenario", "own.toml", "--pass-env", "TOKEN", "--", *fake(tmp_path, *quirks), "--api-key", KEY]
    ran = cli("run", *words, env=os.environ | {"TOKEN": SECRET})
    assert ran.status == status
    assert conclusions(cli("check", "reports/latest")) == conclusions(ran)
    assert SECRET[3:9] not in all_output(ran)
