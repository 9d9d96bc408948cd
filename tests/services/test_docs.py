import re
from pathlib import Path

import pytest

from acp_recovery.agents.services import STOP_SECONDS
from acp_recovery.config.profile import load_profile
from acp_recovery.config.services import Service

DOCS = Path(__file__).parents[2] / "docs"
DATABASES = (DOCS / "databases.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"^```toml\n(.*?)^```", DATABASES, re.MULTILINE | re.DOTALL), ids=len)
def test_an_example_is_a_profile(tmp_path, example):
    (tmp_path / "example.toml").write_text(example)
    assert load_profile(str(tmp_path / "example.toml")).service


def test_the_pages_have_each_key_and_the_time_to_stop():
    assert [key for key in Service.__struct_fields__ if f"| `{key}` |" not in DATABASES] == []
    assert f"SIGKILL {STOP_SECONDS:g} s later" in (DOCS / "isolation.md").read_text()
