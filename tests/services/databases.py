"""The examples, on the real servers."""

import sys
from pathlib import Path

from reports.samples import program

ROOT = Path(__file__).parents[2]
PROGRAMS = {"redis": ["redis-server", "redis-cli"], "postgres": ["initdb", "postgres", "pg_isready", "psql"]}


def example_options(database, variant=None):
    """The words that run the example, or a variant of the reference agent with the example's store."""
    for name in PROGRAMS[database]:
        program(name)
    script = [ROOT / "fixtures/agents/in_database.py", variant] if variant else [ROOT / "examples/databases/agent.py"]
    return ["--agent", str(ROOT / f"examples/databases/{database}.toml"), "--", sys.executable, *map(str, script)]
