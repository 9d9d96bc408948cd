"""The suite on a machine that gives it little, or that is set up in an unusual way."""

import shutil
import sys
from pathlib import Path

import acp_recovery
from acp_recovery import bundled
from agents.rig import fake, noted, with_notes
from agents.test_safety import assert_outside_is_as_written
from isolation.machines import only, run_on
from variants.styles.agents import combined


def test_without_root_or_namespaces(tmp_path):
    """With no disk of its own, the sandbox can also hold a hard link to a file outside."""
    quirks = ("TellsAll", "LinksOutside", "session/load:leave_a_daemon", "session/new:nest_folders")
    words = [*only("kill-during-tool", "body-missing"), "--isolate", *with_notes(tmp_path, *quirks)]
    assert run_on("landlock", tmp_path, *words).statuses == {"kill-during-tool": "passed", "body-missing": "passed"}
    assert noted(tmp_path, "given")["user"] != 0
    assert_outside_is_as_written(tmp_path)


def test_from_paths_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "Mes données (l'été)"
    installed = folder / "bibliothèque à moi/acp_recovery"
    shutil.copytree(Path(acp_recovery.__file__).parent, installed)
    shutil.copytree(bundled.SCENARIOS, installed / "data/scenarios", dirs_exist_ok=True)
    (folder / "mon agent.toml").write_text('tool = {name = "run_shell", arguments = {cmd = "${script}"}}')
    words = ["--agent", "mon agent.toml", *only("body-missing"), "--", *fake(folder, "HidesTheTool")]
    ran = run_on("namespaces", folder, *words, PYTHONPATH=str(installed.parent), PYTHONIOENCODING="ascii")
    assert ran.statuses == {"body-missing": "passed"}
    assert "tools-replayed" in ran.report["results"][0]["exercised"]


def test_a_database_under_a_tmpdir_with_the_signs_of_globs_and_urls(tmp_path):
    ran = run_on("landlock", tmp_path, *only("body-missing"), "--", *combined("sqlite").command)
    assert ran.statuses == {"body-missing": "passed"}


def test_a_python_that_needs_a_variable_to_find_its_library_gives_it_to_its_scripts(monkeypatch):
    monkeypatch.setattr(sys, "base_prefix", "/moved/python")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/other")
    assert bundled.script_command("tool.py", 1)[0] == sys.executable
    monkeypatch.setenv("LD_LIBRARY_PATH", "/moved/python/lib:/other")
    assert bundled.script_command("tool.py", 1)[:3] == [
        "/usr/bin/env",
        "LD_LIBRARY_PATH=/moved/python/lib:/other",
        sys.executable,
    ]
