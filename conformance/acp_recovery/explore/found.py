"""Turns what an exploration found into results for the report, and into files that `run --scenario` repeats."""

import textwrap
from collections.abc import Iterable

from msgspec.structs import replace

from acp_recovery.config.options import Config
from acp_recovery.explore.causes import FoundCause
from acp_recovery.explore.stats import InconclusiveGroup, Stats
from acp_recovery.history.events import History
from acp_recovery.history.file import dump_history, parse_history
from acp_recovery.results import Result
from acp_recovery.run.recording import RunRecorder
from acp_recovery.scenario.catalogue import dump_scenario
from acp_recovery.scenario.steps import Scenario
from acp_recovery.scenario.traits import count_faults, count_turns
from acp_recovery.text import counted, harmless


class FoundWriter:
    def __init__(self, config: Config, recorder: RunRecorder) -> None:
        self._config, self._recorder = config, recorder

    def write(self, causes: Iterable[FoundCause], stats: Stats) -> None:
        for cause in sorted(causes, key=lambda cause: (not cause.failure.is_error, cause.name)):
            self._add_cause(cause)
        for name, group in sorted(stats.inconclusive.items()):
            self._add_inconclusive(name, group)
        if passed := stats.statuses["passed"]:
            summary = Result(
                scenario="explored",
                title="The generated scenarios that passed",
                status="passed",
                reason=f"{passed} of {stats.statuses.total()} passed.",
                exercised=dict(stats.exercised),
            )
            self._recorder.add(summary)

    def _add_cause(self, cause: FoundCause) -> None:
        failure, finding = cause.failure, cause.failure.finding
        size = f"{counted(count_turns(failure.actions), 'turn')} and {counted(count_faults(failure.actions), 'fault')}"
        scenario = replace(failure.scenario, id=cause.name, title=f"Breaks {finding.rule} in {size}")
        again = self._save(scenario, finding.message)
        result = replace(
            failure.done.result,
            status="failed" if failure.is_error else "passed",
            reason=f"Seen in {counted(cause.times, 'scenario')}.{'' if cause.shrunk else ' Not shrunk to the end.'}",
            findings=[replace(finding, reproduce=again, cause=cause.name, conditions=())],
        )
        self._add(scenario, result, failure.done.history, again)

    def _add_inconclusive(self, name: str, group: InconclusiveGroup) -> None:
        result = group.done.result
        scenario = replace(group.scenario, id=name, title="Could not be carried out")
        again = self._save(scenario, result.reason)
        reason = f"{result.reason}\nSeen in {counted(group.times, 'scenario')}. Again: {again}"
        self._add(scenario, replace(result, findings=[], reason=reason), group.done.history, again)

    def _save(self, scenario: Scenario, note: str) -> str:
        """Writes its file, and returns the command that runs it."""
        lines = textwrap.wrap(harmless(" ".join(note.split())), 110, max_lines=4)
        comment = "\n# ".join([f"# Found by acp-recovery explore, with --seed {self._config.seed}.", *lines])
        path = str(self._recorder.save_found(scenario.id, f"{comment}\n{dump_scenario(scenario)}"))
        return self._config.command_for(f"./{path}" if path.startswith("-") else path)

    def _add(self, scenario: Scenario, result: Result, history: bytes, again: str) -> None:
        if history:
            old = parse_history(history)
            header = replace(old.header, scenario=scenario.id, title=scenario.title, reproduce=again)
            history = dump_history(History(header, old.events))
        # The pool counts the starts of all runs, this one among them.
        result = replace(result, scenario=scenario.id, title=scenario.title, agent_starts=0)
        self._recorder.add(result, history)
