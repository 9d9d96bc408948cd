"""The scenarios of a seed."""

from collections.abc import Iterator
from itertools import count
from random import Random

from hypothesis import given, settings

from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import Scenario
from acp_recovery.scenario.strategies import scenarios

_ENOUGH_BYTES = 4096


def generate_scenarios(scope: Scope, seed: int) -> Iterator[Scenario]:
    """An endless series of scenarios, which is the same for the same seed and scope.

    The strategy is fed bytes, as a fuzzer would feed it. Hypothesis's own search makes many near copies of each
    example, a waste where one costs seconds, and mixes in constants from whatever modules happen to be imported.
    """
    generated: list[Scenario] = []

    @settings(database=None, deadline=None)
    @given(scenarios(scope))
    def keep(scenario: Scenario) -> None:
        generated.append(scenario)

    feed = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
    for number in count():
        feed(Random(f"{seed}/{number}").randbytes(_ENOUGH_BYTES))
        yield from generated
        generated.clear()
