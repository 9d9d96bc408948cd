"""The suite against a wire that it did not write. The SDK starts slowly, so tests/real has the whole catalogue."""

import pytest

from certification.rig import EXAMPLE, LISTEN, assert_recovered, scenario_runner

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("transport", "scenario"),
    [("stdio", "kill-during-tool"), ("ws", "ws-drop-during-tool"), ("http", "http-delete-mid-turn")],
)
def test_the_example_recovers(transport, scenario):
    with scenario_runner(["--transport", transport, "--", *EXAMPLE, *LISTEN[transport]]) as run:
        [(result, history)] = run([scenario])

    assert history.header.facts.capabilities.name == "sdk-example"
    assert_recovered(result, history)
    assert {"nothing-pending", "effect-remembered", "context-paired", "wire-valid"} <= result.exercised.keys()


def test_the_example_goes_on_after_what_the_provider_refuses():
    with scenario_runner(["--", *EXAMPLE]) as run:
        for result, history in run(["image-refused", "context-too-long"]):
            assert_recovered(result, history)
