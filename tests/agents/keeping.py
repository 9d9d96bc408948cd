"""Runs with `--keep`, and the scripts that they leave."""

import re
import subprocess
import sys
from pathlib import Path

PYTHON_AGENT = [sys.executable, "-S", str(Path(__file__).with_name("unguarded.py"))]
NODE_AGENT = ["node", str(Path(__file__).with_name("unguarded.mjs"))]
GARBLED = """step = [
    { do = "turn", repeat = 3 }, { do = "stop", by = "close" }, { do = "recover" },
    { do = "damage", kind = "garbled", turn = 2 }, { do = "recover" },
]"""


def keep(cli, folder, *words, **options):
    """Runs a scenario whose second recovery finds a garbled record, and returns the run and its kept folder."""
    (folder / "record-garbled.toml").write_text(GARBLED)
    ran = cli("run", "--keep", "--scenario", "record-garbled.toml", *words, **options)
    assert ran.report["results"][0]["kept"] == "kept/record-garbled", ran.stdout
    return ran, folder / "reports/latest/kept/record-garbled"


def send(kept, *words, **options):
    """Runs the command that the README gives, from where the run was made."""
    command = re.search(r"sh \S+/send.sh", (kept / "README.txt").read_text())[0].split()
    done = subprocess.run(
        [*command, *words], cwd=kept.parents[3], capture_output=True, text=True, check=False, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def place_of(kept):
    return Path(re.search(r"(?m)^place=(.*)", (kept / "start.sh").read_text())[1])
