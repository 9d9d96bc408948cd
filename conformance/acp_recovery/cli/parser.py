"""The subcommands and their options."""

import argparse
from pathlib import Path
lazy from importlib import metadata

from acp_recovery.cli import options as shared
from acp_recovery.cli.options import Parser

_EXIT = "Exit status: 0 passed, 1 a rule was broken, 2 wrong usage or configuration, 3 inconclusive."


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"acp-recovery {metadata.version('acp-recovery')}")
        parser.exit()


def build_parser() -> Parser:
    description = "When the connection, the process or the stored transcript breaks, does the conversation come back?"
    parser = Parser(prog="acp-recovery", description=description, epilog=_EXIT)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str, module: str = "") -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=_EXIT
        )
        subparser.set_defaults(module=module or name)
        return subparser

    run = command("run", "certify an agent")
    shared.add_run_options(run)
    shared.add_workers_option(run)

    explore = command("explore", "try generated scenarios on an agent, and shrink what fails")
    explore.set_defaults(kind="explore")
    shared.add_agent_options(explore)
    explore.add_argument("--budget", metavar="SECONDS", type=shared.seconds, help="how long to go on (default: 120)")
    explore.add_argument("--sweep", action="store_true", help="crash at every event, and cut at every record, in turn")
    shared.add_result_options(explore)
    shared.add_workers_option(explore)

    client = command("client", "certify a client", "run")
    client.set_defaults(kind="client")
    client.add_argument("--client", metavar="NAME|FILE", help="a bundled driver or a file (default: the reference)")
    client.add_argument("--install", action="store_true", help="install the driver's pinned packages first")
    client.add_argument("--timeout", metavar="SECONDS", type=shared.seconds, help="the longest silence in one turn")
    shared.add_writable_option(client)
    shared.add_scenario_option(client)
    shared.add_result_options(client)
    shared.add_workers_option(client)

    doctor = command("doctor", "show what the suite can reach in an agent, and how to fix the rest")
    shared.add_agent_options(doctor)
    doctor.add_argument("--write-profile", metavar="FILE", type=Path, help="write a starter profile")

    check = command("check", "judge saved histories again, with no agent")
    check.add_argument("histories", metavar="HISTORY", type=Path, nargs="+", help="a history file, or a folder of them")

    report = command("report", "merge shards, or set agents or versions side by side")
    report.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="the --out of a run")
    report.add_argument("--out", metavar="DIR", type=Path, help="write the merged report or the comparison here")

    command("list", "list the scenarios, the rules and the bundled profiles", "listing")
    explain = command("explain", "say what a rule asks and how to meet it, or what a scenario does and needs")
    explain.add_argument("name", metavar="RULE|SCENARIO", help="an id that `list` shows, or a scenario's file")
    command("agent", "be the reference agent; see `acp-recovery agent --help`")
    return parser
