import re
from pathlib import Path

from acp_recovery.reference.agent.records import decode_record
from variants import DEFECTS

PAGE = (Path(__file__).parents[2] / "docs/recovering-agents.md").read_text()


def blocks(language):
    found = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    assert found
    return found


def test_the_examples_run_as_they_stand():
    for example in blocks("python"):
        exec(example, {})


def test_the_sample_lines_are_good_records():
    assert all(decode_record(line.encode()) for block in blocks("json") for line in block.splitlines())


def test_the_table_of_mistakes_agrees_with_the_agents():
    rows = re.findall(r"^\| `([a-z-]+)` \| [^|`]+ \| `([a-z0-9-]+)` \| (`.*`) \|$", PAGE, re.MULTILINE)
    assert rows
    for name, scenario, rules in rows:
        assert (DEFECTS[name].scenarios, DEFECTS[name].breaks) == ((scenario,), set(re.findall("[a-z-]+", rules)))
