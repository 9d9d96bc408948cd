"""The `README.txt` of a kept folder: what failed, what is there, how to repeat it, and what cannot be repeated."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from acp_recovery.agents.kept.recovery import FailingRecovery
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.protocol.jsonrpc import encode
from acp_recovery.protocol.requests import RESTORES
from acp_recovery.results import Result
from acp_recovery.subject import KEPT_FOLDER
from acp_recovery.text import excerpt, harmless

_MOST_NAMED = 20
_COMMANDS = f"""\
Start the agent on a fresh copy of the sandbox, send it the requests, and see what it answers:

    sh {KEPT_FOLDER}/send.sh

With --pause, that waits before the load, so that you can attach a debugger: see docs/debugging.md of acp-recovery.
Only start the agent, for a client of your own:

    sh {KEPT_FOLDER}/start.sh

Both put their arguments ahead of the agent's command, such as NODE_OPTIONS=--inspect-brk.
The agent gets the run's environment, but is not confined: it can reach your files and the network."""


def readme(result: Result, recovery: FailingRecovery, again: str, copied: str, limits: Sequence[str]) -> str:
    """`copied` says when the sandbox was copied, and is empty if there is none."""
    findings = [
        f"{each.rule}{'' if each in recovery.findings else ' (not repeated here)'}: {each.message}"
        for each in sorted(result.errors, key=lambda each: each.event)
    ]
    loads = [each for each in recovery.requests if each["method"] in RESTORES]
    request = [excerpt(encode(each).decode(), 2000) for each in (loads or recovery.requests)[-1:]]
    files = [f"requests.jsonl  {excerpt(', '.join(each['method'] for each in recovery.requests), 300)}"]
    files += [f"sandbox/        HOME and the working directory, {copied}"] * bool(copied)
    files += ["layout.json     the sandbox's folders, links, modes and times"] * bool(copied)
    blocks = [
        _block(f"{result.scenario}: {result.status}", findings or [result.reason]),
        _COMMANDS if copied else "",
        _block("In this folder:", files),
        _block("The request to send, after the response to initialize:", request) if loads else "",
        _block("What differs from the run:", [f"- {each}" for each in limits]),
        _block("The whole scenario, which also judges a fix:", [again] * bool(again)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def differences(target: Target, recovery: FailingRecovery, events: list[ev.Event], *, exact: bool) -> Iterator[str]:
    """What the scripts cannot repeat. The copy is `exact` if it is what the failing process found."""
    methods = {each["method"] for each in recovery.requests}
    if target.url:
        yield "The suite did not start this agent, so there is no sandbox and no script. Send it the requests yourself."
        return
    if not exact:
        yield (
            "The failure may not show again. It came in a process that had made the session, played a turn or run "
            "beside another. So the copy is from after that process ended, and the requests only recover the "
            "session from it."
        )
    elif not recovery.findings:
        yield "No rule was broken, so these are the scenario's last process and the requests that it got."
    if exact and _has_fault(events, recovery.process):
        yield "The run also injected a fault into this process. The scripts inject none."
    if target.services:
        yield "The profile's services are not started, and what the agent stored in them is not kept."
    if target.model == "own":
        yield "The agent uses its own model, so a prompt costs what it costs."
    elif "session/prompt" in methods:
        yield "The model of send.sh prints what it is asked, and answers with one line. It calls no tool."
    if recovery.asked_for_files:
        yield "The agent asked the client for files, which send.sh refuses."


def omissions(left_out: Mapping[str, str], blanked: Sequence[str], variables: Sequence[str]) -> Iterator[str]:
    yield from (f"Left out: {name or '.'} ({why})" for name, why in sorted(left_out.items())[:_MOST_NAMED])
    if len(left_out) > _MOST_NAMED:
        yield f"Left out: {len(left_out) - _MOST_NAMED} more"
    yield "Caches are not kept, nor is what the agent wrote outside the sandbox."
    if blanked:
        yield f"Secrets are overwritten with * in {excerpt(', '.join(blanked), 1000)}."
    if variables:
        yield f"The scripts take secrets from your environment. Export {', '.join(variables)} first."


def _has_fault(events: list[ev.Event], process: int) -> bool:
    """Whether a fault hit the process while a load was open, or filled its disk."""
    loading = current = False
    for event in events:
        if isinstance(event, ev.Started):
            current, loading = event.process == process, False
        elif isinstance(event, ev.Sent) and "method" in event.message:
            loading = event.message["method"] in RESTORES
        elif isinstance(event, ev.Received) and "method" not in event.message:
            loading = False
        elif isinstance(event, ev.Fault) and current and (loading or event.kind == "disk-full"):
            return True
    return False


def _block(title: str, lines: Sequence[str]) -> str:
    return f"{harmless(title)}\n{textwrap.indent(harmless('\n'.join(lines)), '    ')}" if lines else ""
