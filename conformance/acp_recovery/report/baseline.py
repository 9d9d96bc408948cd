"""What a baseline accepts, and where it is no longer true. It changes a verdict, never a status or a level."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from acp_recovery.history.events import SUITE_FAILED
from acp_recovery.report.model import Drift, Run
from acp_recovery.results import Finding, Result

_OWN_FAULT = (SUITE_FAILED, "bug in acp-recovery")


class _Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An entry for the scenarios that `scenario` names, by id or by glob."""

    scenario: str
    reason: str = ""

    def names(self, scenario: str) -> bool:
        return self.scenario == scenario or fnmatchcase(scenario, self.scenario)


class Known(_Entry, frozen=True, kw_only=True):
    rule: str

    def occurs_in(self, result: Result) -> bool:
        unknown = result.status == "inconclusive" or _unjudged(result) or result.needs_machine
        return unknown or any(finding.rule == self.rule for finding in result.errors)


class Inconclusive(_Entry, frozen=True, kw_only=True):
    def occurs_in(self, result: Result) -> bool:
        return result.status == "inconclusive" or result.needs_machine


class Baseline(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is accepted. The scenarios in `ran` must go on running, and those in `custom` are not in the catalogue."""

    subject: Literal["agent", "client"] | None = None
    known: list[Known] = []
    inconclusive: list[Inconclusive] = []
    ran: list[str] = []
    custom: list[str] = []

    def marked(self, result: Result, *, exploring: bool = False) -> Result:
        """The result, with what this baseline knows of it."""

        def mark(finding: Finding) -> Finding:
            if finding.severity != "error":
                return finding
            entries = [entry for entry in self.known if entry.rule == finding.rule and entry.names(result.scenario)]
            entries = entries or (self.from_catalogue(finding.rule) if exploring else [])
            return replace(finding, known=entries[0].reason if entries else None)

        result = replace(result, findings=[mark(finding) for finding in result.findings])
        if result.status == "failed":
            accepted = bool(result.errors) and all(finding.known is not None for finding in result.errors)
        else:
            listed = any(entry.names(result.scenario) for entry in self.inconclusive)
            accepted = listed and _acceptably_inconclusive(result)
        return replace(result, accepted=accepted, unjudged=_unjudged(result))

    def from_catalogue(self, rule: str) -> list[Known]:
        """The entries for this rule in the catalogue's scenarios. They accept it in any generated scenario too."""
        return [entry for entry in self.known if entry.rule == rule and entry.scenario not in self.custom]

    def drift(self, run: Run, results: Sequence[Result]) -> list[Drift]:
        scope = _Scope(self, run, results)
        drift = [
            Drift(kind="stale", scenario=entry.scenario, rule=entry.rule, message=scope.why_stale(entry))
            for entry in self.known
            if scope.is_stale(entry)
        ]
        drift += [
            Drift(kind="stale", scenario=entry.scenario, message="It is accepted as inconclusive, and no longer is.")
            for entry in self.inconclusive
            if scope.is_stale(entry)
        ]
        return drift + [Drift(kind="lost", scenario=name, message=why) for name, why in scope.lost()]

    def updated(self, run: Run, results: Sequence[Result]) -> Baseline:
        """The baseline that accepts these results, and is as before where they say nothing."""
        scope, exploring = _Scope(self, run, results), run.kind == "explore"
        known = [entry for entry in self.known if not scope.is_stale(entry)]
        inconclusive = [entry for entry in self.inconclusive if not scope.is_stale(entry)]
        for result in (self.marked(result, exploring=exploring) for result in results):
            known += [Known(scenario=result.scenario, rule=new.rule) for new in result.errors if new.known is None]
            if _acceptably_inconclusive(result) and not result.accepted:
                inconclusive.append(Inconclusive(scenario=result.scenario))
        ran = {*self.ran, *(result.scenario for result in results if result.ran and not exploring)}
        ran -= {name for name, _ in scope.lost()}
        named = ran | {entry.scenario for entry in (*known, *inconclusive)}
        custom = {*self.custom, *run.custom, *(result.scenario for result in results if exploring)} & named
        return replace(self, known=known, inconclusive=inconclusive, ran=sorted(ran), custom=sorted(custom))


class _Scope:
    """The part of a baseline that a run can confirm or disprove. An exploration is a sample, and disproves nothing."""

    def __init__(self, baseline: Baseline, run: Run, results: Sequence[Result]) -> None:
        self._baseline = baseline
        self._results = {} if run.kind == "explore" else {result.scenario: result for result in results}
        everything = not run.partial and run.shard is None and run.level == "damage" and bool(self._results)
        self._whole = everything and not any(map(_unjudged, results))

    def is_stale(self, entry: Known | Inconclusive) -> bool:
        results = [result for name, result in self._results.items() if entry.names(name)]
        unseen = any(entry.names(name) and name not in self._results for name in self._baseline.custom)
        covered = entry.scenario in self._results or (self._whole and not unseen)
        return covered and not any(entry.occurs_in(result) for result in results)

    def why_stale(self, entry: Known) -> str:
        results = [result for name, result in self._results.items() if entry.names(name)]
        if not any(result.ran for result in results):
            return f"The baseline expects {entry.rule} here, but no such scenario ran."
        if any(finding.rule == entry.rule for result in results for finding in result.findings):
            return f"The baseline expects {entry.rule} here, but it is only a warning, which needs no entry."
        if not any(entry.rule in result.exercised for result in results):
            return f"The baseline expects {entry.rule} here, but the rule had nothing to look at."
        return f"The baseline expects {entry.rule} here, and it no longer occurs."

    def lost(self) -> Iterator[tuple[str, str]]:
        for name in dict.fromkeys(self._baseline.ran):
            result = self._results.get(name)
            if result is not None and result.status == "skipped" and not result.needs_machine:
                yield name, f"It used to run, and is now skipped. {result.reason}".strip()
            elif result is None and self._whole and name not in self._baseline.custom:
                yield name, "It used to run, and is no longer in the catalogue."


def _unjudged(result: Result) -> bool:
    lacked_room = result.needs_machine and result.status == "inconclusive"
    return result.unjudged or lacked_room or any(mark in result.reason for mark in _OWN_FAULT)


def _acceptably_inconclusive(result: Result) -> bool:
    return result.status == "inconclusive" and not _unjudged(result)
