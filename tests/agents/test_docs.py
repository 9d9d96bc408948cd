"""The pages on certifying and on profiles agree with the code."""

import re
from pathlib import Path

import pytest

from acp_recovery import bundled
from acp_recovery.agents import controller, preflight, sessions
from acp_recovery.config import options
from acp_recovery.config.profile import Endpoint, Profile, load_profile
from acp_recovery.history import recorder
from acp_recovery.isolation import disk, process, sandbox
from acp_recovery.model import server
from acp_recovery.protocol import jsonrpc
from acp_recovery.stores import archives, files, inspection

DOCS = Path(__file__).parents[2] / "docs"
CERTIFYING, PROFILES, ISOLATION = (
    (DOCS / f"{name}.md").read_text() for name in ("certifying", "profiles", "isolation")
)
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_the_table_of_limits_has_the_values_of_the_code():
    rows = re.findall(r"^\| [^|]+ \| ([\d,]+) ?(\w*)", CERTIFYING.partition("## Limits")[2], re.MULTILINE)
    assert [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in rows] == [
        options.DEFAULT_TIMEOUT,
        preflight.PREFLIGHT_TIMEOUT,
        recorder.TIMEOUTS_PER_OPERATION,
        recorder.MOST_HANGS,
        sessions.OWN_WORK_SECONDS,
        controller.GRACE_SECONDS,
        jsonrpc.MAX_MESSAGE_BYTES,
        jsonrpc.MAX_DEPTH,
        server.MAX_BODY_BYTES,
        recorder.MAX_EVENTS,
        recorder.MAX_BYTES,
        disk.MAX_WRITTEN_BYTES,
        sandbox.DISK_BYTES,
        disk.LEAST_FREE_BYTES,
        files.MAX_FILE_BYTES,
        archives.MAX_EXPANDED_BYTES,
        inspection.MAX_BYTES,
        process.KEPT_STDERR_BYTES,
    ]
    assert f"{recorder.SHORT_WAIT:.0%} of the timeout" in CERTIFYING


@pytest.mark.parametrize(
    "example", re.findall(r"^```toml\n(.*?)^```", CERTIFYING + PROFILES + ISOLATION, re.MULTILINE | re.DOTALL), ids=len
)
def test_an_example_is_a_profile(tmp_path, example):
    (tmp_path / "example.toml").write_text(example)
    assert load_profile(str(tmp_path / "example.toml"), passed=["MY_TOKEN"]) != Profile()


def test_each_key_variable_and_bundled_profile_is_named():
    keys = [*Profile.__struct_fields__, *(f"ws.{key}" for key in Endpoint.__struct_fields__)]
    names = [*keys, *sandbox.model_variables(""), *bundled.names_in(bundled.PROFILES)]
    assert [name for name in names if not re.search(rf"`{name}[`.]", PROFILES)] == []
