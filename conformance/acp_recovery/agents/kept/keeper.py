"""Copies the sandbox during one attempt, and afterwards makes the files of the kept folder.

A copy is taken only while no agent runs: before a process starts, and when the attempt has ended. So it gives no agent
time for a late write, and it shows the store before the agent could repair it.
"""

import json
import os
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.kept.readme import differences, omissions, readme
from acp_recovery.agents.kept.recovery import failing_recovery
from acp_recovery.agents.kept.scripts import Invocation, send_script, start_script
from acp_recovery.agents.kept.secrets import Secrets
from acp_recovery.agents.kept.snapshot import Snapshot, take_snapshot
from acp_recovery.agents.kept.unpack import LAYOUT, REQUESTS, SANDBOX
from acp_recovery.config.masking import masked
from acp_recovery.history.events import History
from acp_recovery.protocol.jsonrpc import encode
from acp_recovery.results import KEPT_README, Result
from acp_recovery.scenario.steps import Action, Recover
from acp_recovery.subject import KeptFiles
from acp_recovery.transports.listening import ListeningTransport


class Keeper:
    def __init__(self, controller: AgentController, shared_cache: Path, actions: Sequence[Action]) -> None:
        self._same_minute = any(isinstance(action, Recover) and action.same_minute for action in actions)
        self._controller, self._launch, self._shared_cache = controller, controller.launch, shared_cache
        self._invocations: dict[int, Invocation] = {}
        self._snapshots: dict[int, Snapshot] = {}  # by the process that found it, or would have
        self._contents: dict[bytes, bytes] = {}

    def before_start(self, process: int, command: Sequence[str], cwd: Path) -> None:
        transport, instances = self._controller.transport, self._controller.instances
        url, headers = "", {}
        if isinstance(transport, ListeningTransport):
            url, headers = transport.url(instances[-1].variables), transport.headers(instances[-1].variables)
        self._invocations[process] = Invocation(command, cwd, self._launch.env, url, headers)
        if len(instances) == 1:
            self._copy(process)

    def after_attempt(self) -> None:
        if self._invocations:
            self._copy(max(self._invocations) + 1)

    def files(self, result: Result, history: History, hidden: Sequence[str]) -> KeptFiles:
        """The kept folder, without the `hidden` values. It is empty if the agent was never reached."""
        launch, target = self._launch, self._launch.target
        recovery, secrets = failing_recovery(result, history.events), Secrets(hidden, target.passed)
        if not (self._invocations or (target.url and recovery.requests)):
            return {}
        exact = recovery.repeatable and recovery.process in self._snapshots
        limits, copied = list(differences(target, recovery, history.events, exact=exact)), ""
        if self._same_minute:
            limits.append("The run loaded the session in the minute in which it was made. That minute is over.")
        requests = b"".join(encode(request) + b"\n" for request in recovery.requests)
        if target.url:
            files = {REQUESTS: secrets.blanked(requests)[0]}
        else:
            # The processes of a checkpoint ran in an earlier scenario, and were started as this one's first.
            invocation = self._invocations.get(recovery.process) or self._invocations[min(self._invocations)]
            later = (each for number, each in self._snapshots.items() if number > recovery.process)
            snapshot = self._snapshots[recovery.process] if exact else next(later)
            copied = "as the agent found them when it started" if exact else "after the agent had ended"
            start = start_script(invocation, launch.sandbox, self._shared_cache, secrets)
            send = send_script(invocation, 0 if target.model == "own" else launch.model_port, secrets)
            files, left_out, blanked = data_files(snapshot, requests, secrets)
            files |= {"start.sh": os.fsencode(start), "send.sh": os.fsencode(send)}
            limits += omissions(left_out, blanked, list(secrets.used.values()))
        shown = replace(recovery, requests=masked(recovery.requests, hidden))
        text = readme(result, shown, history.header.reproduce, copied, masked(limits, hidden))
        return {KEPT_README: text.encode()} | files

    def _copy(self, process: int) -> None:
        caches = () if self._launch.facts.stores_in_cache else ("home/.cache",)
        self._snapshots[process] = take_snapshot(self._launch.sandbox.root, caches, self._contents)


def data_files(snapshot: Snapshot, requests: bytes, secrets: Secrets) -> tuple[KeptFiles, dict[str, str], list[str]]:
    """The files for a snapshot and the requests, what is left out of them, and which of them had a secret."""
    unsafe = {name for name in (*snapshot.entries, *snapshot.links) if secrets.are_in_path(name)}
    unsafe |= {name for name, target in snapshot.links.items() if secrets.are_in_path(target)}
    unsafe |= {name for name, content in snapshot.contents.items() if secrets.are_packed_in(content)}
    plain = {f"{SANDBOX}/{name}": content for name, content in snapshot.contents.items() if name not in unsafe}
    plain[REQUESTS] = requests
    blanked = {name: secrets.blanked(content) for name, content in plain.items()}
    gaps = {name: found for name, (content, found) in blanked.items() if content != plain[name]}
    entries = {name: status for name, status in snapshot.entries.items() if name not in unsafe}
    layout = {
        # start.sh must be able to remove each folder.
        "folders": {name: _mode_and_time(each, 0o700) for name, each in entries.items() if stat.S_ISDIR(each.st_mode)},
        "files": {name: _mode_and_time(each) for name, each in entries.items() if stat.S_ISREG(each.st_mode)},
        "links": {name: target for name, target in snapshot.links.items() if name not in unsafe},
        "secrets": gaps,
    }
    files = {name: content for name, (content, _) in blanked.items()} | {LAYOUT: json.dumps(layout).encode()}
    return files, snapshot.left_out | dict.fromkeys(unsafe, "it holds a secret that cannot be overwritten"), list(gaps)


def _mode_and_time(status: os.stat_result, added: int = 0) -> tuple[int, int]:
    return status.st_mode & 0o777 | added, status.st_mtime_ns
