"""What a scenario needs of an agent and a run, as far as that is known before it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

from acp_recovery.agents.session_methods import method_of
from acp_recovery.config.target import Target
from acp_recovery.faults import TRANSPORT_FAULTS, ProcessFault, TransportName, transports_with
from acp_recovery.history.events import AgentFacts, Culprit, ToolEntered
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.scenario import steps
from acp_recovery.scenario.steps import Scenario

NO_TOOL = "The test tool never ran in this agent. `acp-recovery doctor` says what to put in the profile."
IN_SERVICE = "The messages are in a service, whose files and disk are the server's to keep whole, not the agent's."


class Run(NamedTuple):
    """What may or may not meet a need."""

    target: Target
    facts: AgentFacts
    fills_disk: bool


class Need(NamedTuple):
    """One thing that a scenario needs, in words. Where a run `lacks` it, the scenario ends with this `status`.

    The `reason` is then "It needs" and those words, unless it is given. `options` are those of `Config` that meet it.
    """

    what: str
    lacks: Callable[[Run], object]
    reason: str | Callable[[Run], str] = ""
    status: Literal["skipped", "inconclusive"] = "skipped"
    culprit: Culprit | None = None
    options: Mapping[str, object] = frozendict()


def obstacle(scenario: Scenario, target: Target, facts: AgentFacts, *, fills_disk: bool) -> Abandon | None:
    run = Run(target, facts, fills_disk)
    if (need := next((need for need in needs_of(scenario) if need.lacks(run)), None)) is None:
        return None
    reason = need.reason(run) if callable(need.reason) else need.reason
    return Abandon(reason or f"It needs {need.what}.", need.status, need.culprit)


def needs_of(scenario: Scenario) -> Iterator[Need]:
    """The needs, with those that skip the scenario ahead of those that leave it inconclusive."""
    actions = scenario.actions()
    yield from _of_the_run(scenario, actions)
    yield from _of_recoveries([action for action in actions if isinstance(action, steps.Recover)])
    yield from _of_the_agent(actions)
    yield from _to_carry_out(actions)


def needs_store(actions: Sequence[steps.Action]) -> bool:
    """Whether a fault needs the store in the sandbox. A full disk does: it cannot harm a store that is elsewhere."""
    return any(isinstance(a, steps.StoreFault) or (isinstance(a, steps.Turn) and a.disk_full) for a in actions)


def _needs_records(action: steps.Action) -> bool:
    """Whether the store must be readable for it. Only the content tells metadata from a key, or from messages."""
    is_part = isinstance(action, steps.DamageFiles) and action.of != "transcript"
    return is_part or isinstance(action, steps.Damage | steps.Cut)


def _of_the_run(scenario: Scenario, actions: list[steps.Action]) -> Iterator[Need]:
    faults = [getattr(action, "by", None) for action in actions]
    kinds = {type(action) for action in actions}
    for able in map(transports_with, faults):
        if 0 < len(able) < len(TRANSPORT_FAULTS):
            yield Need(f"--transport {' or '.join(able)}", partial(_is_not_over, able), options={"transport": able[0]})
    if steps.Retry in kinds or "http-lose-202" in faults:
        yield Need("--protocol 2", lambda run: run.target.protocol < 2, options={"protocol": 2})
    moves = any(isinstance(action, steps.Recover) and action.cwd == "moved" for action in actions)
    if scenario.needs_process or needs_store(actions) or moves or set(faults) & set(get_args(ProcessFault)):
        yield Need("the agent's process or files, which --url does not give", lambda run: run.target.url)
    if any(map(_needs_message_files, actions)):
        yield Need("messages that are kept in files, and not only in a service", _is_only_in_service, IN_SERVICE)
    if steps.Upgrade in kinds:
        yield Need("--previous", lambda run: not run.target.previous, options={"previous": "COMMAND"})


def _of_recoveries(recoveries: list[steps.Recover]) -> Iterator[Need]:
    if not all(recovery.replay for recovery in recoveries):
        yield _claim("session/resume", lambda run: not run.facts.capabilities.resume)
    if any(recovery.by or recovery.slow_reader for recovery in recoveries):
        yield _claim("session/load", lambda run: not run.facts.capabilities.load, ", so there is no replay to disturb")
    if any(recovery.elsewhere for recovery in recoveries):
        reason = "The profile's launch_dir fixes where the agent starts."
        yield Need("a profile with no launch_dir", lambda run: run.target.profile.launch_dir, reason)


def _of_the_agent(actions: list[steps.Action]) -> Iterator[Need]:
    turns = [action for action in actions if isinstance(action, steps.Turn)]
    adds_server = any(map(_adds_server, actions))
    compares_requests = adds_server or any(isinstance(action, steps.Configure | steps.Clear) for action in actions)
    if needs_store(actions) or compares_requests or any(map(_needs_script, turns)):
        yield Need("the scripted model", lambda run: run.target.model == "own")
    calls = (step for step in actions if isinstance(step, steps.SessionMethod))
    methods = [method_of(step) for step in calls if not getattr(step, "optional", False)]
    for method in methods + ["close" for turn in turns if turn.by == "close-session"]:
        yield _claim(f"session/{method}", partial(_does_not_claim, method))
    for table in ("subagent", "plan"):
        if any(getattr(turn, table) for turn in turns):
            what, hint = f"[{table}] in the profile", "`acp-recovery doctor` suggests one if the agent has such a tool."
            yield Need(what, partial(_has_no_table, table), f"It needs {what}. {hint}")
    if adds_server:
        yield Need(
            "an agent that offers the model the tools of the client's MCP servers",
            lambda run: run.target.profile.tool or not run.facts.capabilities.stdio_mcp,
            "The agent does not offer the model the tools of the client's MCP servers.",
        )
    if any("huge-image" in turn.attach for turn in turns):
        yield _claim("images", lambda run: not run.facts.capabilities.images)
    if any(turn.at == "permission" for turn in turns):
        yield Need(
            "an agent that asks for permission to run the test tool",
            lambda run: run.facts.tool_works and not run.facts.asks_permission,
            "The agent does not ask for permission to run the test tool.",
        )


def _to_carry_out(actions: list[steps.Action]) -> Iterator[Need]:
    turns = [action for action in actions if isinstance(action, steps.Turn)]
    if any(turn.disk_full for turn in turns):
        reason = "It needs a mount namespace or seccomp, and this machine allows neither."
        what = "a machine that allows a mount namespace or seccomp"
        yield Need(what, lambda run: not run.fills_disk, reason, culprit="machine")
    if needs_store(actions):
        records = any(map(_needs_records, actions))
        yield Need(
            f"a store that the suite can {'read as records' if records else 'find'}, in the sandbox or through [store]",
            lambda run: run.facts.store_problem and (records or not run.facts.opaque_store),
            lambda run: run.facts.store_problem,
            "inconclusive",
        )
    runs_tool = "an agent that runs the test tool when the scripted model calls it"
    aims_at_tool = any(map(_aims_at_tool, actions))
    if aims_at_tool or any(map(_adds_server, actions)):
        yield Need(runs_tool, lambda run: not run.facts.tool_works, NO_TOOL, "inconclusive")
    elif any(turn.tools and not turn.may_fail for turn in turns):
        # Such a scenario is worth running for its findings, so only its end shows whether this was met.
        yield Need(runs_tool, lambda run: False)
    if aims_at_tool:
        yield Need(
            "an agent that gives the model a tool's result",
            lambda run: run.facts.withholds_results,
            "The model never gets a tool's result, even with no fault, so there is none to recover.",
            "inconclusive",
        )


def check_tool_ran(turns: Sequence[steps.Turn], recorder: Recorder) -> None:
    """At the end of a scenario: abandon it if it called for the test tool, and that never ran."""
    tool_ran = any(isinstance(event, ToolEntered) for event in recorder.events)
    if not tool_ran and any(turn.tools and not turn.may_fail for turn in turns):
        raise Abandon(recorder.missed or NO_TOOL)


def _claim(name: str, lacks: Callable[[Run], object], so: str = "") -> Need:
    return Need(f"an agent that claims {name}", lacks, f"The agent does not claim {name}{so}.")


def _is_not_over(transports: list[TransportName], run: Run) -> bool:
    return run.target.transport not in transports


def _does_not_claim(method: str, run: Run) -> bool:
    return method not in run.facts.capabilities.methods


def _has_no_table(table: str, run: Run) -> bool:
    return getattr(run.target.profile, table) is None


def _is_only_in_service(run: Run) -> bool:
    export = run.facts.export
    return export is not None and export.place == "service" and not export.beside_files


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
