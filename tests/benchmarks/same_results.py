"""Whether groups change any result on the single-defect agents: `python tests/benchmarks/same_results.py [NAME...]`.

Each agent runs every scenario that can be in a group. Those whose results came from one then run with `--isolate`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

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


def compare(variant):
    report = run(variant, [scenario.id for scenario in catalogue() if can_share(scenario)])
    shared = [result["scenario"] for result in report["results"] if result["shared"]]
    lines = differences(report, run(variant, shared, "--isolate")) if shared else []
    print(f"{variant.name}: {len(shared)} results from groups, {len(lines)} differ", *lines, sep="\n", flush=True)
    return len(lines)


if __name__ == "__main__":
    # Over other transports there are no groups.
    variants = [VARIANTS[name] for name in sys.argv[1:]] or [
        each for each in DEFECTS.values() if each.transport == "stdio"
    ]
    sys.exit(bool(sum(map(compare, variants))))
