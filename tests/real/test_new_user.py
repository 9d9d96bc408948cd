"""The first day of a team that adopts the suite: installed outside the checkout, in a project with ways of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROJECT = {
    "conformance/__init__.py": "raise RuntimeError('the suite imported our conformance package')",
    "conformance/test_ours.py": "def test_ours():\n    raise RuntimeError('the suite ran our tests')",
    "conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--ours', required=True)",
    "pytest.ini": "[pytest]\naddopts = --strict-markers -x -k test_own\ntestpaths = tests\nfilterwarnings = error",
    "tests/test_own.py": "import sys\ndef test_own():\n    assert 'acp_recovery' not in sys.modules",
}
AGENT = """\
#!{python}
from acp_recovery.reference.agent.command import main
from variants import VARIANTS
from variants.registry import Variant

pieces = tuple(piece for name in {defects!r} for piece in VARIANTS[name].pieces)
main([], agent_class=Variant("ours", "", pieces, ()).assemble())
"""
RUN = ["run", "--scenario", "body-missing", "--scenario", "restart-clean"]


def call(*words, cwd=None):
    subprocess.run(list(map(str, words)), cwd=cwd, check=True)


@pytest.fixture(params=["wheel", "git"])
def scripts(request, tmp_path):
    """The scripts folder of a new environment that has the suite."""
    call(sys.executable, "-m", "venv", tmp_path / "env")
    pip = [tmp_path / "env/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", ROOT)
        (source,) = (tmp_path / "dist").glob("*.whl")
    call(*pip, "install", "--no-compile", source, cwd=tmp_path)
    return tmp_path / "env/bin"


def test_fail_baseline_pass_regress_fix_stale(scripts, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    project = tmp_path / "our project"
    for name, text in PROJECT.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{text}\n")
    shutil.copytree(ROOT / "fixtures/agents/variants", project / "bin/variants")

    def release(*defects):
        (project / "bin/agent").write_text(AGENT.format(python=scripts / "python", defects=defects))
        (project / "bin/agent").chmod(0o755)

    def run(program, *words, status):
        done = subprocess.run([scripts / program, *words], cwd=project, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def gate(*options, status):
        return run("acp-recovery", *RUN, *options, "--", "./bin/agent", status=status)

    known = ["--baseline", "conformance/baseline.toml"]
    release("throws-on-bodiless")
    assert "FAILED body-missing   load-succeeds (recovery)" in gate(status=1)
    assert "<h4>Timeline</h4>" in (project / "reports/latest/report.html").read_text()
    gate(*known, "--update-baseline", status=0)
    assert "KNOWN body-missing" in gate(*known, status=0)

    release("throws-on-bodiless", "omits-prompts")
    assert "FAILED restart-clean   replay-whole (spec)" in gate(*known, status=1)

    release()
    assert "The baseline is stale" in gate(*known, status=1)
    report = json.loads((project / "reports/latest/report.json").read_text())
    assert {result["status"] for result in report["results"]} == {"passed"}

    assert "1 passed" in run("pytest", "--ours=1", status=0)
    catalogue = ["-p", "acp_recovery.plugin", "--acp", "--scenario restart-clean -- ./bin/agent", "-k", "restart"]
    assert "1 passed, 1 deselected" in run("pytest", "--ours=1", *catalogue, status=0)
    assert "1 passed" in run("acp-recovery", "client", "--scenario", "miss-not-found", status=0)
