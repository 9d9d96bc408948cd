"""Takes the results of a run as they come, compares them with the baseline, and at the end writes the reports."""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from acp_recovery.config.options import Config
from acp_recovery.errors import UsageError
from acp_recovery.report.baseline import Baseline
from acp_recovery.report.baseline_file import Judged, read_baseline, update_baseline
from acp_recovery.report.files import OutFolder
from acp_recovery.report.kept import KEPT, remove_kept, write_kept
from acp_recovery.report.model import Program, Report, Run
from acp_recovery.report.publishing import FOUND, NAMES, file_stem, publish, write_history, write_json
from acp_recovery.report.verdict import conclude
from acp_recovery.results import Result
from acp_recovery.subject import KeptFiles


class RunRecorder:
    """The record of one run. Make it first, so that a wrong `--out` or `--baseline` costs no time.

    One that `repeats` failures of the last run leaves their kept sandboxes, which the user may be working with.
    """

    def __init__(self, config: Config, *, repeats: bool = False) -> None:
        self._config, self._exploring = config, config.kind == "explore"
        self._judged: Judged = "client" if config.kind == "client" else "agent"
        if config.update_baseline and config.baseline is None:
            raise UsageError("--update-baseline needs the file to write: add --baseline FILE.")
        if config.update_baseline and config.fail_fast:
            raise UsageError("--update-baseline accepts every failure, so --fail-fast has none to stop at. Choose one.")
        self.baseline, self._baseline_path = Baseline(), None
        if config.baseline is not None:
            self.baseline = read_baseline(Path(config.baseline), self._judged, to_update=config.update_baseline)
            self._baseline_path = Path(config.baseline).absolute()
        self._folder = OutFolder(Path(config.out), NAMES)
        self.results: dict[str, Result] = {}
        self._cleared, self._spared = False, [] if self._exploring else [FOUND, *[KEPT] * repeats]
        self._began = monotonic()

    def begin(self) -> None:
        """Remove the last run's files. Only an exploration removes found scenarios, which a run may be using."""
        if not self._cleared:
            self._cleared = True
            self._folder.clear(spare=self._spared)

    def add(self, result: Result, history: bytes = b"", kept: KeptFiles | None = None) -> Result:
        self.begin()
        if history:
            result = replace(result, history=write_history(result.scenario, history, self._folder))
        if kept or result.status == "passed":
            remove_kept(result.scenario, self._folder)
        if kept:
            result = replace(result, kept=write_kept(result.scenario, kept, self._folder))
        result = self.results[result.scenario] = self.baseline.marked(result, exploring=self._exploring)
        return result

    def save_found(self, name: str, text: str) -> Path:
        """Writes a scenario file, and returns its path as the user would type it."""
        self.begin()
        file = f"{FOUND}/{file_stem(name)}.toml"
        return Path(self._config.out, self._folder.write(file, text.encode()) or file)

    def note_progress(self, program: Program, run: Run, waiting: Sequence[Result]) -> None:
        """Write the `report.json` that will be true if the run is killed now."""
        self.begin()
        results = _in_order(run, [*self.results.values(), *waiting])
        write_json(conclude(program, self._completed(run), results, problem="The run did not finish."), self._folder)

    def close(self, program: Program, run: Run, *, problem: str = "", other_starts: int = 0) -> Report:
        self.begin()
        run, results = self._completed(run), _in_order(run, list(self.results.values()))
        # A run that could not start or finish speaks only for the scenarios that it got through.
        scope = replace(run, partial=run.partial or bool(problem))
        if self._config.update_baseline and self._baseline_path and not all(result.unjudged for result in results):
            try:
                self.baseline = update_baseline(
                    self._baseline_path, self._judged, lambda old: old.updated(scope, results)
                )
            except (OSError, UsageError) as error:
                problem = f"{problem} The baseline could not be updated: {error}".strip()
                run = replace(run, update_baseline=False)
            results = [self.baseline.marked(result, exploring=self._exploring) for result in results]
        else:
            run = replace(run, update_baseline=False)
        drift = self.baseline.drift(scope, results)
        report = conclude(program, run, results, problem=problem, other_starts=other_starts, drift=drift)
        return publish(report, self._folder)

    def _completed(self, run: Run) -> Run:
        return replace(
            run,
            seconds=round(monotonic() - self._began, 2),
            out=self._config.out,
            baseline=self._config.baseline or "",
            update_baseline=self._config.update_baseline,
        )


def _in_order(run: Run, results: list[Result]) -> list[Result]:
    places = {scenario: place for place, scenario in enumerate(run.planned)}
    return sorted(results, key=lambda result: places.get(result.scenario, len(places)))
