"""A disk that is filled on purpose acts the same on every machine, and one that is really full earns no verdict."""

import pytest

from agents.rig import noted, with_notes
from isolation.machines import WITH_AND_WITHOUT_NAMESPACES, only, run_on
from variants import VARIANTS

pytestmark = pytest.mark.slow

BOTH = only("disk-full", "disk-full-then-restart")


@pytest.mark.parametrize("best", WITH_AND_WITHOUT_NAMESPACES)
def test_each_kind_of_write_meets_the_same_full_disk(tmp_path, best):
    (tmp_path / "notes").mkdir()
    run_on(best, tmp_path, *only("disk-full"), *with_notes(tmp_path / "notes", "TriesTheFullDisk"))
    assert noted(tmp_path / "notes", "full") == {
        "within the page": 10,
        "past the page": "the rest of the page",
        "the next write": "ENOSPC",
        "vectors": "ENOSPC",
        "at an offset": "ENOSPC",
        "over old bytes": 10,
        "allocate": "ENOSPC",
        "a new file": "ENOSPC",
        "a copy": "ENOSPC",
        "into a freed page": "a page",
    }


def test_the_reference_passes_without_namespaces(tmp_path):
    assert set(run_on("landlock", tmp_path, *BOTH).statuses.values()) == {"passed"}


@pytest.mark.parametrize(
    ("name", "scenario", "rule"),
    [
        ("ignores-write-errors", "disk-full", "replay-whole"),
        ("overwrites-document-on-full-disk", "disk-full-then-restart", "load-succeeds"),
    ],
)
def test_a_baseline_from_a_laptop_holds_on_every_machine(tmp_path, name, scenario, rule):
    words = [*only(scenario, "restart-clean"), "--baseline", "known.toml"]
    agent = ["--", *VARIANTS[name].command]
    laptop = run_on("namespaces", tmp_path, *words, "--update-baseline", *agent)
    written = (tmp_path / "known.toml").read_text()
    assert (scenario, rule) in laptop.broken

    docker = run_on("landlock", tmp_path, *words, *agent)
    assert (docker.status, docker.broken) == (0, laptop.broken)

    bare = run_on("nothing", tmp_path, *words, "--update-baseline", *agent)
    assert (bare.status, bare.statuses[scenario], (tmp_path / "known.toml").read_text()) == (0, "skipped", written)
    for name in ("report.md", "report.html"):
        assert f"This machine could not run {scenario}" in (tmp_path / "reports/latest" / name).read_text()


def test_a_small_tmpdir_is_neither_a_pass_nor_accepted(tmp_path):
    words = [*only("oversize-answer-2m", "restart-clean"), "--baseline", "known.toml", "--update-baseline"]
    ran = run_on("landlock", tmp_path, *words, "--", *VARIANTS["shortens-long-messages"].command, tmp="small")
    assert (ran.status, ran.statuses) == (3, {"oversize-answer-2m": "inconclusive", "restart-clean": "passed"})
    assert "TMPDIR" in ran.said


def test_a_tmpdir_that_fills_up_fails_nobody(tmp_path):
    (tmp_path / "notes").mkdir()
    words = with_notes(tmp_path / "notes", "session/load:use_all_room")
    ran = run_on("landlock", tmp_path, *only("restart-clean"), *words, tmp="small")
    assert (ran.status, ran.broken) == (3, set())
    assert "TMPDIR" in ran.said


def test_a_full_out_folder_is_said_once_and_the_results_are_still_shown(tmp_path):
    (tmp_path / "small").mkdir()
    ran = run_on("namespaces", tmp_path, *only("oversize-answer-2m", "restart-clean"), "--out", "small/out")
    assert ran.status == 3
    assert ran.said.count("Cannot write to --out small/out: No space left on device.") == 1
    assert "(2 passed)" in ran.said
