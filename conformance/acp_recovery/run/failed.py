"""`--failed`: the scenarios that the last run in `--out` left failed or inconclusive.

A scenario leaves that list only when a run judges it. One that a run leaves out is carried on in `Run.still_due`.
"""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.config.options import Config
from acp_recovery.errors import UsageError
from acp_recovery.report.json_file import NAME, read_report
from acp_recovery.report.model import Due, Report, Run
from acp_recovery.report.publishing import FOUND, file_stem
from acp_recovery.results import Result
from acp_recovery.scenario.catalogue import AnyScenario, Chosen, is_path
from acp_recovery.scenario.steps import LEVELS
from acp_recovery.text import counted, listed

# These choose scenarios or prepare the agent, and do not change what is tested.
_IGNORED_WITH_VALUE = ("--scenario", "--level", "--budget")
_IGNORED_FLAGS = ("--sweep", "--install")


@dataclass(frozen=True)
class Rerun:
    """What is `due` from the last run, and the `notes` on it for the user. It is empty for a run that starts afresh."""

    due: Sequence[Due] = ()
    notes: Sequence[str] = ()

    def checked(self, result: Result, run: Run) -> Result:
        """The result, unless it was skipped for want of an option that it failed with. That shows no fix."""
        due = next((each for each in self.due if each.scenario == result.scenario), None)
        missing = [each for each in due.settings if each not in _settings(run)] if due else []
        if result.status != "skipped" or not missing:
            return result
        reason = f"It did not pass with {' '.join(missing)}, and is skipped without that. {result.reason}"
        return replace(result, status="inconclusive", reason=reason, unjudged=True)

    def noted_in(self, run: Run, results: Mapping[str, Result]) -> Run:
        """The run, with what it leaves for the next `--failed`."""
        left = [each for each in self.due if each.scenario not in results or results[each.scenario].unjudged]
        others = [each.scenario for each in left if each.scenario not in run.planned]
        notes = [f"Left for the next --failed: {listed(others)}."] if others else []
        return replace(run, still_due=left, limits=[*run.limits, *self.notes, *notes])


def only_failed[S: AnyScenario](config: Config, choose: Callable[[Config], Chosen[S]]) -> tuple[Config, Rerun]:
    """The options with `--failed` spelled out as `--scenario`, so that the run is partial and its command is true."""
    if not config.failed:
        return config, _carried_over(config, choose)
    if config.shard:
        raise UsageError("--failed takes no --shard. Give it the --out of one shard, or of the merged report.")
    due = _due(config)
    selectors, commands, notes = [], [], []
    for each in due:
        if not (selector := _selector(each, config.scenario)):
            continue
        try:
            chosen = choose(replace(config, scenario=[selector], level="damage"))
        except UsageError as error:
            notes.append(f"{each.scenario} cannot be run again: {error}")
            continue
        if all(LEVELS.index(getattr(one, "level", LEVELS[0])) <= LEVELS.index(config.level) for one, _ in chosen):
            selectors.append(selector)
            commands.append(each.command)
    if not selectors:
        names = f"{counted(len(due), 'scenario')} ({listed([each.scenario for each in due])})"
        why = "\n".join(notes) or "--scenario and --level choose none of those."
        raise UsageError(f"--failed: the last run in {config.out} left {names}. {why}")
    now = _failed_command(config.command_line())
    reference = "" if config.agent or config.client or config.command or config.url else ", and tests the reference"
    notes += [
        f"This run differs from the one that failed{reference}. That was: {then}"
        for then in dict.fromkeys(commands)
        if then and then != now
    ]
    return replace(config, scenario=selectors), Rerun(due, notes)


def _carried_over[S: AnyScenario](config: Config, choose: Callable[[Config], Chosen[S]]) -> Rerun:
    """The list of the last run, if this one only repeats some of it, as the command under a finding does."""
    with suppress(UsageError):
        due = _due(config) if config.scenario and not config.shard else []
        same = {each.scenario for each in due if each.command == _failed_command(config.command_line())}
        if same and all(scenario.id in same for scenario, _ in choose(config)):
            return Rerun(due)
    return Rerun()


def _due(config: Config) -> list[Due]:
    out = Path(config.out)
    if not (out / NAME).exists():
        raise UsageError(f"--failed needs an earlier run, and {out} has no {NAME}. Run without it, or give --out.")
    try:
        last = read_report(out)
    except UsageError as error:
        raise UsageError(f"--failed cannot tell what failed. {error}") from None
    if (last.run.kind == "client") != (config.kind == "client"):
        raise UsageError(f"--failed: the last run in {out} was made by `acp-recovery {last.run.kind}`.")
    command, settings = _failed_command(last.run.command), _settings(last.run)
    due = {
        result.scenario: Due(result.scenario, _last_selector(last, result, out), command, settings)
        for result in last.results
        if result.status in ("failed", "inconclusive")
    } | {each.scenario: each for each in last.run.still_due}
    if not due:
        warned = [result.scenario for result in last.results if result.findings]
        hint = f" To repeat a warning, name its scenario with --scenario: {listed(warned)}." if warned else ""
        raise UsageError(
            f"--failed has nothing to run: no scenario failed or was inconclusive in the last run in {out}. "
            f"Its reports stay.{hint} {last.problem}".strip()
        )
    return list(due.values())


def _selector(due: Due, patterns: Sequence[str]) -> str:
    """The selector if `--scenario` allows the scenario. A file that it names stands in for one that has moved."""
    files = [each for each in patterns if each.endswith(".toml") and Path(each).stem == due.scenario]
    allowed = not patterns or due.selector in patterns or any(fnmatchcase(due.scenario, each) for each in patterns)
    return files[0] if files else due.selector if allowed else ""


def _last_selector(last: Report, result: Result, out: Path) -> str:
    """The value of `--scenario` for a result. The reports of every release have it in their commands."""
    if last.run.kind == "explore":
        again = result.findings[0].reproduce if result.findings else result.reason.rpartition("Again: ")[2]
        name = next((Path(each).name for each in _scenarios_in(again)), f"{file_stem(result.scenario)}.toml")
        path = str(out / FOUND / name)
        return f"./{path}" if path.startswith("-") else path
    files = (each for each in _scenarios_in(last.run.command) if is_path(each))
    return next((each for each in files if Path(each).stem == result.scenario), result.scenario)


def _scenarios_in(command: str) -> Iterator[str]:
    return (word for option, word in pairwise(_split(command)[0]) if option == "--scenario")


def _settings(run: Run) -> list[str]:
    """The options that decide which scenarios apply."""
    previous = ["--previous"] if "--previous" in _split(run.command)[0] else []
    return [f"--transport {run.transport}", f"--protocol {run.protocol}", f"--model {run.model}", *previous]


def _failed_command(command: str) -> str:
    """The command that tests the same program in the same way, with `--failed`."""
    options, program = _split(command)
    if len(options) < 2:
        return ""
    kept = [
        word
        for before, word in pairwise(options[1:])
        if before not in _IGNORED_WITH_VALUE and word not in (*_IGNORED_WITH_VALUE, *_IGNORED_FLAGS)
    ]
    return shlex.join([options[0], "client" if options[1] == "client" else "run", "--failed", *kept, *program])


def _split(command: str) -> tuple[list[str], list[str]]:
    """The suite's words, and those from `--` on."""
    words = []
    with suppress(ValueError):
        words = shlex.split(command)
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at:]
