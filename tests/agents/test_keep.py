"""`--keep`: a kept folder shows the failure again, holds no secret, and costs the user no file and no verdict."""

import gzip
import json
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed

from acp_recovery.agents.kept import snapshot
from acp_recovery.agents.kept.keeper import data_files
from acp_recovery.agents.kept.secrets import Secrets
from acp_recovery.agents.kept.unpack import unpack
from acp_recovery.report import files, kept
from acp_recovery.run.recording import RunRecorder
from agents.fake_agent import Agent
from agents.keeping import PYTHON_AGENT, keep, place_of, send
from agents.test_url import serving
from reports.samples import close, core, options, result
from services.toys import toy_options
from variants import VARIANTS

pytestmark = pytest.mark.slow

TOKEN, KEY = "sk-Zq81mV0aTr7LwXe4Hb92KdPy6NcUf35GjS", "open4sesame9"
FOLDER = {"README.txt": b"sh \0/send.sh", "sandbox/home/a": b"a", "sandbox/home/deep/b": b"b"}


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_failing_load_shows_again_until_the_agent_is_fixed(cli, tmp_path):
    (tmp_path / ("long" * 10)).mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path / ("long" * 10))}
    ran, folder = keep(
        cli, tmp_path, "--scenario", "load-unknown", "--scenario", "upgrade", "--", *PYTHON_AGENT, env=env
    )
    said = ran.report["results"][0]["findings"][0]["message"].partition(": ")[2].partition(" {")[0]
    # The agent sets the damaged file aside, so a copy from after its load would not fail.
    for done in (send(folder), send(folder)):
        assert (done.returncode, said in done.stdout, place_of(folder).exists()) == (1, True, False)
    fixed = send(folder, "GUARDED=1")
    assert (fixed.returncode, "MKanswer3" in fixed.stdout) == (0, True)
    requests = (folder / "requests.jsonl").read_text()
    alone = subprocess.run(["sh", folder / "start.sh"], input=requests, capture_output=True, text=True, check=True)
    assert said in alone.stdout

    assert [each["scenario"] for each in ran.report["results"] if not each["kept"]][-1] == "upgrade"
    assert cli("check", "reports/latest").status == ran.status
    cli("report", "reports/latest", "--out", "copy")
    assert {each["kept"] for each in json.loads((tmp_path / "copy/report.json").read_text())["results"]} == {""}

    place_of(folder).mkdir()
    taken = send(folder)
    assert (taken.returncode, "remove that folder" in taken.stderr, place_of(folder).exists()) == (1, True, True)


@pytest.mark.parametrize(("transport", "protocol"), [("stdio", 1), ("ws", 2), ("http", 1)])
def test_the_prompt_after_the_load_shows_what_the_model_gets(cli, tmp_path, transport, protocol):
    command = VARIANTS["restores-answers-as-prompts"].command + ["--listen", "${port}"] * (transport != "stdio")
    cli(
        "run",
        "--keep",
        "--scenario",
        "kill-after-turn",
        f"--transport={transport}",
        f"--protocol={protocol}",
        "--",
        *command,
    )
    done = send(tmp_path / "reports/latest/kept/kill-after-turn")
    assert (done.returncode, "model   user: MKanswer1" in done.stdout) == (0, True), done.stdout


def test_secrets_are_in_no_file_and_come_back_from_the_environment(cli, tmp_path):
    env = os.environ | {"TOKEN": TOKEN}
    _, folder = keep(cli, tmp_path, "--pass-env", "TOKEN", "--", *PYTHON_AGENT, "--api-key", KEY, env=env)
    everything = b"".join((folder / name).read_bytes() for name in names_in(folder))
    assert [secret for secret in (TOKEN, KEY) if secret[3:9].encode() in everything] == []
    assert "Export TOKEN, ACP_SECRET_1 first" in (folder / "README.txt").read_text()
    assert "ACP_SECRET_1" in send(folder, env=env).stderr
    assert "Cannot parse the store" in send(folder, env=env | {"ACP_SECRET_1": KEY}).stdout


def test_words_stay_text_in_a_script():
    words = ["$(echo a)", "it's", "", f"a `b`\n{TOKEN}'$c", "--pin-key", "123", "123"]
    script = f"printf '%s\\0' {Secrets([TOKEN, '123'], {'TOKEN': TOKEN}).shell_words(words)}"
    assert (TOKEN in script, script.count("123")) == (False, 1)
    env = {"TOKEN": TOKEN, "ACP_SECRET_1": "123"}
    assert subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True).split("\0")[:-1] == words


