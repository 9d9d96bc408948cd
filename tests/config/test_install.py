"""The installers are shell scripts on a PATH of their own, so nothing is downloaded."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from acp_recovery.config.install import Install, install, installed
from acp_recovery.errors import UsageError

AGENT = Install(npm=("my-agent@1.0.0",))
OLD_PYTHON = Install(pip=("my-agent==1.0.0",), python="3.2")
NPM = '/bin/mkdir -p "$3/node_modules/.bin"; echo "$PATH" > "$3/node_modules/.bin/${6%@*}"'
PYTHON = """case "$1 $2" in
  -c*) echo "$0" ;;
  "-m venv") /bin/mkdir -p "$3/bin"; /bin/ln -s "$0" "$3/bin/python" ;;
  "-m pip") echo "$@" > "${0%/*}/pip-arguments" ;;
esac"""


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("ACP_RECOVERY_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def write(name, script, folder="bin"):
        path = tmp_path / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return write


def test_packages_are_installed_once_for_each_version(program):
    program("npm", NPM)
    said = []
    assert installed(AGENT) == []
    [folder] = install(AGENT, said.append)
    assert (folder / "my-agent").exists()
    assert install(AGENT, said.append) == installed(AGENT) == [folder]
    assert len(said) == 1
    assert installed(Install(npm=("my-agent@1.0.1",))) == []


def test_no_packages_need_no_installer():
    assert install(Install(), print) == installed(Install()) == []


def test_node_is_shared_and_comes_first_on_path(program):
    program("npm", NPM)
    node, agent = install(Install(npm=("one@1", "node@22")), print)
    assert (node / "node").exists()
    assert (agent / "one").read_text().startswith(f"{node}:")
    other = Install(npm=("node@22", "two@1"))
    assert installed(other) == []
    assert install(other, print)[0] == node


def test_a_node_package_without_its_program_is_refused(program):
    program("npm", "exit 0")
    with pytest.raises(UsageError, match="ignore-scripts"):
        install(Install(npm=("node@22",)), print)


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$"])
def test_a_broken_install_shows_its_tail_and_is_done_again_from_nothing(program, ending):
    program("npm", f"{NPM}; : > \"$3/node_modules/.bin/half\"; printf 'no such \\033version\\377'; {ending}")
    with pytest.raises(UsageError, match="no such version"):
        install(AGENT, print)
    assert installed(AGENT) == []
    program("npm", NPM)
    [folder] = install(AGENT, print)
    assert os.listdir(folder) == ["my-agent"]


def test_a_second_run_waits_for_the_first_and_uses_its_work(program, tmp_path):
    os.mkfifo(tmp_path / "gate")
    program("npm", f'read line < "{tmp_path}/gate"; {NPM}')
    said, waiting = [], Event()

    def say(message):
        said.append(message.split()[0])
        if message.startswith("Waiting"):
            waiting.set()

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(install, AGENT, say) for _ in range(2)]
        with (tmp_path / "gate").open("w"):
            waiting.wait(30)
            assert installed(AGENT) == []
        assert runs[0].result() == runs[1].result() == installed(AGENT)
    assert sorted(said) == ["Installing", "Waiting"]


def test_a_shim_that_does_not_run_is_passed_over_for_pyenv(program, tmp_path):
    program("python3.2", "exit 127")
    program("pyenv", f'echo "{tmp_path}/versions/3.2.1"')
    python = program("python3.2", PYTHON, folder="versions/3.2.1/bin")
    [folder] = install(OLD_PYTHON, print)
    assert (folder / "python").resolve() == python
    assert (folder / "pip-arguments").read_text().split()[-2:] == ["--compile", "my-agent==1.0.0"]
    shutil.rmtree(tmp_path / "versions")
    assert installed(OLD_PYTHON) == []


def test_uv_supplies_a_missing_python_and_compiles_bytecode(program, tmp_path):
    program("uv", f'echo "$@" >> "{tmp_path}/calls"')
    install(OLD_PYTHON, print)
    venv, packages = (tmp_path / "calls").read_text().splitlines()
    assert venv.startswith("venv --python 3.2 ")
    assert packages.endswith("--compile-bytecode my-agent==1.0.0")


@pytest.mark.parametrize(("spec", "message"), [(AGENT, "needs npm"), (OLD_PYTHON, "needs Python 3.2")])
def test_a_missing_installer_is_named(spec, message):
    with pytest.raises(UsageError, match=message):
        install(spec, print)


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "the cache").touch()
    with pytest.raises(UsageError, match="ACP_RECOVERY_CACHE"):
        install(AGENT, print)
