"""Correct agents whose stores are compressed or encrypted. tests/real runs the whole catalogue on them."""

from dataclasses import replace

import pytest

from acp_recovery.history.events import Fault
from variants.styles.agents import combined

pytestmark = pytest.mark.slow

FAULTS = {
    "gzip": ("body-missing",),
    "zstd": ("body-truncated",),
    "gzip-frames": ("torn-tail", "duplicate-result"),
    "zstd-frames": ("torn-tail-nuls", "tail-lost"),
    "gzip-stream": ("torn-tail", "body-null"),
    "zstd-rows": ("body-missing",),
    "encrypted": ("transcript-emptied",),
    "encrypted-frames": ("torn-tail-nuls",),
}


@pytest.mark.parametrize("store", FAULTS)
def test_a_fault_lands_in_the_store_and_is_survived(run_variant, store):
    for result, history in run_variant(replace(combined(store), scenarios=FAULTS[store])):
        assert (result.status, result.findings) == ("passed", []), result.reason
        changed = [change.path for event in history.events if isinstance(event, Fault) for change in event.changes]
        assert any(path.endswith((".packed", ".db")) for path in changed)


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_torn_opaque_store_excuses_the_last_turn_alone(run_variant, protocol):
    agent = replace(combined("encrypted-frames"), scenarios=("torn-tail",), protocol=protocol)
    [(_, history)] = run_variant(agent)
    [tear] = [event for event in history.events if isinstance(event, Fault) and event.kind == "tear"]
    assert {label.turn for change in tear.changes for label in change.held} == {4}
