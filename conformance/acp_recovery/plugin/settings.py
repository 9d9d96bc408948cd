"""The options of `acp-recovery run`, as a project gives them to pytest."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import chdir, contextmanager

import pytest

from acp_recovery.cli.options import Parser, add_run_options
from acp_recovery.errors import UsageError

INI = "acp_options"


@contextmanager
def options_of(config: pytest.Config) -> Iterator[Namespace]:
    """`--acp` adds to the ini setting. While the block runs, relative paths start where that setting is written."""
    settled, given = _words(config.getini(INI), INI), _words(config.getoption("acp") or "", "--acp")
    (words, command), (more_words, other_command) = _split(settled), _split(given)
    parser = Parser(prog="acp-recovery run", add_help=False)
    add_run_options(parser)
    with chdir(config.inipath.parent if settled and config.inipath else config.invocation_params.dir):
        yield parser.read([*words, *more_words, *(other_command or command)])


def _words(text: str, source: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{source} cannot be split into words: {error}.") from None


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at:]
