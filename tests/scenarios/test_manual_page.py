import os
import re
import sys
from pathlib import Path
from typing import get_args

import msgspec

from acp_recovery.faults import DamageKind, Interruption, TearKind
from acp_recovery.scenario import steps
from acp_recovery.scenario.catalogue import load_scenario
from acp_recovery.scenario.scope import FEATURES

PAGE = (Path(__file__).parents[2] / "docs/scenarios.md").read_text()


def example(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_the_page_has_every_step_key_and_value():
    kinds = get_args(steps.Step)
    names = {kind.__struct_config__.tag for kind in kinds}
    names |= {field.name for kind in (*kinds, steps.Scenario) for field in msgspec.structs.fields(kind)} - {
        "id",
        "step",
    }
    names |= {value for values in (steps.Point, Interruption, DamageKind, TearKind) for value in get_args(values)}
    assert [name for name in sorted(names | set(FEATURES)) if not re.search(rf"`{name}(`| =)", PAGE)] == []


def test_the_python_example_runs_the_toml_example(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    path = tmp_path / "resume-after-crash.toml"
    path.write_text(example("toml"))
    names = {"__name__": "example"}
    # The page allows for a generated scenario that is inconclusive. This one has to pass.
    exec(example("python").replace("in (0, 3)", "== 0"), names)
    names["test_my_agent_recovers"].hypothesis.inner_test(load_scenario(path))
