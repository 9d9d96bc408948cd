"""Finds the one file whose damage breaks a rule, after a scenario has damaged all metadata at once.

One crash damages one file. So a breach that takes several is excused, and one that takes none is not the files' doing.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from acp_recovery.history import events as ev
from acp_recovery.rules.judge import ALL_RULES, Judgement
from acp_recovery.scenario.steps import DamageFiles, Scenario, Stop
from acp_recovery.stores.whole_files import file_pattern
from acp_recovery.subject import Job

# Each breach as (rule, kind), and whether it is an error.
Breaches = dict[tuple[str, str], bool]


class _Unclear(Exception):
    """A run with fewer files showed nothing either way."""


class Narrowing:
    def __init__(self, attempt: Callable[[Job[Scenario]], Awaitable[ev.History]]) -> None:
        self._attempt = attempt
        self._undamaged: dict[Scenario, Breaches] = {}

    async def narrow(self, job: Job[Scenario], history: ev.History) -> tuple[ev.History, list[ev.Narrowed]]:
        """The history to report, which is that of the one file if there is one, and the evidence to add to it."""
        faults = [event for event in history.events if isinstance(event, ev.Fault) and event.of == "metadata"]
        patterns = sorted({file_pattern(change.path) for fault in faults for change in fault.changes})
        if not patterns or not (found := _breaches(history)):
            return history, []
        usual = await self._without_damage(job)
        caused = {key: is_error for key, is_error in found.items() if usual.get(key, -1) < is_error}
        evidence = []
        for errors in (True, False):
            if not (wanted := sorted(key for key, is_error in caused.items() if is_error == errors)):
                continue
            try:
                alone = await self._search(job, patterns, history, wanted, errors)
            except _Unclear:
                break
            if alone is not None:
                return alone, [ev.Narrowed(breaches=sorted(_breaches(alone).keys() - usual.keys()), alone=True)]
            evidence.append(ev.Narrowed(breaches=wanted, alone=False))
        return history, evidence

    async def _without_damage(self, job: Job[Scenario]) -> Breaches:
        steps = (Stop(by="kill") if isinstance(step, DamageFiles) else step for step in job.scenario.step)
        scenario = Scenario(step=tuple(steps))
        if scenario not in self._undamaged:
            self._undamaged[scenario] = _breaches(await self._attempt(replace(job, only_files=frozenset())))
        return self._undamaged[scenario]

    async def _search(
        self, job: Job[Scenario], patterns: list[str], history: ev.History, wanted: list[tuple[str, str]], errors: bool
    ) -> ev.History | None:
        """A history in which one of these files breaks a wanted rule. In the given one, all of them together do."""
        if len(patterns) == 1:
            return history
        middle = len(patterns) // 2
        for half in (patterns[:middle], patterns[middle:]):
            fewer = await self._attempt(replace(job, only_files=frozenset(half)))
            # Without the others, a file may break the same rule in another way.
            rules, usual = {rule for rule, _ in wanted}, await self._without_damage(job)
            if any(key[0] in rules and errors <= error > usual.get(key, -1) for key, error in _breaches(fewer).items()):
                if alone := await self._search(job, half, fewer, wanted, errors):
                    return alone
            elif any(isinstance(event, ev.Abandoned) and event.status == "inconclusive" for event in fewer.events):
                raise _Unclear
        return None


def _breaches(history: ev.History) -> Breaches:
    found: Breaches = {}
    for rule, breaches in Judgement(history).breaches.items():
        for breach in breaches:
            is_error = ALL_RULES[rule].severity == "error" and not breach.only_a_warning
            found[rule, breach.kind] = found.get((rule, breach.kind), False) or is_error
    return found
