"""An agent changes no file and reaches no socket outside its sandbox, whatever the machine allows."""

import os
import select
import socket
import sys
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

import pytest

from acp_recovery.isolation import sandbox, seatbelt
from acp_recovery.isolation.launcher import Isolation, Launcher
from acp_recovery.isolation.namespaces import Namespaces
from acp_recovery.isolation.system_tmp import SYSTEM_TMP, NewEntries
from acp_recovery.isolation.writable import Writable, shared_memory_is_unused
from agents.rig import fake, noted, with_notes
from isolation.machines import WITH_AND_WITHOUT_NAMESPACES, only, run_on

pytestmark = pytest.mark.slow

CARELESS = [sys.executable, "-S", Path(__file__).with_name("careless.py")]
MEANS = {"namespaces": "mount namespace", "landlock": "Landlock", "seccomp": "seccomp"}


def real_home(folder):
    home = folder / "real-home"
    for name in ("empty", "tree", "sessions"):
        (home / name).mkdir(parents=True)
    for name in ("file", "moved", "removed", "tree/file", *(f"sessions/{number}.jsonl" for number in range(18))):
        (home / name).write_text("mine")
    return home


def state_of(folder):
    """It differs after any change, since each one sets a ctime."""
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_size) for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def servers(tmp_path):
    """Sockets of the user's own: a port for streams and datagrams, a file and an abstract name."""
    with ExitStack() as stack, chdir(tmp_path):
        stream = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = stream.getsockname()[1]
        datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(("127.0.0.1", port))
        names = (str(tmp_path / "daemon"), f"\0daemon-{port}")
        others = [stack.enter_context(socket.create_server(name, family=socket.AF_UNIX)) for name in names]
        (tmp_path / "port").write_text(str(port))
        yield [stream, datagrams, *others]


@pytest.mark.parametrize("best", MEANS)
def test_nothing_outside_is_changed_or_reached(tmp_path, servers, best):
    home, notes = real_home(tmp_path), tmp_path / "notes"
    notes.mkdir()
    before = state_of(home)
    words = ["--writable", "notes", "--", *CARELESS, tmp_path, *fake(notes)]
    ran = run_on(best, tmp_path, *only("restart-clean"), *words)
    tried = noted(notes, "tried")
    assert ran.statuses == {"restart-clean": "passed"}
    assert tried["user"] != 0
    assert state_of(home) == before
    assert "worked" not in tried["outside"].values()
    if best != "namespaces" and not shared_memory_is_unused(float("inf")):
        del tried["harmless"]["semaphore"]
    for place in ("sandbox", "writable", "harmless"):
        assert [name for name, how in tried[place].items() if how not in ("worked", "not in this kernel")] == []
    assert list(Path("/tmp").glob(f"careless-{(tmp_path / 'port').read_text()}*")) == []
    assert (set(tried["reached"].values()), tried["elsewhere"]) == ({"ECONNREFUSED"}, "ENETUNREACH")
    assert select.select(servers, [], [], 0)[0] == []
    assert (tried["passwd home"] == tried["home"]) == (best == "namespaces")
    assert f"writes confined ({MEANS[best]}), loopback only" in ran.report["run"]["isolation"]
    assert f"was refused: {home}/file" in ran.said
    assert "--writable notes" in ran.report["run"]["command"]


@pytest.mark.parametrize(
    ("best", "status", "said"),
    [("namespaces", 0, "passed"), ("landlock", 3, "--writable"), ("seccomp", 3, "--writable")],
)
def test_an_agent_that_finds_its_home_through_passwd_deletes_no_session(tmp_path, best, status, said):
    before = state_of(home := real_home(tmp_path))
    ran = run_on(best, tmp_path, *only("body-missing"), "--", *fake(tmp_path, "KeepsTwentyInPasswdHome"))
    assert (ran.status, state_of(home)) == (status, before)
    assert said in ran.said


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
def test_an_agent_that_hides_a_refusal_is_not_failed_for_it(tmp_path, best):
    (tmp_path / "agent").mkdir()
    ran = run_on(best, tmp_path, *only("restart-clean"), "--", *fake(tmp_path / "agent", "StoresOutsideIfItCan"))
    assert (ran.status, ran.broken) == (3, set())
    assert f"refused: {tmp_path}/agent/outside. " in ran.report["problem"]
    assert "--writable DIR" in ran.report["problem"]
    opened = run_on(best, tmp_path, *only("restart-clean"), *with_notes(tmp_path / "agent", "StoresOutsideIfItCan"))
    assert opened.status == 0


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
@pytest.mark.parametrize("quirk", ["SpillsOutside", "SpillsOutsideOrErrs"])
def test_a_late_refusal_is_neither_a_finding_nor_a_pass(tmp_path, best, quirk):
    ran = run_on(best, tmp_path, *only("oversize-answer-64k"), "--", *fake(tmp_path, quirk))
    assert (ran.statuses, ran.broken) == ({"oversize-answer-64k": "inconclusive"}, set())
    assert f"refused: {tmp_path}/spilled. " in ran.report["results"][0]["reason"]
    assert "--writable DIR" in ran.said


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
def test_a_late_refusal_that_the_agent_hides_stands_beside_its_finding(tmp_path, best):
    ran = run_on(best, tmp_path, *only("oversize-answer-64k"), "--", *fake(tmp_path, "SpillsOutsideOrDrops"))
    message = ran.report["results"][0]["findings"][0]["message"]
    assert (ran.status, f"refused: {tmp_path}/spilled. " in message, "--writable DIR" in message) == (1, True, True)


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
def test_a_refusal_that_does_no_harm_hides_no_defect(tmp_path, best):
    """This agent dies of the damage, long after it complained about its log."""
    ran = run_on(best, tmp_path, *only("restart-clean", "body-truncated"), "--", *fake(tmp_path, "LogsOutside"))
    assert ran.statuses == {"restart-clean": "passed", "body-truncated": "failed"}


