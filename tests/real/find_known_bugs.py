"""Regenerate reports/known-bugs.md: run each reported bug's scenario on the release that had it, and on a later one.

The exit status is 1 if a result is not as fixtures/known-bugs/bugs.toml says. The page then stays as it was.
"""

import argparse
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from known_bugs.data import ROOT, read_data, scenarios_by_release
from known_bugs.page import render
from known_bugs.runs import Run, differences


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=Path, default=ROOT / "reports/runs/known-bugs", help="holds a folder for each release"
    )
    parser.add_argument("--to", type=Path, default=ROOT / "reports/known-bugs.md", help="the file to write")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help="check only these products, reports (opencode#4870) or releases, and write no page",
    )
    parser.add_argument("--rebuild", action="store_true", help="run nothing, and use the folders as they are")
    parser.add_argument("-n", default="auto", help="parallel workers in each run")
    return parser.parse_args()


def chosen(entries, names):
    known = {name for entry in entries for name in names_of(entry)}
    if unknown := sorted(set(names) - known):
        sys.exit(f"No product, report or release is named {', '.join(unknown)}.")
    return [entry for entry in entries if set(names) & names_of(entry)]


def names_of(entry):
    return {entry.product, entry.name, *entry.releases}


def run(arguments, folder, workers):
    print("==", *arguments, flush=True)
    # A failed install writes no report, and an earlier one must not stand in for it.
    (folder / "report.json").unlink(missing_ok=True)
    command = [sys.executable, "-m", "acp_recovery", *arguments, "--out", folder, "-n", workers]
    subprocess.run(command, cwd=ROOT, check=False)


def main():
    options, data = parse_options(), read_data()
    entries = chosen(data.entries, options.only) if options.only else data.entries
    whole_plan = scenarios_by_release(data.entries)
    folders = {release: options.runs.resolve() / release for release in scenarios_by_release(entries)}
    for release, folder in {} if options.rebuild else folders.items():
        # All of the release's scenarios, so that a later --rebuild finds the folder whole.
        run(data.arguments(release, whole_plan[release]), folder, options.n)
    runs = {release: Run.read(folder) for release, folder in folders.items()}
    if wrong := differences(entries, runs):
        sys.exit("\n".join([*wrong, f"These results differ from the data, so {options.to} is as it was."]))
    if options.only:
        print(f"As expected: {', '.join(entry.name for entry in entries)}")
        return
    options.to.parent.mkdir(parents=True, exist_ok=True)
    options.to.write_text(render(data, runs), encoding="utf-8")
    print(f"Wrote {options.to}")


if __name__ == "__main__":
    main()
