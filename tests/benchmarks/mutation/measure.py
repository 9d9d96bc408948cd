"""How many mutants of the reference agent the catalogue catches.

    python tests/benchmarks/mutation/measure.py [--seed N] [--sample N] [NAME...]

Each mutant gets `acp-recovery run --fail-fast`, with the reference as its previous release. One that passes also gets
the scenarios in which v2 differs most. It is caught if a run does not pass, or warns, which the reference never does.
survivors.toml says of each survivor whether a user could tell it from the reference. One that it lacks is printed.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from random import Random

from mutants import ROOT, all_mutants

HERE = Path(__file__).parent
SUITE = [sys.executable, "-m", "acp_recovery"]
IN_V2 = ("restart-*", "retry-*", "attachments", "oversize-result-256k", "kill-during-tool", "body-missing")
RUNS = (["--previous", shlex.join([*SUITE, "agent"])], ["--protocol", "2", *(f"--scenario={each}" for each in IN_V2)])
CAUGHT = ("failed", "not certified", "warned")


def judge(path, source):
    """How the catalogue took the agent that has this source in that file, and what it said first."""
    module = ".".join(["acp_recovery.reference", *path.relative_to(ROOT).with_suffix("").parts])
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "mutant.py")).write_text(source)
        agent = [sys.executable, str(HERE / "agent.py"), module, str(file)]
        for options in RUNS:
            command = [*SUITE, "run", "--fail-fast", "--timeout", "10", "--out", "out", *options, "--", *agent]
            subprocess.run(command, cwd=folder, capture_output=True, check=False)
            report = json.loads(Path(folder, "out/report.json").read_text())
            found = sorted((f["severity"], r["scenario"], f["rule"]) for r in report["results"] for f in r["findings"])
            if report["verdict"] == "inconclusive":
                doubtful = (result["scenario"] for result in report["results"] if result["status"] == "inconclusive")
                return "not certified", "the preflight" if report["problem"] else next(doubtful)
            if found:
                return "failed" if report["verdict"] == "failed" else "warned", " ".join(found[0][1:])
    return "survived", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, default=150)
    parser.add_argument("names", nargs="*", metavar="NAME", help="these mutants in place of a sample")
    options = parser.parse_args()
    labels = tomllib.loads((HERE / "survivors.toml").read_text())
    mutants = all_mutants()
    chosen = [each for each in mutants if each.name in options.names]
    chosen = chosen or Random(options.seed).sample(mutants, options.sample)
    if (unchanged := judge(chosen[0].path, chosen[0].path.read_text()))[0] != "survived":
        sys.exit(f"The reference itself did not pass: {unchanged}")
    counts = Counter()
    for mutant in chosen:
        outcome, detail = judge(mutant.path, mutant.source)
        if outcome == "survived":
            known = ((label, reasons[mutant.name]) for label, reasons in labels.items() if mutant.name in reasons)
            outcome, detail = next(known, ("unread", f"\n{mutant.change}"))
        counts[outcome] += 1
        print(f"{outcome:14}{mutant.name:44}{detail}", flush=True)
    caught = sum(counts[outcome] for outcome in CAUGHT)
    print(f"\n{len(chosen)} of {len(mutants)} mutants, seed {options.seed}: {dict(counts)}")
    for which, left_out in {
        "all": 0,
        "those that a user could tell from the reference": counts["same"],
        "those, less what the rules allow": counts["same"] + counts["allowed"],
    }.items():
        print(f"Caught {caught} of {len(chosen) - left_out} ({caught / max(len(chosen) - left_out, 1):.1%}): {which}")


if __name__ == "__main__":
    main()