def test_a_copy_has_what_is_safe_to_keep_and_names_the_rest(tmp_path, monkeypatch):
    box, outside = tmp_path / "box", tmp_path / "outside"
    for folder in ("home/.cache", "empty", "home/.local/share"):
        (box / folder).mkdir(parents=True)
    outside.write_text("mine")
    contents = {"run": b"x", "home/.cache/c": b"", "huge": b"x" * 200, "a\nb": b"", TOKEN: b""}
    for name, content in (contents | {"packed": gzip.compress(TOKEN.encode())}).items():
        (box / name).write_bytes(content)
    (box / "run").chmod(0o750)
    os.utime(box / "run", (5, 5))
    (box / "link").symlink_to(outside)
    (box / "hard").hardlink_to(outside)
    os.mkfifo(box / "fifo")
    monkeypatch.chdir(box)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    monkeypatch.setattr(snapshot, "MAX_BYTES", 100)

    secrets = Secrets([TOKEN, "/opt/home/.local/share/bin"], {})
    written, left_out, _ = data_files(snapshot.take_snapshot(box, ["home/.cache"], {}), b"", secrets)
    assert set(written) == {"sandbox/run", "requests.jsonl", "layout.json"}
    assert set(left_out) == {"huge", "a\nb", TOKEN, "packed", "hard", "fifo", "socket"}
    files.OutFolder(tmp_path / "out", []).write_folder("kept", written)
    unpack(tmp_path / "out/kept", again := tmp_path / "again")
    found = {str(path.relative_to(again)) for path in again.rglob("*")}
    assert found == {"run", "link", "empty", "home", "home/.local", "home/.local/share"}
    status = (again / "run").stat()
    assert (status.st_mode & 0o777, status.st_mtime, (again / "link").readlink()) == (0o750, 5, outside)


def record(out):
    recorder = RunRecorder(options(out))
    recorder.add(result("a", "no-rerun"), b"", FOLDER)
    return close(recorder, [])


def test_the_next_run_removes_a_kept_folder_but_for_the_users_files(tmp_path):
    assert record(tmp_path).results[0].kept == "kept/a"
    close(RunRecorder(options(tmp_path)), core())
    assert not (tmp_path / "kept").exists()
    record(tmp_path)
    (tmp_path / "kept/a/notes").write_text("mine")
    assert record(tmp_path).results[0].kept == "kept/a"
    (tmp_path / "kept/a/sandbox/home/a").write_text("mine")
    assert record(tmp_path).results[0].kept == "kept/a-2"
    assert names_in(tmp_path / "kept/a") == {"notes", "sandbox/home/a"}
    assert (tmp_path / "kept/a-2/README.txt").read_text() == f"sh {tmp_path}/kept/a-2/send.sh"


@pytest.mark.parametrize("how", ["no room", "a write fails"])
def test_a_full_disk_costs_only_the_kept_folder(tmp_path, monkeypatch, capsys, how):
    def write(path, content, write=files.write_atomically):
        return Path("/dev/full").write_bytes(content) if path.name == "b" else write(path, content)

    if how == "no room":
        monkeypatch.setattr(kept, "RESERVED_BYTES", 2**70)
    else:
        monkeypatch.setattr(files, "write_atomically", write)
    report = record(tmp_path)
    assert (report.verdict, report.problem, report.results[0].kept) == ("failed", "", "")
    assert ("is not kept" in capsys.readouterr().err, (tmp_path / "kept").exists()) == (True, False)


def test_a_failure_in_a_live_turn_is_shown_by_the_next_process_and_the_readme_says_so(cli, tmp_path):
    variant = VARIANTS["ignores-unknown-tool"]
    cli("run", "--keep", "--scenario", variant.scenarios[0], *variant.options)
    folder = tmp_path / "reports/latest/kept" / variant.scenarios[0]
    assert "The failure may not show again" in (folder / "README.txt").read_text()
    assert "has no result immediately after it" in send(folder).stdout


def test_after_narrowing_the_copy_is_of_the_attempt_that_is_reported(cli, tmp_path):
    variant = VARIANTS["needs-sidecar"]
    (found,) = cli("run", "--keep", "--scenario", variant.scenarios[0], *variant.options).report["results"]
    out = tmp_path / "reports/latest"
    session = json.loads((out / found["kept"] / "requests.jsonl").read_text().splitlines()[-1])["params"]["sessionId"]
    assert session in (out / found["history"]).read_text()
    assert send(out / found["kept"]).returncode == 1


def test_the_readme_says_that_a_service_is_not_kept(cli, tmp_path):
    ran = cli("run", "--keep", "--scenario", "record-garbled", *toy_options(tmp_path, "strict"))
    (found,) = ran.report["results"]
    assert "services are not started" in (tmp_path / "reports/latest" / found["kept"] / "README.txt").read_text()


def test_of_a_running_agent_only_the_requests_are_kept(cli, tmp_path):
    class Forgets(Agent):
        def load(self, params):
            return {}

    def handle(socket):
        agent = Forgets(socket.recv, socket.send)
        agent.folder, agent.complete = str(tmp_path / "sessions"), lambda _: {"role": "assistant", "content": "Yes."}
        with suppress(ConnectionClosed):
            agent.serve()

    with serving(handle) as url:
        cli("run", "--keep", "--model", "own", "--url", url, "--scenario", "ws-close-idle")
    folder = tmp_path / "reports/latest/kept/ws-close-idle"
    assert names_in(folder) == {"README.txt", "requests.jsonl"}
    assert "session/load" in (folder / "requests.jsonl").read_text()
    assert "did not start this agent" in (folder / "README.txt").read_text()
