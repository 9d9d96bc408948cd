"""How long the suite takes: `python tests/benchmarks/suite.py [commands] [check] [reference] [acplint] [AGENT...]`.

With no argument it measures the first three. An agent is run twice, by default and with `--isolate`, and its
reports are kept in reports/runs.
"""

import asyncio
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from same_results import differences

from acp_recovery.config.profile import Profile
from acp_recovery.history.events import AgentFacts
from acp_recovery.history.file import read_history
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.namespaces import enter_namespaces
from acp_recovery.isolation.sandbox import model_variables
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.script import Script
from acp_recovery.model.server import ModelServer

COMMAND = str(Path(sys.executable).with_name("acp-recovery"))
RUNS = Path(__file__).resolve().parents[2] / "reports/runs"
LONG_SCENARIO = '[[step]]\ndo = "turn"\ntools = [["ok"]]\nrepeat = {}\n[[step]]\ndo = "stop"\n[[step]]\ndo = "verify"\n'


def seconds_of(*words, times=1, statuses=(0,)):
    laps = []
    for _ in range(times):
        began = time.perf_counter()
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        laps.append(time.perf_counter() - began)
        assert done.returncode in statuses, done.stdout + done.stderr
    return statistics.median(laps)


def commands(_):
    for word in ("--help", "list"):
        print(f"{word}: {seconds_of(COMMAND, word, times=11):.2f} s (median of 11)")


def check(folder):
    for turns in (60, 600):
        scenario = folder / f"turns-{turns}.toml"
        scenario.write_text(LONG_SCENARIO.format(turns))
        subprocess.run(
            [COMMAND, "run", "--scenario", scenario, "--out", folder / "check"], capture_output=True, check=True
        )
        history = folder / "check" / "histories" / f"{scenario.stem}.jsonl"
        events = len(read_history(history).events)
        once, often = (seconds_of(COMMAND, "check", *[history] * copies, times=3) for copies in (1, 11))
        each = (often - once) / 10
        print(f"check: {events:,} events in {once:.2f} s; {each:.3f} s without start-up, {events / each:,.0f} a second")


def reference(folder):
    print(f"reference, the command: {seconds_of(COMMAND, 'run', '--out', folder / 'command', times=3):.1f} s")
    print(f"reference: {starts_of(json.loads((folder / 'command/report.json').read_text()))}")
    print(f"reference, --isolate: {seconds_of(COMMAND, 'run', '--isolate', '--out', folder / 'isolated'):.1f} s")
    words = ["-m", "pytest", "-n3", "-p", "acp_recovery.plugin", f"--acp=--out {folder}/pytest", "--rootdir", folder]
    print(f"reference, through pytest: {seconds_of(sys.executable, *words, folder):.1f} s")


def acplint(folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "lint"], check=True)
    subprocess.run([folder / "lint/bin/pip", "install", "-q", "acplint==0.1.0"], check=True)
    # It is someone else's program, so it gets what an agent gets: loopback alone, and a throwaway HOME.
    alone = multiprocessing.Process(target=acplint_alone, args=[folder])
    alone.start()
    alone.join()


def acplint_alone(folder):
    async def lint():
        model = ModelServer()
        await model.start()
        model.responder = Script(Recorder(60), ToolRoute(0, None, {}), AgentFacts(), Profile())
        variables = {"HOME": folder, "PATH": os.defpath, **model_variables(model.url)}
        words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), folder / "lint/bin/acplint"]
        words += ["--agent", COMMAND, "--agent-args", "agent", "--cwd", folder]
        print(f"reference, acplint 0.1.0: {await asyncio.to_thread(seconds_of, *words, statuses=(0, 1)):.0f} s")
        await model.close()

    enter_namespaces(network=False)
    asyncio.run(lint())


def is_the_suites(process):
    line = " ".join(process.cmdline())
    return any(word in line for word in (f"{COMMAND} run", "acp_recovery.run.worker_main"))


def certify(agent, out, *options):
    """The wall time, the share of CPU time that the command and its workers used, and the report."""
    own, before, began = {}, os.times(), time.perf_counter()
    words = [COMMAND, "run", "--agent", agent, "--install", "--out", out, *options]
    run = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in filter(is_the_suites, [run, *run.children(recursive=True)]):
                own[process.pid] = sum(process.cpu_times()[:2])
        with suppress(psutil.TimeoutExpired):
            run.wait(1)
    wall, after = time.perf_counter() - began, os.times()
    total = after.children_user + after.children_system - before.children_user - before.children_system
    report = json.loads((out / "report.json").read_text())
    share = sum(own.values()) / total
    figures = f"{wall:.0f} s, {report['agent_starts']} starts, {total:.0f} CPU s, of which the suite {share:.0%}"
    print(f"{' '.join([agent, *options])}: {figures}", flush=True)
    return wall, report


def compare(agent):
    default, report = certify(agent, RUNS / agent)
    isolated, other = certify(agent, RUNS / f"{agent}-isolated", "--isolate")
    print(f"{agent}: the default is {isolated / default:.2f} times as fast, with {starts_of(report)}")
    print(*differences(report, other) or ["Statuses and rules are the same."], sep="\n")
    return isolated / default


def starts_of(report):
    ran = sum(result["status"] != "skipped" for result in report["results"])
    return f"{report['agent_starts']} starts for {ran} scenarios"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, check, reference, acplint)}
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ["commands", "check", "reference"]:
            parts[name](Path(scratch)) if name in parts else ratios.append(compare(name))
    if len(ratios) > 1:
        print(f"median: {statistics.median(ratios):.2f} times as fast")
