"""How CPU time grows with a conversation: `python tests/benchmarks/growth.py [tools] [plain] [sessions] [restarts]`.

Each shape is run on the reference agent at two sizes, and its history is then checked. With no argument it measures
all four. Every request to the model holds the whole conversation, and so does every replay. So with ten times the
restarts of one session, the history itself is far more than ten times as long.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from suite import COMMAND, is_the_suites

from acp_recovery.history.file import read_history

TOOLS = 'tools = [["ok"]]\n'
SECONDS_BETWEEN_LOOKS = 0.05


def step(action, fields=""):
    return f'[[step]]\ndo = "{action}"\n{fields}'


def tools(turns):
    return step("turn", f"{TOOLS}repeat = {turns}\n") + step("stop") + step("verify")


def plain(turns):
    return step("turn", f"repeat = {turns}\n") + step("stop") + step("verify")


def sessions(count):
    names = [f'session = "s{number}"\n' for number in range(count)]
    turns = "".join(step("turn", f"{TOOLS}{name}repeat = 3\n") for name in names)
    return turns + step("stop") + turns + step("list")


def restarts(count):
    return (step("turn", f"{TOOLS}repeat = 3\n") + step("stop")) * count + step("verify")


SHAPES = {
    "tools": (tools, "turns with a tool", 190),
    "plain": (plain, "turns with no tool", 190),
    "sessions": (sessions, "sessions", 10),
    "restarts": (restarts, "restarts", 3),
}


def cpu_of(*words):
    """The CPU seconds of the command and its workers, and those of the programs that they started."""
    own, before = {}, os.times()
    command = psutil.Popen([COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    suite = {command}
    while command.poll() is None:
        with suppress(psutil.Error):
            # A scan of all processes is too slow to repeat at each look, and a run of one scenario has one worker.
            if len(suite) == 1:
                suite.update(filter(is_the_suites, command.children()))
            own |= {process.pid: sum(process.cpu_times()[:2]) for process in suite}
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            command.wait(SECONDS_BETWEEN_LOOKS)
    assert command.wait() == 0, f"{words} did not pass"
    after = os.times()
    total = after.children_user + after.children_system - before.children_user - before.children_system
    return sum(own.values()), total - sum(own.values())


def measure(folder, name, text):
    scenario, out = folder / f"{name}.toml", folder / name
    scenario.write_text(text)
    suite, agent = cpu_of("run", "--scenario", scenario, "--out", out)
    history = out / "histories" / f"{name}.jsonl"
    check = sum(cpu_of("check", history))
    return len(read_history(history).events), suite + agent, suite, agent, check


def growth(folder, name):
    shape, noun, least = SHAPES[name]
    small, large = (measure(folder, f"{name}-{size}", shape(size)) for size in (least, 10 * least))
    for size, (events, *seconds) in ((least, small), (10 * least, large)):
        print(f"{f'{size:,} {noun}':26}{events:8,}", *(f"{each:7.2f}" for each in seconds))
    print(f"{'  times as much':26}", *(f"{b / a:7.1f}" for a, b in zip(small, large, strict=True)), flush=True)


if __name__ == "__main__":
    print(f"{'CPU seconds':26}", *(f"{title:>7}" for title in ("events", "run", "suite", "agent", "check")))
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or SHAPES:
            growth(Path(scratch), chosen)
