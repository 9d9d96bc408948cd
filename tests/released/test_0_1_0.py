"""Each kind of file that release 0.1.0 (commit 5ff6f41) wrote still opens whole. The fixtures are never edited."""

import asyncio
import json
import shutil
import sys
from pathlib import Path
from typing import get_args

import pytest

from acp_recovery.history.events import PartKind
from acp_recovery.history.file import dump_history, read_history
from acp_recovery.reference.client import Debt, Message, Session, SqliteStore
from acp_recovery.report.causes import causes_of
from acp_recovery.report.json_file import read_report
from reference.agent_rig import AGENT, run

FIXTURES = Path(__file__).parents[2] / "fixtures"
RELEASED = FIXTURES / "released/0.1.0"
OLD_REPORT = json.loads((RELEASED / "report/report.json").read_text())


def agent(name):
    return ["--", sys.executable, FIXTURES / "agents/run.py", name]


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def contains(new, old):
    """Whether every value of the old JSON is in the new, which may have more keys, or more fields in a part."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list) and len(old) == 2 and old[0] in get_args(PartKind):
        return new[:2] == old
    return len(new) == len(old) and all(map(contains, new, old, strict=True)) if isinstance(old, list) else new == old


def test_a_report_folder_is_written_again_with_nothing_lost(cli, tmp_path):
    ran = cli("report", "report", "--out", "reports/latest")

    assert ran.status == 1
    assert contains(ran.report, OLD_REPORT | {"run": OLD_REPORT["run"] | {"out": "reports/latest"}})
    old, new = (
        (folder / "report.md").read_text().splitlines() for folder in (RELEASED / "report", tmp_path / "reports/latest")
    )
    # A run of chosen scenarios no longer names a level.
    assert [line for line in old if line.replace(", certified level **none**", "") not in new] == []
    assert (tmp_path / "reports/latest/report.html").read_text().count("<h4>Timeline</h4>") == 3


@pytest.mark.parametrize(
    ("one", "other", "causes"),
    [
        (
            "The replay lacks 1 of 9 owed messages: the prompt of turn 4.",
            "The replay lacks 12 of 30 owed messages: the second answer of turn 2, the thought of turn 3 and 10 more.",
            1,
        ),
        ('Tool call "ls" from turn 2 is still in_progress.', 'Tool call "probe" is still pending.', 1),
        ("No session 6cf99126-6689 in /tmp/a/b.jsonl", "No session ses_0a1 in /var/c/d", 1),
        ("session/load failed with error -32603: x", "session/load failed with error -32002: x", 2),
        ("session/load failed with error -32603: no body", "session/load failed with error -32603: locked", 2),
    ],
)
def test_the_findings_of_a_report_are_grouped_as_they_were(tmp_path, one, other, causes):
    failed = next(result for result in OLD_REPORT["results"] if result["findings"])
    results = [failed | {"findings": [failed["findings"][0] | {"message": message}]} for message in (one, other)]
    (tmp_path / "report.json").write_text(json.dumps(OLD_REPORT | {"results": results}))
    assert len(causes_of(read_report(tmp_path).results)) == causes


def test_a_report_folder_is_compared_with_a_new_run_and_replaced_by_one(cli, tmp_path):
    assert cli("run", "--scenario", "kill-during-tool").status == 0
    compared = cli("report", "report", "reports/latest")
    assert (compared.status, "### Fixed\n\n**nothing-pending**" in compared.stdout) == (0, True)

    assert cli("run", "--scenario", "load-unknown", "--out", "report").status == 0
    assert [path.stem for path in (tmp_path / "report/histories").iterdir()] == ["load-unknown"]


@pytest.mark.parametrize("path", [*sorted(RELEASED.glob("report/histories/*")), RELEASED / "client-history.jsonl"])
def test_a_history_is_read_with_every_field(path):
    def lines(data):
        return [json.loads(line) for line in data.splitlines()]

    assert contains(lines(dump_history(read_history(path))), lines(path.read_bytes()))


def test_histories_get_the_statuses_and_messages_of_their_run(cli):
    ran = cli("check", "report/histories", "client-history.jsonl")

    statuses = dict(line.split()[:2] for line in ran.stdout.strip().partition("\n\n")[0].splitlines())
    assert statuses == {each["scenario"]: each["status"] for each in OLD_REPORT["results"]} | {"seed-lost": "passed"}
    assert "session/load failed with error -32603: Transcript entry 8 has no body." in ran.stdout


def test_a_baseline_accepts_its_finding_and_needs_no_update(cli, tmp_path):
    words = ["run", "--scenario", "body-missing", "--baseline", "baseline.toml"]
    assert cli(*words, *agent("throws-on-bodiless")).report["results"][0]["accepted"]
    assert cli(*words, "--update-baseline", *agent("throws-on-bodiless")).status == 0
    assert (tmp_path / "baseline.toml").read_bytes() == (RELEASED / "baseline.toml").read_bytes()


def test_a_found_scenario_repeats_its_finding(cli):
    ran = cli("run", "--scenario", "nothing-pending.broken-turn.toml", *agent("leaves-calls-pending"))
    assert [finding["rule"] for finding in ran.report["results"][0]["findings"]] == ["nothing-pending"]


def test_a_starter_profile_starts_its_agent(cli):
    assert cli("doctor", "--agent", "profile.toml").status == 0


def test_the_reference_agent_replays_a_transcript_and_goes_on(tmp_path):
    [transcript] = tmp_path.glob("session_*.jsonl")
    records = [json.loads(line) for line in transcript.read_text().splitlines()]
    roles = {"user": "user", "assistant": "agent"}

    async def scenario(rig):
        client = await rig.start(command=(*AGENT, "--store", str(tmp_path)))
        await client.load(transcript.stem)
        assert client.texts() == [(roles[each["role"]], each["body"]) for each in records if each["role"] in roles]
        assert client.statuses() == ["completed", "failed", "completed"]
        assert await client.say(transcript.stem, "more") == "end_turn"
        bodies = [each["body"] for each in records if each["role"] in (*roles, "tool")]
        assert [text for _, text in rig.last_context()] == [*bodies, "more"]

    run(scenario, tmp_path)


def test_the_reference_client_reads_its_database(tmp_path):
    async def read(conversation):
        with SqliteStore(tmp_path / "conversation.db", conversation) as store:
            return await store.load(), [message async for page in store.pages() for message in page]

    assert asyncio.run(read("default")) == (
        Session("session-1", Debt.PAID),
        [
            Message("user", "Use port 8443.", id="m1"),
            Message("agent", "Noted: é 😀", id="m2", answers="m1"),
            Message("user", "And which host?", id="m3"),
        ],
    )
    assert asyncio.run(read("other")) == (Session("session-2", Debt.IN_DOUBT), [Message("user", "Hello", id="m1")])
