"""Read the folder of a run, and say where it differs from what the data expects."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from known_bugs.data import Bug


@dataclass(frozen=True)
class Run:
    folder: Path
    report: dict

    @classmethod
    def read(cls, folder):
        """The run in a folder, or None if it left no report."""
        file = folder / "report.json"
        return cls(folder, json.loads(file.read_text(encoding="utf-8"))) if file.is_file() else None

    @property
    def version(self):
        """The pin of the product, which is the first package other than Node. Agents do not all tell their version."""
        package = next(each for each in self.report["run"]["packages"] if not each.startswith("node@"))
        return re.split("@|==", package)[-1]

    def result(self, scenario):
        return next((each for each in self.report["results"] if each["scenario"] == scenario), None)

    def findings(self, scenario, rule):
        return [each for each in self.result(scenario)["findings"] if each["rule"] == rule]

    def finding_of(self, bug):
        matching = (each for each in self.findings(bug.scenario, bug.rule) if re.search(bug.symptom, each["message"]))
        return next(matching, None)

    def history(self, scenario):
        return (self.folder / self.result(scenario)["history"]).read_text(encoding="utf-8")


def differences(entries, runs):
    """A line for each result that is not as the data says. `runs` has the run of each release, or None."""
    return [
        f"{entry.name} on {release}: {why}"
        for entry in entries
        for release in entry.releases
        if (why := _difference(entry, release, runs[release]))
    ]


def _difference(entry, release, run):
    if run is None:
        return "there is no report"
    problem = run.report["problem"]
    if not isinstance(entry, Bug) and entry.problem:
        return "" if re.search(entry.problem, problem) else f"expected /{entry.problem}/, but {problem or 'it ran'}"
    if problem:
        return problem
    result = run.result(entry.scenario)
    if result is None:
        return f"{entry.scenario} was not run"
    if result["status"] not in ("passed", "failed"):
        return f"{entry.scenario} is {result['status']}: {result['reason']}"
    if isinstance(entry, Bug) and release in entry.found_in:
        return _why_not_found(entry, run)
    if findings := run.findings(entry.scenario, entry.rule):
        return f"{entry.rule} is broken: {findings[0]['message']}"
    # A load that fails leaves the other rules with nothing to look at, and that is no fix.
    if isinstance(entry, Bug) and not result["exercised"].get(entry.rule):
        return f"{entry.rule} was not exercised"
    return ""


def _why_not_found(bug, run):
    if not run.finding_of(bug):
        messages = [each["message"] for each in run.findings(bug.scenario, bug.rule)]
        return f"expected {bug.rule} with /{bug.symptom}/, but it gave {' '.join(messages) or 'no finding'}"
    history = run.history(bug.scenario)
    return next((f"the history lacks /{each}/" for each in bug.evidence if not re.search(each, history)), "")
