"""Whether a scenario applies to an agent, and can be carried out, as far as that is known before it runs."""

from collections.abc import Iterator, Sequence
from typing import get_args

from acp_recovery.agents.session_methods import method_of
from acp_recovery.config.target import Target
from acp_recovery.faults import ProcessFault, transports_with
from acp_recovery.history.events import AgentFacts
from acp_recovery.history.recorder import Abandon
from acp_recovery.scenario import steps
from acp_recovery.scenario.steps import Scenario

NO_TOOL = "The test tool never ran in this agent. `acp-recovery doctor` says what to put in the profile."
IN_SERVICE = "The messages are in a service, whose files and disk are the server's to keep whole, not the agent's."


def obstacle(scenario: Scenario, target: Target, facts: AgentFacts, *, fills_disk: bool) -> Abandon | None:
    actions = scenario.actions()
    for reason in _reasons_to_skip(scenario, actions, target, facts):
        return Abandon(reason, "skipped")
    if not fills_disk and any(isinstance(action, steps.Turn) and action.disk_full for action in actions):
        return Abandon("It needs a mount namespace or seccomp, and this machine allows neither.", "skipped", "machine")
    if facts.store_problem and (any(map(_needs_records, actions)) if facts.opaque_store else needs_store(actions)):
        return Abandon(facts.store_problem)
    if not facts.tool_works and any(_aims_at_tool(action) or _adds_server(action) for action in actions):
        return Abandon(NO_TOOL)
    if facts.withholds_results and any(map(_aims_at_tool, actions)):
        return Abandon("The model never gets a tool's result, even with no fault, so there is none to recover.")
    return None


def needs_store(actions: Sequence[steps.Action]) -> bool:
    """Whether a fault needs the store in the sandbox. A full disk does: it cannot harm a store that is elsewhere."""
    return any(isinstance(a, steps.StoreFault) or (isinstance(a, steps.Turn) and a.disk_full) for a in actions)


def _needs_records(action: steps.Action) -> bool:
    """Whether the store must be readable for it. Only the content tells metadata from a key, or from messages."""
    is_part = isinstance(action, steps.DamageFiles) and action.of != "transcript"
    return is_part or isinstance(action, steps.Damage | steps.Cut)


def _reasons_to_skip(
    scenario: Scenario, actions: list[steps.Action], target: Target, facts: AgentFacts
) -> Iterator[str]:
    turns = [action for action in actions if isinstance(action, steps.Turn)]
    recoveries = [action for action in actions if isinstance(action, steps.Recover)]
    faults = [action.by for action in actions if isinstance(action, steps.Turn | steps.Stop | steps.Recover)]
    kinds = {type(action) for action in actions}
    needs_files = needs_store(actions)
    for able in map(transports_with, faults):
        if able and target.transport not in able:
            yield f"It needs --transport {' or '.join(able)}."
    if (steps.Retry in kinds or "http-lose-202" in faults) and target.protocol < 2:
        yield "It needs --protocol 2."
    moves = any(recovery.cwd == "moved" for recovery in recoveries)
    if target.url and (scenario.needs_process or needs_files or moves or set(faults) & set(get_args(ProcessFault))):
        yield "It needs the agent's process or files, which --url does not give."
    only_in_service = facts.export is not None and facts.export.place == "service" and not facts.export.beside_files
    if only_in_service and any(map(_needs_message_files, actions)):
        yield IN_SERVICE
    if steps.Upgrade in kinds and not target.previous:
        yield "It needs --previous."
    if not facts.capabilities.resume and not all(recovery.replay for recovery in recoveries):
        yield "The agent does not claim session/resume."
    if not facts.capabilities.load and any(recovery.by or recovery.slow_reader for recovery in recoveries):
        yield "The agent does not claim session/load, so there is no replay to disturb."
    if target.profile.launch_dir and any(recovery.elsewhere for recovery in recoveries):
        yield "The profile's launch_dir fixes where the agent starts."
    compares_requests = kinds & {steps.Configure, steps.Clear} or any(map(_adds_server, actions))
    if target.model == "own" and (needs_files or compares_requests or any(map(_needs_script, turns))):
        yield "It needs the scripted model."
    for step in actions:
        if isinstance(step, steps.SessionMethod) and method_of(step) not in facts.capabilities.methods:
            yield from [f"The agent does not claim session/{method_of(step)}."] * (not getattr(step, "optional", False))
    if "close-session" in faults and "close" not in facts.capabilities.methods:
        yield "The agent does not claim session/close."
    for table in ("subagent", "plan"):
        if getattr(target.profile, table) is None and any(getattr(turn, table) for turn in turns):
            yield f"It needs [{table}] in the profile. `acp-recovery doctor` suggests one if the agent has such a tool."
    if (target.profile.tool or not facts.capabilities.stdio_mcp) and any(map(_adds_server, actions)):
        yield "The agent does not offer the model the tools of the client's MCP servers."
    if not facts.capabilities.images and any("huge-image" in turn.attach for turn in turns):
        yield "The agent does not claim images."
    if facts.tool_works and not facts.asks_permission and any(turn.at == "permission" for turn in turns):
        yield "The agent does not ask for permission to run the test tool."


def _needs_script(turn: steps.Turn) -> bool:
    """Whether a turn needs the scripted model. Long and large ones do, because the agent's own model costs money."""
    parallel = any(len(calls) > 1 for calls in turn.tools)
    scripted_texts = (
        turn.answer or turn.result or turn.largest or turn.plan or turn.subagent or "huge-image" in turn.attach
    )
    return bool(turn.at not in (None, "mid-request") or scripted_texts or parallel or turn.repeat > 20)


def _needs_message_files(action: steps.Action) -> bool:
    if isinstance(action, steps.DamageFiles):
        return action.of != "metadata"
    return isinstance(action, steps.Tear | steps.Cut) or (isinstance(action, steps.Turn) and action.disk_full)


def _adds_server(action: steps.Action) -> bool:
    return isinstance(action, steps.Recover) and action.other_server


def _aims_at_tool(action: steps.Action) -> bool:
    if isinstance(action, steps.Damage):
        return action.of in ("remark", "call", "result")
    return isinstance(action, steps.Turn) and action.at in steps.TOOL_POINTS
