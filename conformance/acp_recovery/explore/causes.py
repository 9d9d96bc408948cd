"""Groups failures by cause: the rule that broke, and the traits that the scenario still had when it was shrunk.

A cause explains each later failure of its rule in a scenario that has those traits, so only the rest are shrunk.
"""

from bisect import insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from acp_recovery.explore.shrinker import Failure
from acp_recovery.scenario.traits import count_faults, count_turns, traits_of, with_implied

# Failures wait for their turn with their histories. Past this size, only the smallest of a rule are kept.
_MOST_WAITING_BYTES = 32 * 1024 * 1024
# More than this, in a scenario that was not shrunk to the end, are mostly chance and would make a misleading name.
_MOST_UNPROVEN_TRAITS = 2


@dataclass
class FoundCause:
    """A cause and its smallest failure. `times` counts all that it explains. `known_as` is its name in a baseline."""

    failure: Failure
    shrunk: bool
    known_as: str = ""
    times: int = 1

    @cached_property
    def traits(self) -> frozenset[str]:
        return frozenset(self.known_as.split(".")[1:]) if self.known_as else traits_of(self.failure.actions)

    @property
    def name(self) -> str:
        words = sorted(self.traits) if self.shrunk or len(self.traits) <= _MOST_UNPROVEN_TRAITS else ["not-shrunk"]
        return self.known_as or ".".join([self.failure.finding.rule, *words])

    def explains(self, failure: Failure) -> bool:
        alike = self.failure.finding.rule == failure.finding.rule and (self.failure.is_error or not failure.is_error)
        return alike and self.traits <= with_implied(traits_of(failure.actions))


class Causes:
    """The causes found, and the failures that wait to be shrunk. `known` causes and `accepted` rules are not shrunk."""

    def __init__(self, known: Iterable[str] = (), accepted: Callable[[str], object] = lambda _: False) -> None:
        self.found: dict[str, FoundCause] = {}
        self._known, self._accepted = sorted(known), accepted
        self._waiting: list[Failure] = []
        self._taken: set[str] = set()

    def note(self, failure: Failure) -> None:
        if self._counted(failure):
            return
        insort(self._waiting, failure, key=_priority)
        alike = [each for each in self._waiting if each.finding.rule == failure.finding.rule]
        while len(alike) > 1 and sum(len(each.done.history) for each in alike) > _MOST_WAITING_BYTES:
            self._waiting.remove(alike.pop())

    def take(self, *, only_new: bool = False) -> Failure | None:
        """The next failure to shrink and then `add`. With `only_new`, an error of a rule that has no cause yet."""
        explained = {cause.failure.finding.rule for cause in self.found.values() if cause.failure.is_error}
        for failure in self._waiting:
            rule = failure.finding.rule
            is_new = failure.is_error and rule not in explained
            if (is_new or not only_new) and rule not in self._taken and not self._accepted(rule):
                self._waiting.remove(failure)
                self._taken.add(rule)
                return failure
        return None

    def add(self, failure: Failure, *, shrunk: bool) -> FoundCause | None:
        """Add a failure as a cause, and return that. Returns None if a cause that was found earlier explains it."""
        self._taken.discard(failure.finding.rule)
        if self._counted(failure):
            return None
        cause = FoundCause(failure, shrunk)
        for lesser in [old for old in self.found.values() if not old.known_as and cause.explains(old.failure)]:
            cause.times += self.found.pop(lesser.name).times
        if twin := self.found.get(cause.name):
            cause = min(cause, twin, key=lambda each: _priority(each.failure))
        self.found[cause.name] = cause
        self._waiting = [each for each in self._waiting if not self._counted(each)]
        return cause

    def add_the_rest(self) -> None:
        """Add the smallest waiting failure of each rule as it is, for when there is no time left to shrink it."""
        rest: dict[str, Failure] = {}
        for failure in self._waiting:
            rest.setdefault(failure.finding.rule, failure)
        for failure in rest.values():
            self.add(failure, shrunk=False)

    def _counted(self, failure: Failure) -> bool:
        """Count it towards the cause that explains it, if there is one."""
        for cause in self.found.values():
            if cause.explains(failure):
                cause.times += 1
                return True
        for name in (name for name in self._known if name.partition(".")[0] == failure.finding.rule):
            if (cause := FoundCause(failure, shrunk=False, known_as=name)).explains(failure):
                self.found[name] = cause
                return True
        return False


def _priority(failure: Failure) -> tuple[bool, int, int]:
    actions = failure.actions
    return not failure.is_error, count_faults(actions) + count_turns(actions), len(failure.done.history)
