import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

pytest.register_assert_rewrite("certification.rig")


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "reports/latest/report.json").read_text())


@pytest.fixture
def cli(tmp_path):
    """Runs the command as a user would, in an empty folder."""

    def run(*words, **options):
        command = [sys.executable, "-m", "acp_recovery", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr, tmp_path)

    return run
