"""The example on the official Node SDK, and its first draft."""

import shutil
import subprocess
from pathlib import Path

import pytest

from certification.rig import applicable, assert_certified
from variants.registry import SCRIPT

NO_METHOD = {"restart-resume", "close-then-load", "delete-neighbour", "fork-then-load"}
NO_COMMAND_OR_TOOL = {"compact-then-restart", "clear-then-restart", "plan-then-restart", "kill-in-subagent"}
NOT_OFFERED = {*NO_METHOD, *NO_COMMAND_OR_TOOL, "image-refused", "settings-changed", "upgrade"}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(Path(__file__).parents[2] / "examples/node", folder, dirs_exist_ok=True)
    shutil.copy(SCRIPT.with_name("node") / "naive.mjs", folder)
    subprocess.run(["npm", "install", "--ignore-scripts"], cwd=folder, check=True)
    return folder


def test_the_example_is_certified(cli, example):
    ran = cli("run", "--", "node", example / "agent.mjs")

    assert_certified(ran, set(applicable("stdio", 1)) - NOT_OFFERED)


@pytest.mark.parametrize(
    ("scenarios", "block"),
    [
        (
            "torn-tail* body-truncated record-garbled nuls-in-middle header-cut-short",
            "load-succeeds (recovery) after a record became unreadable",
        ),
        ("body-missing body-null all-bodies-missing", "after a record lost its text"),
    ],
    ids=["an unguarded JSON.parse", "unchecked fields"],
)
def test_a_mistake_of_the_first_draft_is_one_block(cli, example, scenarios, block):
    chosen = [word for name in scenarios.split() for word in ("--scenario", name)]
    ran = cli("run", *chosen, "--", "node", example / "naive.mjs")

    # The draft also replays each failed call as completed, wherever its load succeeds.
    titles = [line for line in ran.stdout.splitlines() if line.startswith("FAILED") and "outcome-kept" not in line]
    assert [title.endswith(block) for title in titles] == [True]
