"""A history file that is not as a run wrote it is never a pass."""

import json
from pathlib import Path

import pytest

from acp_recovery.history.file import parse_history
from acp_recovery.rules.judge import judge
from reports.samples import killed_during_tool

RELEASED = Path(__file__).parents[2] / "fixtures/released/0.1.0/report/histories"


def test_a_history_that_is_cut_at_any_line_is_inconclusive():
    lines = killed_during_tool()[0].splitlines(keepends=True)
    statuses = [judge(parse_history(b"".join(lines[:kept]))).status for kept in range(1, len(lines) + 1)]
    assert statuses == ["inconclusive"] * (len(lines) - 1) + ["failed"]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.jsonl")), ids=lambda path: path.stem)
def test_one_of_format_1_is_inconclusive_if_it_is_cut_in_a_request(path):
    lines = path.read_bytes().splitlines(keepends=True)
    requests = [at for at, line in enumerate(lines) if line.startswith(b'{"event":"sent"') and b'"method"' in line]
    assert not parse_history(b"".join(lines)).cut_short
    assert all(judge(parse_history(b"".join(lines[: at + 1]))).status == "inconclusive" for at in requests)


@pytest.mark.parametrize(
    ("change", "said"),
    [({"protocol": 9}, "has protocol 9"), ({"protocol": 0}, "has protocol 0"), ({"format": 0}, "has format 0")],
)
def test_a_header_that_no_run_writes_is_refused(cli, tmp_path, change, said):
    header, _, events = killed_during_tool()[0].partition(b"\n")
    (tmp_path / "odd.jsonl").write_bytes(json.dumps(json.loads(header) | change).encode() + b"\n" + events)
    ran = cli("check", "odd.jsonl")
    assert (ran.status, said in ran.stderr) == (2, True)
