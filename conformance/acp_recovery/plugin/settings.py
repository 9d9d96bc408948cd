"""The options of `acp-recovery run`, as a project gives them to pytest."""

import shlex
from collections.abc import Iterator
from contextlib import chdir, contextmanager

import pytest

from acp_recovery.cli.options import Parser, add_run_options
from acp_recovery.config.masking import masked_error
from acp_recovery.config.options import Config
from acp_recovery.errors import UsageError

INI = "acp_options"


@contextmanager
def config_of(config: pytest.Config) -> Iterator[Config]:
    """The ini setting, and `--acp` added to it. While the block runs, relative paths start at the ini file."""
    in_ini, given = _words(config.getini(INI), INI), _words(config.getoption("acp") or "", "--acp")
    (words, command), (more_words, other_command) = _split(in_ini), _split(given)
    parser = Parser(prog="acp-recovery run", add_help=False)
    add_run_options(parser)
    with chdir(config.inipath.parent if in_ini and config.inipath else config.invocation_params.dir):
        try:
            yield Config.of(vars(parser.read([*words, *more_words, *(other_command or command)])))
        except UsageError as error:
            raise UsageError(masked_error(str(error), [*in_ini, *given])) from None


def names_agent(config: pytest.Config) -> bool:
    """Whether any options are set. With none, the reference agent would pass tests in place of the project's."""
    return bool(config.getini(INI).strip() or config.getoption("acp"))


def _words(text: str, source: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{source} cannot be split into words: {error}.") from None


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at:]
