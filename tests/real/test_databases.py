import pytest

from certification.rig import applicable, assert_certified
from isolation.machines import only, run_on
from services.databases import PROGRAMS, ROOT, example_options
from variants.styles.agents import combined

NEED_FILES = ("torn-tail", "tail-lost", "header-", "transcript-")
NEED_MORE_OPTIONS = {"upgrade", "kill-in-subagent", "plan-then-restart"}
# PostgreSQL has no NUL in a text.
REFUSED = {"redis": set(), "postgres": {"nuls-in-middle"}}


@pytest.mark.parametrize("database", PROGRAMS)
def test_the_example_is_certified(cli, database):
    ran = cli("run", *example_options(database))

    expected = {name for name in applicable("stdio", 1) if not name.startswith(NEED_FILES)}
    assert_certified(ran, expected - NEED_MORE_OPTIONS - REFUSED[database])


def test_an_encrypted_store_is_certified_through_its_export(cli):
    ran = cli("run", "--agent", ROOT / "fixtures/agents/encrypted.toml", "--", *combined("encrypted-frames").command)
    assert (ran.status, ran.report["certified_level"]) == (0, "damage")


@pytest.mark.parametrize("best", ["namespaces", "landlock", "seccomp", "nothing", "container"])
@pytest.mark.parametrize("database", PROGRAMS)
def test_two_workers_on_each_kind_of_machine(tmp_path, database, best):
    words = [*only("kill-during-tool", "body-missing"), "-n", "2", *example_options(database)]
    ran = run_on(best, tmp_path, *words)
    assert ran.statuses == {"kill-during-tool": "passed", "body-missing": "passed"}, ran.said
