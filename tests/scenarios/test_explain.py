from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from msgspec.structs import replace

from acp_recovery import faults
from acp_recovery.cli import main
from acp_recovery.cli.explain import explained
from acp_recovery.rules.judge import ALL_RULES
from acp_recovery.scenario import client_steps, steps
from acp_recovery.scenario.catalogue import catalogue, client_catalogue, dump_scenario, on_request
from acp_recovery.scenario.strategies import Scope, scenarios

KNOWN = [*catalogue(), *on_request(), *client_catalogue()]


@pytest.fixture
def explain(capsys):
    def run(name, status=0):
        assert main(["explain", str(name)]) == status
        return " ".join("".join(capsys.readouterr()).split())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("signal.signal", lambda *_: None)
        yield run


def test_no_id_is_both_a_rule_and_a_scenario():
    assert {scenario.id for scenario in KNOWN} & ALL_RULES.keys() == set()


def test_every_bundled_scenario_is_explained():
    for scenario in KNOWN:
        text = explained(scenario, scenario.id)
        assert text.splitlines()[0].endswith(scenario.title)
        assert f"--scenario {scenario.id}" in text.splitlines()[-1]


@pytest.mark.parametrize("scope", [Scope(), Scope("ws"), Scope("http", 2)], ids=lambda scope: scope.transport)
def test_a_generated_scenario_has_a_number_for_each_action(scope):
    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(scenarios(scope))
    def check(scenario):
        text, last = explained(scenario, "found.toml"), len(scenario.actions())
        assert f"\n{' ' * 14}{last}. " in text
        assert f"\n{' ' * 14}{last + 1}. " not in text

    check()


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("nothing-pending", ["nothing-pending (error) Holds when:"]),
        (
            "kill-during-tool",
            [
                "kill-during-tool (level crash): The agent is killed",
                "While call 1 of the turn runs, kill the agent",
                "3. Load the session, with its replay. 4. Turn 3:",
                "which --url does not give",
                "Core: Yes. Level crash is certified only if this scenario passes.",
            ],
        ),
        ("body-missing", ["the answer of turn 2", "this scenario or body-truncated passes"]),
        ("ws-half-open", ["Needs: - --transport ws", "Core: No.", "--transport ws --scenario ws-half-open"]),
        ("fork-then-load", ['into the session "fork"', "an agent that claims session/fork"]),
        ("huge-session", ["Turns 2 to 26, each", "an answer of 4,000,000 bytes"]),
        ("miss-internal-error", ["(for a client)", "error -32603", "load or resume in", "acp-recovery client"]),
    ],
)
def test_what_is_said_of_a_bundled_name(explain, name, phrases):
    said = explain(name)
    assert [phrase for phrase in phrases if phrase not in said] == [], said


def test_a_file_is_told_by_its_steps_and_is_no_core_scenario_by_its_name(explain, tmp_path):
    path = tmp_path / "restart-clean.toml"
    own = steps.Scenario(title="Mine\x1b[2J", level="restart", step=(steps.Turn(), steps.Retry(), steps.Upgrade()))
    path.write_text(dump_scenario(own))
    said = explain(path)
    assert "Mine\\x1b[2J" in said
    assert f"Run: acp-recovery run --protocol 2 --previous COMMAND --scenario {path} -- YOUR_AGENT" in said


def test_a_file_is_explained_for_each_subject_that_it_suits(explain, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('step = [{do = "turn"}, {do = "verify"}]')
    assert explain(path).count("Steps:") == 2
    path.write_text('step = [{do = "turn"}, {do = "forget"}]')
    assert explain(path).startswith("mine (for a client) Agent:")
    path.write_text('step = [{do = "forget"}, {do = "turn", sise = 1}]')
    assert "for a client: " in (said := explain(path, status=2))
    assert 'Did you mean "size"?' in said


def test_an_unknown_name_gets_the_nearest(explain):
    assert 'Did you mean "kill-during-tool"?' in explain("kill-durin-tool", status=2)
    assert 'Did you mean "no-rerun"?' in explain("no-reruns", status=2)
    assert "`acp-recovery list` shows them." in explain("zzz", status=2)
    assert explain("absent.toml", status=2).count("cannot read this file") == 1


def values_of(kind):
    """Values for a field of this type."""
    info = msgspec.inspect
    match kind:
        case info.UnionType():
            return [value for member in kind.types for value in values_of(member)]
        case info.LiteralType():
            return list(kind.values)
        case info.VarTupleType():
            return [(value,) for value in values_of(kind.item_type)]
    return {info.BoolType: [False, True], info.IntType: [1, 2], info.StrType: ["main", "other"], info.NoneType: [None]}[
        type(kind)
    ]


TOOLS = steps.Turn(tools=(("ok",), ("ok",)), answer_size=9)
BASES = {
    steps.Turn: [
        TOOLS,
        *(replace(TOOLS, at=at, by=by) for at, by in [("model-asked", "kill"), ("permission", "cancel")]),
        replace(TOOLS, at="event", by="drop-stdin"),
    ],
    steps.Damage: [steps.Damage(kind="removed")],
    steps.DamageFiles: [steps.DamageFiles(kind="gone")],
    steps.Cut: [steps.Cut(keep=1)],
    client_steps.Fault: [client_steps.Fault(on=on, effect="error") for on in get_args(faults.RequestKind)],
}


def scenario_with(step):
    if type(step) in get_args(client_steps.Step):
        return client_steps.ClientScenario(step=(client_steps.Choose(), step))
    return steps.Scenario(step=(TOOLS, replace(TOOLS, session="other"), step))


@pytest.mark.parametrize("kind", [*get_args(steps.Step), *get_args(client_steps.Step)], ids=lambda kind: kind.__name__)
def test_each_value_of_each_field_reads_differently(kind):
    for base in BASES.get(kind) or [kind()]:
        assert "2. " in explained(scenario_with(base), "a")
        for field in msgspec.inspect.type_info(kind).fields:
            texts = []
            for value in {getattr(base, field.name), *values_of(field.type)}:
                try:
                    scenario = scenario_with(kind(**msgspec.structs.asdict(base) | {field.name: value}))
                except ValueError:
                    continue
                texts.append(explained(scenario, "a").partition("Needs:")[0])
            assert len(set(texts)) == len(texts), field.name
