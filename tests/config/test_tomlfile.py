from typing import Literal

import msgspec
import pytest

from acp_recovery.errors import UsageError
from acp_recovery.text import nearest
from acp_recovery.tomlfile import MAX_BYTES, parse_toml, read_toml


class Step(msgspec.Struct, tag_field="do", forbid_unknown_fields=True):
    pass


class Prompt(Step, tag="prompt"):
    text: str
    size: int = 1

    def __post_init__(self):
        if self.size < 1:
            raise ValueError("size must be positive.")


class Kill(Step, tag="kill", rename="kebab"):
    with_signal: Literal["term", "kill"] | None = None


class Plan(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    level: Literal["restart", "crash"] = "restart"
    steps: tuple[Prompt | Kill, ...] = ()
    named: dict[str, list[Prompt | Kill]] = {}
    env: dict[str, str] = {}


def refusal(read, *arguments):
    with pytest.raises(UsageError) as caught:
        read(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("levl = 1", 'levl: unknown key. Did you mean "level"?'),
        ("zzz = 1", "zzz: unknown key. Choose from: env, level, named, steps, title."),
        ('level = "CRASH"', 'level: unknown value "CRASH". Did you mean "crash"?'),
        ('steps = [{do = "kill"}, {do = "promt"}]', 'steps[1].do: unknown value "promt". Did you mean "prompt"?'),
        ('steps = [{text = "a"}]', "steps[0].do: this key is required. Choose from: kill, prompt."),
        ('steps = [{do = "prompt"}]', "steps[0].text: this key is required."),
        ('steps = [{do = "kill", text = "a"}]', "steps[0].text: unknown key. Choose from: with-signal."),
        (
            'steps = [{do = "kill", with-signal = "trm"}]',
            'steps[0].with-signal: unknown value "trm". Did you mean "term"?',
        ),
        ('steps = [{do = "prompt", text = "a", size = 0}]', "steps[0]: size must be positive."),
        ('steps = "kill"', "steps: expected array, got string."),
        ('env = {A = "1", "B.b" = 2, C = 3, D = "4"}', 'env."B.b": expected string, got integer.'),
        (
            'named = {a = [], b = [{do = "kil"}], c = []}',
            'named.b[0].do: unknown value "kil". Did you mean "kill"?',
        ),
        ('"\\u001b[2J" = 1', '"\\u001b[2J": unknown key. Choose from: env, level, named, steps, title.'),
        ('"a - at `$.b" = 1', '"a - at `$.b": unknown key. Choose from: env, level, named, steps, title.'),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_way_out(line, message):
    assert refusal(parse_toml, f'title = "t"\n{line}', Plan, "plan.toml") == f"plan.toml: {message}"


def test_a_bom_and_crlf_change_nothing(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_bytes('\ufefftitle = """é\r\nb"""\r\n\r\n[[steps]]\r\ndo = "kill"\r\n'.encode())
    assert read_toml(path, Plan) == Plan(title="é\nb", steps=(Kill(),))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "title: this key is required", id="empty"),
        pytest.param(b'title = "t"\nlevel = crash', "not valid TOML: Invalid value (at line 2", id="syntax"),
        pytest.param("title =\u00a01\r\n".encode(), 'The line is "title =\\u00a01".', id="no-break-space"),
        pytest.param(b'\ntitle = "\xe9"', "line 2 is not UTF-8", id="latin-1"),
        pytest.param(b"title = " + b"[" * 5000, "nested too deeply", id="deep"),
        pytest.param(b"#" * (MAX_BYTES + 1), "over the limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    path = tmp_path / "plan.toml"
    path.write_bytes(content)
    message = refusal(read_toml, path, Plan)
    assert message.startswith(f"{path}: ")
    assert cause in message


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert "No such file" in refusal(read_toml, tmp_path / "plan.toml", Plan)
    assert "Is a directory" in refusal(read_toml, tmp_path, Plan)


def test_nearest_with_no_valid_names():
    assert nearest("x", []) == "There is nothing to choose from."
