"""The options that the commands and the pytest plugin share. It imports little, so that `--help` is quick.

Their defaults are those of `Config`.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, get_args

from acp_recovery.errors import UsageError
from acp_recovery.faults import TransportName

_LONGEST_TIMEOUT = 86_400
_MOST_WORKERS = 256


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse the words. All that follows `--` is the agent's `command`."""
        words = list(words)
        split = words.index("--") if "--" in words else len(words)
        options = self.parse_args(words[:split])
        if split < len(words):
            if "command" not in options or not words[split + 1 :]:
                self.error("-- must be followed by the command of an agent, for run, explore or doctor")
            options.command = words[split + 1 :]
        return options


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=[])
    group = parser.add_argument_group("the agent", "Its command goes after --. With none, it is the reference.")
    add = group.add_argument
    add("--agent", metavar="NAME|FILE", help="a bundled profile, or the path of one")
    add("--install", action="store_true", help="install the profile's pinned packages into a cache first")
    add("--protocol", type=int, choices=(1, 2), help="the version of ACP (default: 1)")
    add("--transport", choices=get_args(TransportName), help="default: stdio, or the scheme of --url")
    add("--url", metavar="URL", help="an agent that is already running, at ws(s):// or http(s)://")
    add("--model", choices=("scripted", "own"), help="own: the agent keeps its own model")
    add("--pass-env", metavar="NAME", action="append", help="give the agent this variable; repeatable")
    add("--network", action="store_true", help="let the agent reach more than loopback")
    add_writable_option(group)
    add("--timeout", metavar="SECONDS", type=seconds, help="the longest silence in one operation (default: 60)")
    add("--seed", metavar="N", type=int, help="for all generated text and scenarios (default: 0)")


def add_writable_option(parser: argparse._ActionsContainer) -> None:
    purpose = "a folder outside the sandbox that it may change; repeatable"
    parser.add_argument("--writable", metavar="DIR", action="append", help=purpose)


def add_scenario_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scenario", metavar="GLOB", action="append", help="ids, or a file; repeatable")
    purpose = "only the scenarios that failed or were inconclusive in the last run in --out"
    parser.add_argument("--failed", action="store_true", help=purpose)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_agent_options(parser)
    add_scenario_option(parser)
    add = parser.add_argument
    add("--level", choices=("restart", "crash", "damage"), help="run up to this level (default: all)")
    add("--isolate", action="store_true", help="give each scenario its own processes, store and cache; slower")
    add("--fail-fast", action="store_true", help="stop at the first failure that the baseline does not accept")
    add("--keep", action="store_true", help="keep the sandbox of each scenario that did not pass, in OUT/kept")
    add("--shard", metavar="I/N", type=_shard, help="run the I-th of N parts; `report` merges them")
    add("--previous", metavar="COMMAND", help="the last release, for the upgrade scenario")
    add_result_options(parser)


def add_result_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--out", metavar="DIR", type=_path, help="default: reports/latest")
    add("--baseline", metavar="FILE", type=_path, help="known findings, which do not fail the run")
    add("--update-baseline", action="store_true", help="write this run's findings to the baseline")


def add_workers_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", dest="workers", metavar="N", type=_workers, help="parallel workers (default: auto)")


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) <= _LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to {_LONGEST_TIMEOUT}")
    return float(text)


def _path(text: str) -> str:
    return str(Path(text))


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 2/3")
    return int(match[1]), int(match[2])


def _workers(text: str) -> int | None:
    if text != "auto" and not (re.fullmatch(r"[0-9]{1,3}", text) and int(text) <= _MOST_WORKERS):
        raise argparse.ArgumentTypeError(f"{text!r} is neither auto nor a number from 0 to {_MOST_WORKERS}")
    return None if text == "auto" else int(text)
