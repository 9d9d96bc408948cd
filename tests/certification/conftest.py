from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest

from certification.rig import scenario_runner


@pytest.fixture(scope="session")
def run_variant(tmp_path_factory):
    """A worker costs as much as a variant and has one command, so that reads the variant's name from a file."""
    chosen = tmp_path_factory.mktemp("variant") / "name"

    @cache
    def runner_for(*options):
        # With --isolate, nothing that one variant stored or did is used for the next.
        # A variant that hangs has a worker to itself, and may need a cache that outlasts its first attempt.
        return runners.enter_context(scenario_runner(options if "--timeout" in options else ["--isolate", *options]))

    def run(variant):
        chosen.write_text(variant.name)
        return runner_for(*replace(variant, name=f"@{chosen}").options)(variant.scenarios)

    with ExitStack() as runners:
        yield run
