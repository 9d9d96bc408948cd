import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.model.command_line import Group, NotTheTool, ToolCommand, line_of, read_line

TOOL = ["/my env/bin/python", "-I", "-S", "/pkg/tool.py", "4000"]
NOTE = "MKcall2n0BEGIN check MKcall2n0END"
SCRIPT = shlex.join([*TOOL, NOTE])
QUOTED = shlex.quote(SCRIPT)


def notes(command):
    if isinstance(command, Group):
        return [note for _, each in command.commands for note in notes(each)]
    return [command.note] if isinstance(command, ToolCommand) else []


@pytest.mark.parametrize(
    ("command", "args"),
    [
        (SCRIPT, []),
        (TOOL[0], [*TOOL[1:], NOTE]),
        ("sh", ["-c", SCRIPT]),
        ("/bin/bash", ["--noprofile", "-o", "pipefail", "-lc", SCRIPT]),
        ("bash -lc", [SCRIPT]),
        (f"/bin/zsh -ic {QUOTED}", []),
        (f'bash -c "{SCRIPT}"', []),
        ("cd", ["/my work", "&&", *TOOL, NOTE]),
        (f"cd '/my work' && {SCRIPT}", []),
        (f"cd /work || {{ echo gone; exit 1; }}\n{SCRIPT}\n", []),
        (f"A=1 B='x y' {SCRIPT} 2>&1 </dev/null", []),
        (f"set -euo pipefail; export PAGER=cat; ( {SCRIPT} ) 2>&1 | cat", []),
        (f"[ -f ~/.bashrc ] && source ~/.bashrc >/dev/null 2>&1 || true; eval {QUOTED} # run it", []),
        (f'{SCRIPT}; code=$?; printf "\\n__END__%s" "$PWD"; exit $code', []),
        (f"cd /work && \\\n  exec {SCRIPT}", []),
        ("env", ["-i", "A=1", "timeout", "-k", "5", "30s", "nice", "-n", "5", *TOOL, NOTE]),
        ("bwrap", ["--bind", "/", "/", "--", "bash", "-c", f"cd /work; sh -c {QUOTED}"]),
        ("script", ["-qec", SCRIPT, "/dev/null"]),
        ("sh", ["-c", '"$@"', "sh", *TOOL, NOTE]),
        ("sh", ["-c", 'eval "$1"', "sh", SCRIPT]),
        ("bash", ["-c", 'cd /work && eval "$COMMAND"']),
    ],
)
def test_each_spelling_is_one_run(command, args):
    assert notes(read_line(line_of(command, args), TOOL, {"COMMAND": SCRIPT})) == [NOTE]


def test_a_note_needs_no_marker():
    assert notes(read_line(line_of("sh", ["-c", shlex.join([*TOOL, "any words"])]), TOOL, {})) == ["any words"]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("git status", '"git" is another command'),
        ("", "does not run the test tool"),
        (f"echo {QUOTED}", "does not run the test tool"),
        (f"/bin/echo {SCRIPT}", "does not run the test tool"),
        (f"# {SCRIPT}", "does not run the test tool"),
        (f"touch x; {SCRIPT}", '"touch" is another'),
        (f"{SCRIPT} || touch x", '"touch" is another'),
        (f"sh -c {shlex.quote(SCRIPT + '; touch x')}", '"touch" is another'),
        (SCRIPT.replace("4000", "4001"), "is another"),
        (SCRIPT.replace("tool.py", "other.py"), "is another"),
        (shlex.join(TOOL), "is another"),
        (shlex.join([*TOOL, "--as", "name"]), "is another"),
        (f"{SCRIPT} > out.txt", '"> out.txt"'),
        (f"{SCRIPT} >/dev/null.txt", '">/dev/null.txt"'),
        (f"{SCRIPT} | sh", '"| sh"'),
        (f"{SCRIPT} &", '"&"'),
        (f"{SCRIPT} $(touch x)", "substitution"),
        (f'{SCRIPT} "`touch x`"', "substitution"),
        (f"{SCRIPT} 'open", "open quote"),
        (f"({SCRIPT}", "brackets"),
        ("(" * 5000, "nested"),
        ("tool.py4000", "nested"),
        (SCRIPT + " " * 70_000, "longer"),
    ],
    ids=lambda value: value[-30:],
)
def test_anything_else_is_refused_with_the_reason(line, why):
    with pytest.raises(NotTheTool) as refusal:
        read_line(line, TOOL, {})
    assert why in str(refusal.value)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([SCRIPT, QUOTED, "sh -c", "$X", "A=", *"\\'\"`$(){};&|<>#\n\r\f\0 \xa0a"]), max_size=9))
def test_any_line_runs_the_tool_or_is_refused(pieces):
    line = "".join(pieces)
    try:
        found = notes(read_line(line, TOOL, {"X": SCRIPT}))
    except NotTheTool:
        return
    assert 0 < len(found) <= sum(map(pieces.count, (SCRIPT, QUOTED, "$X")))