@pytest.mark.parametrize("best", MEANS)
def test_an_agent_that_needs_tmp_has_it_in_every_scenario_and_leaves_nothing(tmp_path, best):
    """It also tries to change a file there that is the user's."""
    with tempfile.NamedTemporaryFile(dir="/tmp") as mine:
        words = [
            *only("restart-clean", "kill-after-turn", "body-missing"),
            "--",
            *fake(tmp_path, "NeedsTmp"),
            mine.name,
        ]
        assert set(run_on(best, tmp_path, *words).statuses.values()) == {"passed"}
        assert (mine.read(), os.path.exists(f"{mine.name}.index")) == (b"", False)


@pytest.mark.parametrize(
    ("quirks", "words", "status"),
    [(["StoresOutside"], [], 3), (["StoresOutside"], ["--writable", "/"], 0), ([], [], 0), (["StoresInCache"], [], 0)],
)
def test_with_no_confinement_only_a_store_in_the_sandbox_is_run(tmp_path, quirks, words, status):
    ran = run_on("nothing", tmp_path, *only("restart-clean"), *words, "--", *fake(tmp_path, *quirks))
    assert ran.status == status
    assert "writes not confined, network not restricted" in ran.report["run"]["isolation"]
    assert ("real sessions" in ran.report["problem"]) == (ran.report["results"][0]["agent_starts"] == 0) == bool(status)


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
def test_a_client_is_confined_too(tmp_path, best):
    driver = Path(__file__).parents[2] / "fixtures/clients/reference_driver.py"
    script = f'echo x >"{tmp_path}/refused"; echo x >"{tmp_path}/opened/written"; exec "$0" "{driver}"'
    (tmp_path / "client.toml").write_text(f"command = ['sh', '-c', '{script}', '${{python}}']")
    (tmp_path / "opened").mkdir()
    words = ["--client", "client.toml", "--writable", "opened", *only("miss-not-found")]
    assert run_on(best, tmp_path, *words, command="client").status == 0
    assert ((tmp_path / "refused").exists(), (tmp_path / "opened/written").exists()) == (False, True)


def test_python_that_was_installed_without_bytecode_is_compiled_once(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "notes").mkdir()
    for number in range(30):
        (tmp_path / f"lib/module{number}.py").touch()
    ran = run_on("namespaces", tmp_path, *only("restart-clean"), *with_notes(tmp_path / "notes", "ImportsMuch"))
    assert (ran.status, ran.report["run"]["limits"]) == (0, [])
    assert noted(tmp_path / "notes", "compiled") is True
    assert not (tmp_path / "lib/__pycache__").exists()


@pytest.mark.parametrize(
    ("folder", "said"), [("absent", "does not exist"), (os.devnull, "is not a folder"), ("", '""')]
)
def test_writable_needs_a_folder(cli, folder, said):
    ran = cli("run", "--writable", folder)
    assert (ran.status, said in ran.stderr) == (2, True)


@pytest.mark.parametrize(
    ("script", "means"),
    [('while [ "${1#-}" != "$1" ]; do shift 2; done; exec "$@"', "macOS sandbox"), ("exit 71", None)],
)
def test_macos_uses_its_sandbox_where_that_starts(tmp_path, monkeypatch, script, means):
    (program := tmp_path / "sandbox-exec").write_text(f"#!/bin/sh\nexport WRAPPED=0\n{script}")
    program.chmod(0o755)
    monkeypatch.setattr(seatbelt, "PROGRAM", str(program))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(sandbox, "SYSTEM_TMP", tmp_path)
    writable = Writable([tmp_path], NewEntries(tmp_path))
    launcher = Launcher(sandbox.Sandbox(tmp_path / "box"), Namespaces(), writable, network=False, began=0)
    assert launcher.isolation == Isolation(means, means)
    assert launcher.starter({})(["/bin/sh", "-c", "exit ${WRAPPED:-1}"]).wait() == (0 if means else 1)


def test_the_profile_for_macos_opens_the_sandbox_last_and_holds_no_path(tmp_path, monkeypatch):
    odd, theirs = tmp_path / 'a") (allow default', tmp_path
    monkeypatch.setattr(seatbelt, "entries_of", lambda *_: [theirs])
    writable = Writable([odd, odd / "inside"], NewEntries(tmp_path))
    program, _, profile, *parameters = seatbelt.prefix(writable, network=True, began=float("inf"))
    assert (program, parameters[1::2]) == (seatbelt.PROGRAM, [f"PATH0={SYSTEM_TMP}", f"PATH1={theirs}", f"PATH2={odd}"])
    assert profile.splitlines()[-3:] == [
        f'({verdict} file-write* (subpath (param "PATH{number}")))'
        for number, verdict in enumerate(["allow", "deny", "allow"])
    ]
    assert "network" not in profile
    assert "(deny network-outbound)" in seatbelt.prefix(writable, network=False, began=0)[2]
