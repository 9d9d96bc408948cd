"""Turns what an exploration found into results for the report, and into files that `run --scenario` repeats."""

import textwrap
from argparse import Namespace
from collections.abc import Iterable

from msgspec.structs import replace

from acp_recovery.config.resolve import command_line
from acp_recovery.explore.causes import Cause
from acp_recovery.explore.stats import Doubt, Tally, many
from acp_recovery.history.events import History
from acp_recovery.history.file import dump_history, parse_history
from acp_recovery.report.model import Result
from acp_recovery.run.recording import Ledger
from acp_recovery.scenario.catalogue import dump_scenario
from acp_recovery.scenario.steps import Scenario
from acp_recovery.scenario.traits import count_faults, count_turns
from acp_recovery.text import harmless


class Results:
    def __init__(self, options: Namespace, ledger: Ledger) -> None:
        self._options, self._ledger = options, ledger

    def write(self, causes: Iterable[Cause], tally: Tally) -> None:
        for cause in sorted(causes, key=lambda cause: (not cause.failure.is_error, cause.name)):
            self._add_cause(cause)
        for name, doubt in sorted(tally.doubts.items()):
            self._add_doubt(name, doubt)
        if passed := tally.statuses["passed"]:
            summary = Result(
                scenario="explored",
                title="The generated scenarios that passed",
                status="passed",
                reason=f"{passed} of {tally.statuses.total()} passed.",
                exercised=dict(tally.exercised),
            )
            self._ledger.add(summary)

    def _add_cause(self, cause: Cause) -> None:
        failure, finding = cause.failure, cause.failure.finding
        size = f"{many(count_turns(failure.actions), 'turn')} and {many(count_faults(failure.actions), 'fault')}"
        scenario = replace(failure.scenario, id=cause.name, title=f"Breaks {finding.rule} in {size}")
        again = self._save(scenario, finding.message)
        result = replace(
            failure.outcome.result,
            status="failed" if failure.is_error else "passed",
            reason=f"Seen in {many(cause.times, 'scenario')}.{'' if cause.shrunk else ' Not shrunk to the end.'}",
            findings=[replace(finding, reproduce=again)],
        )
        self._add(scenario, result, failure.outcome.history, again)

    def _add_doubt(self, name: str, doubt: Doubt) -> None:
        result = doubt.outcome.result
        scenario = replace(doubt.scenario, id=name, title="Could not be carried out")
        again = self._save(scenario, result.reason)
        reason = f"{result.reason}\nSeen in {many(doubt.times, 'scenario')}. Again: {again}"
        self._add(scenario, replace(result, findings=[], reason=reason), doubt.outcome.history, again)

    def _save(self, scenario: Scenario, note: str) -> str:
        """Writes its file, and returns the command that runs it."""
        lines = textwrap.wrap(harmless(" ".join(note.split())), 110, max_lines=4)
        comment = "\n# ".join([f"# Found by acp-recovery explore, with --seed {self._options.seed}.", *lines])
        path = str(self._ledger.save_found(scenario.id, f"{comment}\n{dump_scenario(scenario)}"))
        return command_line(self._options, "--scenario", f"./{path}" if path.startswith("-") else path)

    def _add(self, scenario: Scenario, result: Result, history: bytes, again: str) -> None:
        if history:
            old = parse_history(history)
            header = replace(old.header, scenario=scenario.id, title=scenario.title, reproduce=again)
            history = dump_history(History(header, old.events))
        # The crew counts the starts of all runs, this one among them.
        result = replace(result, scenario=scenario.id, title=scenario.title, agent_starts=0)
        self._ledger.add(result, history)
