"""How many defect agents `explore` finds with no catalogue, how soon, and how small their scenarios get.

    python tests/benchmarks/exploring.py [--budget SECONDS] [--seed N] [-n WORKERS] [--out DIR] [GLOB...]

Each agent gets the real command, which is stopped as soon as a rule that the agent is known to break has been found
and shrunk. Wall time depends on what else the machine does, so CPU seconds and the number of scenarios stand beside it.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median
from time import monotonic

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
sys.path += [str(FIXTURES / "agents"), str(FIXTURES / "combinations")]

from combinations import COMBINATIONS  # noqa: E402

from acp_recovery.rules.judge import ALL_RULES  # noqa: E402
from acp_recovery.scenario.catalogue import load_scenario  # noqa: E402
from acp_recovery.scenario.traits import count_faults, count_turns  # noqa: E402
from variants import DEFECTS  # noqa: E402

MOST_TURNS, MOST_FAULTS, LEAST_SHARE = 3, 2, 0.9


@dataclass
class Measure:
    cause: str
    wall: float
    cpu: float
    tried: int
    shrinking: int
    turns: int = 0
    faults: int = 0

    @property
    def small(self):
        return bool(self.cause) and self.turns <= MOST_TURNS and self.faults <= MOST_FAULTS


def expected(variant):
    """As errors, unless all that it breaks are warnings: a warning from a racy scenario is not enough."""
    warnings = {rule for rule in variant.breaks if ALL_RULES[rule].severity == "warning"}
    warnings |= variant.warns
    return {(rule, "error") for rule in variant.breaks - warnings} or {(rule, "warning") for rule in warnings}


def measure(variant, options):
    out = options.out / variant.name
    words = ["--budget", options.budget, "--seed", options.seed, "-n", options.workers, "--out", str(out)]
    began, cause = monotonic(), ""
    with subprocess.Popen(
        [sys.executable, "-m", "acp_recovery", "explore", *words, *variant.options],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout:
            found = re.search(r"\] found (([a-z-]+)\S*) \((\w+)\)", line)
            if found and not cause and (found[2], found[3]) in expected(variant):
                cause = found[1]
                process.send_signal(signal.SIGTERM)
        _, _, usage = os.wait4(process.pid, 0)
    result = Measure(cause, monotonic() - began, usage.ru_utime + usage.ru_stime, *tried(out))
    if cause:
        # A smaller cause that explains this one may have taken its place at the last moment.
        files = sorted((out / "found").glob(f"{cause.partition('.')[0]}*.toml"), key=lambda path: path.stem != cause)
        actions = load_scenario(files[0]).actions()
        result.turns, result.faults = count_turns(actions), count_faults(actions)
    return result


def tried(out):
    counts = json.loads((out / "report.json").read_text())["run"]["tried"]
    shrinking = counts.pop("shrinking")
    return sum(counts.values()), shrinking


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", metavar="GLOB", nargs="*", default=["*"])
    parser.add_argument("--budget", default="120")
    parser.add_argument("--seed", default="0")
    parser.add_argument("-n", dest="workers", default="2")
    parser.add_argument("--out", type=Path, help="keep the reports here")
    options = parser.parse_args()
    agents = {n: s for n, s in (COMBINATIONS | DEFECTS).items() if any(fnmatchcase(n, glob) for glob in options.names)}
    if not agents:
        parser.error("no defect agent has such a name")
    measures = {}
    print(f"{'agent':30}{'wall s':>7}{'CPU s':>7}{'tried':>7}{'shrink':>7}{'turns':>7}{'faults':>7}  cause")
    with tempfile.TemporaryDirectory() as scratch:
        options.out = options.out or Path(scratch)
        for name, variant in agents.items():
            m = measures[name] = measure(variant, options)
            figures = f"{m.wall:7.0f}{m.cpu:7.0f}{m.tried:7}{m.shrinking:7}{m.turns:7}{m.faults:7}"
            print(f"{name:30}{figures}  {m.cause or 'MISSED'}", flush=True)
    found = [m for m in measures.values() if m.cause]
    small = [m for m in found if m.small]
    print(f"\nFound {len(found)} of {len(measures)}; {len(small)} within {MOST_TURNS} turns and {MOST_FAULTS} faults.")
    for figure in ("wall", "cpu", "tried", "shrinking") if found else ():
        values = [getattr(m, figure) for m in found]
        print(f"{figure}: median {median(values):.0f}, most {max(values):.0f}")
    all_combinations = all(m.small for name, m in measures.items() if name in COMBINATIONS)
    return 0 if all_combinations and len(small) >= LEAST_SHARE * len(measures) else 1


if __name__ == "__main__":
    sys.exit(main())
