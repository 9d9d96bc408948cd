"""Write reports/known-bugs.md from runs that agree with the data."""

import re
import shlex
from itertools import groupby

OPENING = """\
# Known bugs

The suite finds {bugs} publicly reported bugs in published releases of {products} products.
For {fixed} of them, the same rule holds in a later release. {misses} more reports are [not found](#not-found).

A bug counts only if the run breaks the expected rule with the reported symptom. The reports were chosen for being
about recovery in a product that can be installed, so the share that is found is no detection rate. The release is one
that has the bug, and not always the one that the report names; the later one is not always the first with the fix.
A model matched the reports with the findings, from excerpts of the threads and from the histories.

Run each command from the root of a clone. It exits with 1 for an error, and a warning alone leaves it at 0.
`tox -e known-bugs` runs them all and writes this page from [the list of bugs](../fixtures/known-bugs/bugs.toml).
"""


def render(data, runs):
    bugs = sorted(data.bugs, key=lambda bug: bug.product.lower())
    counts = {
        "bugs": len(bugs),
        "products": len({bug.product for bug in bugs}),
        "fixed": sum(bool(bug.fixed_in) for bug in bugs),
        "misses": len(data.misses),
    }
    lines = [OPENING.format(**counts), "## Found", ""]
    head = ["Product", "Report", "Symptom", "Found in", "Scenario", "Rule", "Rule holds in"]
    lines += _table(head, [_bug_row(bug, runs) for bug in bugs])
    lines += ["## Findings and commands", ""]
    for product, its_bugs in groupby(bugs, key=lambda bug: bug.product):
        lines += [f"### {product}", ""]
        for bug in its_bugs:
            lines += _details(bug, data, runs)
    lines += ["## Not found", ""]
    head = ["Product", "Report", "Symptom", "Tried", "Why"]
    lines += _table(head, [_miss_row(miss, runs) for miss in data.misses])
    return "\n".join(lines)


def _table(head, rows):
    rows = [head, ["---"] * len(head), *rows]
    return [*("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows), ""]


def _link(entry):
    return f"[{entry.name}]({entry.url})"


def _bug_row(bug, runs):
    warning = runs[bug.found_in[0]].finding_of(bug)["severity"] == "warning"
    return [
        bug.product,
        _link(bug),
        bug.summary,
        ", ".join(runs[release].version for release in bug.found_in),
        f"`{bug.scenario}`",
        f"`{bug.rule}`" + (" (warning)" if warning else ""),
        runs[bug.fixed_in].version if bug.fixed_in else "",
    ]


def _details(bug, data, runs):
    lines = [f"{_link(bug)}: {bug.summary} {bug.note}".rstrip(), "", "```sh"]
    for release in bug.releases:
        run = runs[release]
        outcome = _symptom(bug, run) if release in bug.found_in else _how_it_passes(bug, run)
        lines.append(f"# {run.version}: {outcome}")
        lines.append(shlex.join(["acp-recovery", *data.arguments(release, [bug.scenario])]))
    return [*lines, "```", ""]


def _symptom(bug, run):
    """The part of the finding that the data asks for. The rest can hold paths and ids, which differ in each run."""
    match = re.search(bug.symptom, run.finding_of(bug)["message"])
    return match[0] + ("" if match.end() == len(match.string) else " …")


def _how_it_passes(bug, run):
    result = run.result(bug.scenario)
    if result["status"] == "passed":
        return "The scenario passes."
    others = sorted({each["rule"] for each in result["findings"] if each["severity"] == "error"})
    return f"The rule holds. The scenario fails on {', '.join(others)}."


def _miss_row(miss, runs):
    tried = f"{runs[miss.release].version}, `{miss.scenario}`" if miss.release else "not run"
    return [miss.product, _link(miss), miss.summary, tried, miss.note]
