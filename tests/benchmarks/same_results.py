"""Whether groups change any result on the single-defect agents.

Each agent runs every scenario that can be in a group. Those whose results came from one then run with `--isolate`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from acp_recovery.agents.sharing.groups import FEWEST, witness_for
from acp_recovery.agents.sharing.stages import can_share
from acp_recovery.scenario.catalogue import catalogue

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "fixtures/agents"))
from variants import DEFECTS, VARIANTS


def differences(report, isolated):
    """A line for each scenario of both reports whose status or broken rules differ."""

    def outcome(result):
        return " ".join([result["status"], *sorted({finding["rule"] for finding in result["findings"]})])

    alone = {result["scenario"]: outcome(result) for result in isolated["results"]}
    return [
        f"  {result['scenario']}: {outcome(result)}{' (in a group)' * result['shared']}; with --isolate {other}"
        for result in report["results"]
        if (other := alone.get(result["scenario"], outcome(result))) != outcome(result)
    ]


def run(variant, scenarios, *options):
    with tempfile.TemporaryDirectory() as out:
        chosen = [word for name in scenarios for word in ("--scenario", name)]
        command = [sys.executable, "-m", "acp_recovery", "run", "--out", out, *chosen, *options, *variant.options]
        subprocess.run(command, capture_output=True, check=False)
        return json.loads(Path(out, "report.json").read_text())


def one_group(variant, scenarios):
    """The scenario that shows the defect, if it can share, and a seeded sample of its kind."""
    own = next(each for each in catalogue() if each.id in variant.scenarios)
    alike = [each for each in scenarios if witness_for(each) == witness_for(own)]
    Random(variant.name).shuffle(alike)
    return sorted(alike, key=lambda each: each != own)[:FEWEST]


def compare(variant, *, quick):
    scenarios = [each for each in catalogue() if can_share(each) and not each.id.startswith(("ws-", "http-"))]
    report = run(variant, [each.id for each in (one_group(variant, scenarios) if quick else scenarios)])
    shared = [result["scenario"] for result in report["results"] if result["shared"]]
    lines = differences(report, run(variant, shared, "--isolate")) if shared else []
    print(f"{variant.name}: {len(shared)} results from groups, {len(lines)} differ", *lines, sep="\n", flush=True)
    return len(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="the variants to run (default: every defect on stdio)")
    parser.add_argument("--quick", action="store_true", help="run one small group for each, around its own scenario")
    options = parser.parse_args()
    # Over other transports there are no groups.
    variants = map(VARIANTS.get, options.names or [name for name, each in DEFECTS.items() if each.transport == "stdio"])
    sys.exit(bool(sum(compare(variant, quick=options.quick) for variant in variants)))
