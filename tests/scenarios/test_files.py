import pytest

from acp_recovery.errors import UsageError
from acp_recovery.scenario.catalogue import catalogue, choose, dump_scenario, load_scenario
from acp_recovery.scenario.steps import MAX_CALLS, MAX_TEXT_BYTES, MAX_TURNS, Recover, Stop, Turn
from acp_recovery.scenario.texts import TurnTexts

SIMPLE = (
    'title = "Mine"\n\n[[step]]\ndo = "turn"\ntools = [["ok"]]\n\n[[step]]\ndo = "stop"\n\n[[step]]\ndo = "recover"\n'
)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="mine.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save


def steps(*tables):
    return f"step = [{', '.join(f'{{ {table} }}' for table in tables)}]"


@pytest.mark.parametrize("text", [SIMPLE, SIMPLE.replace("\n", "\r\n"), f"\ufeff{SIMPLE}", f"\n\n{SIMPLE}\n\n"])
def test_a_file_is_read_however_it_was_saved(saved, text):
    scenario = load_scenario(saved(text))
    assert (scenario.id, scenario.title, scenario.level) == ("mine", "Mine", "damage")
    assert scenario.step == (Turn(tools=(("ok",),)), Stop(), Recover())


def test_each_of_the_catalogue_is_written_as_it_was_read(saved):
    for scenario in catalogue():
        assert load_scenario(saved(dump_scenario(scenario), f"{scenario.id}.toml")) == scenario


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "step: this key is required"),
        ("step = []", "at least one [[step]]"),
        (f'id = "other"\n{SIMPLE}', "named by its file"),
        (steps('do = "trun"'), 'Did you mean "turn"?'),
        (steps('do = "turn", promt = "x"'), 'Did you mean "prompt"?'),
        (steps('do = "turn", tools = ["ok"]'), "tools[0]"),
        (steps('do = "turn", tools = [[]]'), "at least one call"),
        (steps('do = "turn", by = "kill"'), "`at` and `by` go together"),
        (steps('do = "turn", at = "tool-running", by = "kill"'), 'never reaches "tool-running"'),
        (steps('do = "turn", at = "mid-stream", by = "model-error"'), 'needs at = "model-asked"'),
        (steps('do = "turn", at = "mid-request", by = "kill"'), "drop-stdin"),
        (steps(f'do = "turn", answer_size = {MAX_TEXT_BYTES + 1}'), str(MAX_TEXT_BYTES)),
        (steps(f'do = "turn", repeat = {MAX_TURNS}', 'do = "turn"'), f"at most {MAX_TURNS} turns"),
        (steps('do = "turn", nth = 2'), "`nth` needs `at`"),
        (steps('do = "turn", result_size = 70_000'), "need `tools`"),
        (steps('do = "turn", prompt = "MKanswer1n0BEGIN"'), "must not hold a marker"),
        (steps(f'do = "turn", tools = [{["ok"] * (MAX_CALLS + 1)}]'), f"at most {MAX_CALLS} tool calls"),
        (steps(f'do = "turn", repeat = 17, answer_size = {MAX_TEXT_BYTES}'), "at most 256 MiB of text"),
        (steps('do = "turn"', 'do = "verify", session = "mian"'), 'no step makes the session "mian"'),
        (steps('do = "turn"', 'do = "recover", replay = false, by = "kill"'), "need a replay"),
        (steps('do = "turn", at = "mid-stream", by = "deny"'), 'needs at = "permission"'),
        (steps('do = "turn", emoji = "odd"'), "needs a size"),
        (steps('do = "turn", subagent = true'), "`subagent` needs `tools`"),
        (steps('do = "turn", plan = true, at = "mid-stream", by = "kill"'), "`plan` takes no `at`"),
        (steps('do = "close"'), 'no step makes the session "main" before `close` needs it'),
        (steps('do = "turn"', 'do = "fork", into = "main"'), "exists already"),
        (steps('do = "turn"', 'do = "delete"', 'do = "turn"'), "after it was deleted"),
        (steps('do = "turn"', 'do = "damage-files", of = "header", kind = "stale"'), 'cannot be "stale"'),
        (steps('do = "turn"', 'do = "delete"', 'do = "retry"'), "after it was deleted"),
        (steps('do = "retry"'), "needs a turn before it"),
        (steps('do = "turn"', 'do = "damage", kind = "nuls"'), "aims at turn 2"),
        (steps('do = "turn"', 'do = "damage", kind = "nuls", of = "call", turn = 1'), "has no tools"),
    ],
)
def test_a_mistake_is_named_with_its_file(saved, text, said):
    with pytest.raises(UsageError) as error:
        load_scenario(saved(text))
    assert "mine.toml" in str(error.value)
    assert said in str(error.value)


def test_a_scenario_on_request_is_chosen_by_its_id_alone():
    def chosen(*patterns):
        return [scenario.id for scenario, _ in choose(patterns, "damage")]

    assert chosen("huge-session") == ["huge-session"]
    assert "huge-session" not in chosen() + chosen("*-session*")


def test_the_control_of_a_fork_plays_its_turns_in_the_parent(saved):
    scenario = load_scenario(saved(steps('do = "turn"', 'do = "fork"', 'do = "turn", session = "fork"')))
    assert scenario.without_faults().step == (Turn(), Turn())


@pytest.mark.parametrize("units", [1000, 1001, -1000, -1001])
def test_one_of_the_two_runs_of_emoji_is_split_by_any_cut(units):
    def splits(emoji):
        text = TurnTexts(1, Turn(emoji=emoji, prompt_size=8000)).prompt().encode("utf-16-le")
        return text[: 2 * units].decode("utf-16-le", "replace").endswith("\ufffd")

    assert {splits("even"), splits("odd")} == {True, False}


def test_shorthands_are_written_out_for_their_session(saved):
    scenario = load_scenario(saved(steps('do = "converse", session = "b"', 'do = "verify", session = "b"')))
    actions = scenario.actions()
    assert [type(action) for action in actions] == [*[Turn] * 4, Recover, Turn, Stop, Recover, Turn]
    assert {action.session for action in actions if action != Stop()} == {"b"}


def ids(*patterns, level="damage"):
    return [scenario.id for scenario, _ in choose(patterns, level)]


def test_globs_choose_each_scenario_once():
    assert ids("torn-*", "torn-tail") == ["torn-tail", "torn-tail-no-newline", "torn-tail-nuls"]
    assert len(ids()) == len(catalogue())


def test_a_level_leaves_out_what_is_above_it():
    assert {scenario.level for scenario, _ in choose([], "crash")} == {"restart", "crash"}
    with pytest.raises(UsageError, match="above --level restart"):
        ids("torn-tail", level="restart")


def test_a_file_is_selected_again_by_its_path(saved):
    path = str(saved(SIMPLE, "nothing-pending.broken-turn.toml"))
    assert [(s.id, selector) for s, selector in choose([path], "damage")] == [("nothing-pending.broken-turn", path)]


def test_what_matches_nothing_is_an_error_that_offers_the_nearest(tmp_path):
    with pytest.raises(UsageError, match='Did you mean "torn-tail"'):
        ids("torn-tale")
    with pytest.raises(UsageError, match="cannot read"):
        ids(str(tmp_path / "absent.toml"))


def test_two_scenarios_cannot_share_a_name(saved):
    with pytest.raises(UsageError, match='Two different scenarios are named "torn-tail"'):
        ids("torn-tail", str(saved(SIMPLE, "torn-tail.toml")))
