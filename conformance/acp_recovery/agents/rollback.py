"""The test for an opaque store: if the sandbox is put back by one turn, the agent must forget that turn and no other.

Removing files would prove less, since no session loads without its index either, wherever its messages are.
"""

from pathlib import Path

from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.runner import Progress, Runner
from acp_recovery.agents.store_faults import note_unreadable
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.expected import remembered_in
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.scenario.steps import Stop, Turn
from acp_recovery.stores.records import printable


async def roll_back(runner: Runner, controller: AgentController, progress: Progress, copy: Path) -> None:
    sandbox = controller.launch.sandbox
    await runner.perform([Stop()], watch_writes=False)
    try:
        sandbox.save(copy)
        # The second turn shows that the first comes back as long as nothing is done to it.
        await runner.perform([Turn(), Stop(), Turn(), Stop()], watch_writes=False)
        sandbox.restore(copy)
    finally:
        remove_tree(copy)
    written = progress.written.turns if progress.written else {}
    names = sorted(name for name, turns in written.items() if len(progress.turns) - 1 in turns)
    changes = [ev.Change(printable(name), "opaque", "the whole file", "put back", [], "", "") for name in names]
    controller.recorder.add(ev.Fault, kind="rollback", changes=changes)
    note_unreadable(sandbox.root, controller.recorder, names)
    await runner.perform([Turn()], watch_writes=False)


def was_rolled_back(view: AgentView) -> bool:
    at = next((at for at, e in enumerate(view.events) if isinstance(e, ev.Fault) and e.kind == "rollback"), None)
    if at is None or not (later := [recovery for recovery in view.recoveries if recovery.at > at]):
        return False
    kept, undone, _ = [turn.number for turn in view.turns if turn.at < at][-3:]
    earlier = [recovery for recovery in view.recoveries if recovery.at < at][-1]
    return bool(
        remembered_in(earlier, undone) and remembered_in(later[0], kept) and not remembered_in(later[0], undone)
    )
