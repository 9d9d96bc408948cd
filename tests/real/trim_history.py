"""Makes a real history fit to be a fixture: `python tests/real/trim_history.py HISTORY TARGET`.

It drops stderr and lists of commands, shortens long prose, and takes out paths. It refuses to
write a history that the rules judge differently from the original.
"""

import re
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acp_recovery.history.events import History, Stderr
from acp_recovery.history.file import dump_history, parse_history, read_history
from acp_recovery.rules.judge import judge

SANDBOX = re.compile(r"(?<![\w./-])[\w./-]*?acp-(?:tmp|run)-\w+(?:-\w{8})?(?:[/-]box)?")
PATH = re.compile(r"(?<![\w:/.])/(?!sandbox\b)(?:[\w.@+-]+/)+([\w.@+-]+)")
PROSE = re.compile(r"([a-z\s]{200})[a-z\s]+")
LISTS = ("availableModels", "options")


def trimmed(value, key=""):
    if isinstance(value, dict) and value.get("sessionUpdate") == "available_commands_update":
        return {"sessionUpdate": value["sessionUpdate"], "availableCommands": []}
    if isinstance(value, dict):
        return {name: trimmed(inner, name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [trimmed(inner) for inner in value[: 3 if key in LISTS else None]]
    if not isinstance(value, str):
        return value
    text = PATH.sub(r"/\1", SANDBOX.sub("/sandbox", value))
    return PROSE.sub(r"\1 ", text) if "MK" in text else text[:200]


def verdict(history):
    result = judge(history)
    return result.status, [(finding.rule, finding.severity) for finding in result.findings], result.exercised


def main(source, target):
    original = read_history(Path(source))
    kept = History(original.header, [event for event in original.events if not isinstance(event, Stderr)])
    lines = [trimmed(msgspec.json.decode(line)) for line in dump_history(kept).splitlines()]
    history = parse_history(msgspec.json.Encoder().encode_lines(lines))
    history = replace(history, header=replace(history.header, reproduce=history.header.reproduce.partition(" -- ")[0]))
    if verdict(history) != verdict(original):
        sys.exit(f"Trimming changes the verdict on {source}: {verdict(original)} becomes {verdict(history)}")
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).write_bytes(dump_history(history))


if __name__ == "__main__":
    main(*sys.argv[1:])
