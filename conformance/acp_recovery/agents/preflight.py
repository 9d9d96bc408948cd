"""An agent's preflight: one short conversation that shows what the agent can do, or why no scenario could run."""

from collections.abc import Iterator
from pathlib import Path

from acp_recovery.agents.diagnosis import diagnose, initialize_response
from acp_recovery.agents.store_facts import LAST_TURN, store_found, to_try_next, with_store_facts
from acp_recovery.agents.tool_advice import refusals_in, tool_advice
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.expected import remembered_in
from acp_recovery.history.notices import notices
from acp_recovery.model.recording import system_prompt_in
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.requests import read_capabilities
from acp_recovery.scenario import steps
from acp_recovery.scenario.markers import labels_in
from acp_recovery.subject import Preflight

PREFLIGHT = steps.Scenario(
    id="preflight", level="restart", step=(steps.Converse(), steps.Stop(), steps.Recover(), steps.Turn())
)
# Long enough for a first start on a busy machine, and soon enough for a command that will never answer.
PREFLIGHT_TIMEOUT = 30.0

# With this many modules to compile at each start, it pays to compile all of them once, into the cache.
_MANY_MODULES = 25
_DOCTOR = "`acp-recovery doctor` shows what the suite can reach."
_UNCONFINED = (
    "Nothing on this machine can keep the agent's writes in the sandbox, and its store was not found there. A run "
    "could fill or damage your real sessions. Under [env] or [files] in a profile, have it keep them under ${home}, "
    "unencrypted. On a throwaway machine, --writable / runs it as it is."
)


def read_preflight(history: ev.History, target: Target, cache: Path, *, unconfined: bool) -> Preflight:
    view = AgentView(history)
    facts = with_store_facts(_facts(view), view, cache)
    if failure := helper_failure(view):
        return Preflight(history, facts, failure.reason)
    if (problem := diagnose(view, facts, target)) is None:
        refusal = ev.refusal_in(view.events)
        if unconfined and not target.url and not store_found(view, facts):
            return Preflight(history, facts, _UNCONFINED)
        if refusal and comes_back(view) is False:
            return Preflight(history, facts, f"The session did not come back. {refusal.describe()}")
        load = view.recoveries[0]
        if load.error is not None and (refused := refusals_in(view.events[load.at : load.last_at])):
            return Preflight(history, facts, f"The session did not come back. Meanwhile, {refused[-1]}")
        notes = ["" if facts.tool_works else tool_advice(view, target), refusal.describe() if refusal else ""]
        limits = [*_limits(target, facts), *filter(None, notes)]
        return Preflight(history, facts, "", limits, to_try_next=to_try_next(view, facts, target))
    hint = f" {_DOCTOR}" if problem.milestone in ("model", "turn", "restart") else ""
    return Preflight(history, facts, f"{problem.advice}{hint}\n{problem.evidence}".strip())


def helper_failure(view: AgentView) -> ev.Abandoned | None:
    """How a command under [[service]] or [store] failed, if one did."""
    return next((e for e in view.events if isinstance(e, ev.Abandoned) and e.culprit in ("service", "store")), None)


def _facts(view: AgentView) -> ev.AgentFacts:
    asked = [event for event in view.events if isinstance(event, ev.ModelAsked) and event.reply is not None]
    faults = [event.kind for event in view.events if isinstance(event, ev.Fault)]
    usual: set[str] = set()
    for recovery in view.recoveries[:1]:
        usual = notices(
            recovery.between(recovery.at, recovery.turns[0].until if recovery.turns else recovery.until),
            recovery.result,
        )
    return ev.AgentFacts(
        capabilities=read_capabilities(dig(initialize_response(view), "result")),
        dialect=asked[-1].dialect if asked else "",
        offers_tools=any(request.tools for request in asked),
        system_prompt=next((system_prompt_in(request.parts) for request in asked if request.tools), ""),
        tool_works=any(view.runs.values()),
        withholds_results=any(view.runs.values())
        and not any(label.kind == "result" for each in asked for part in each.parts for label in labels_in(part.text)),
        asks_permission=any(turn.asked_permission for turn in view.turns),
        ends_with_input="terminate" not in faults,
        compiles_python=any(isinstance(e, ev.WriteRefused) and e.compiled >= _MANY_MODULES for e in view.events),
        stray_updates=view.stray_updates,
        usual_notices=frozenset(usual),
    )


def comes_back(view: AgentView) -> bool | None:
    """Whether the first recovery brought the session back. With no replay and no scripted model, that is not known."""
    recovery = view.recoveries[0]
    if recovery.succeeded and not recovery.replays and not any(turn.scripted for turn in view.turns):
        return None
    return recovery.succeeded and bool(remembered_in(recovery, LAST_TURN))


def _limits(target: Target, facts: ev.AgentFacts) -> Iterator[str]:
    if target.model == "own":
        yield "The agent kept its own model, so this covers the wire only: the context rules were not exercised."
    if not facts.capabilities.load:
        yield "The agent offers resume and no load. Recovery was by resume, so the replay rules were not exercised."
    if target.url:
        yield "The agent was already running, so faults that need its process or its files were skipped."
