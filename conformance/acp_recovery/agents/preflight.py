"""An agent's preflight: one short conversation that shows what the agent can do, or why no scenario could run."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.agents.diagnosis import diagnose, initialize_response
from acp_recovery.agents.export_proof import NOT_EXPORTED
from acp_recovery.agents.rollback import was_rolled_back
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
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.stores.search import on_disk
from acp_recovery.subject import Preflight

PREFLIGHT = steps.Scenario(
    id="preflight", level="restart", step=(steps.Converse(), steps.Stop(), steps.Recover(), steps.Turn())
)
# Long enough for a first start on a busy machine, and soon enough for a command that will never answer.
PREFLIGHT_TIMEOUT = 30.0

# Not the first prompt, which may live on as the session's title.
LAST_TURN = 4
_TURNS_IN_A_STORE = 3
# With this many modules to compile at each start, it pays to compile all of them once, into the cache.
_MANY_MODULES = 25
_DOCTOR = "`acp-recovery doctor` shows what the suite can reach."
_USE_STORE = " If the store is a database server, give a profile [[service]] and [store]."
_NO_STORE = (
    "No file under the agent's HOME or working directory holds the conversation, so there is no record to damage."
) + _USE_STORE
_NOT_THE_STORE = (
    "The conversation came back after the files that hold it were removed, so those are logs and not the store. "
    "The store may be outside the agent's HOME and working directory."
) + _USE_STORE
_UNREADABLE = "The suite reads JSON Lines, JSON and SQLite, plain or in gzip or zstd, and the store is none of those."
_OPAQUE = (
    "So no single record can be damaged. To reach level damage, add [store] to a profile, with commands that turn the "
    "store into JSON Lines and back."
)
_UNCONFINED = (
    "Nothing on this machine can keep the agent's writes in the sandbox, and its store was not found there. A run "
    "could fill or damage your real sessions. Under [env] or [files] in a profile, have it keep them under ${home}, "
    "unencrypted. On a throwaway machine, --writable / runs it as it is."
)
_UNPROVEN = "The store could not be put to the test, because an undamaged session did not come back."


def read_preflight(history: ev.History, target: Target, cache: Path, *, unconfined: bool) -> Preflight:
    view = AgentView(history)
    facts = _facts(view, cache)
    if failure := helper_failure(view):
        return Preflight(history, facts, failure.reason)
    if (problem := diagnose(view, facts, target)) is None:
        refusal = ev.refusal_in(view.events)
        if unconfined and not target.url and not _store_found(view, facts):
            return Preflight(history, facts, _UNCONFINED)
        if refusal and comes_back(view) is False:
            return Preflight(history, facts, f"The session did not come back. {refusal.describe()}")
        load = view.recoveries[0]
        if load.error is not None and (refused := refusals_in(view.events[load.at : load.last_at])):
            return Preflight(history, facts, f"The session did not come back. This may be why: {refused[-1]}")
        notes = ["" if facts.tool_works else tool_advice(view, target), refusal.describe() if refusal else ""]
        limits = [*_limits(target, facts), *filter(None, notes)]
        return Preflight(history, facts, "", limits, to_try_next=_to_try_next(view, facts, target))
    hint = f" {_DOCTOR}" if problem.milestone in ("model", "turn") else ""
    return Preflight(history, facts, f"{problem.advice}{hint}\n{problem.evidence}".strip())


def helper_failure(view: AgentView) -> ev.Abandoned | None:
    """How a command under [[service]] or [store] failed, if one did."""
    return next((e for e in view.events if isinstance(e, ev.Abandoned) and e.culprit in ("service", "store")), None)


def _facts(view: AgentView, cache: Path) -> ev.AgentFacts:
    asked = [event for event in view.events if isinstance(event, ev.ModelAsked) and event.reply is not None]
    faults = [event.kind for event in view.events if isinstance(event, ev.Fault)]
    usual: set[str] = set()
    for recovery in view.recoveries[:1]:
        usual = notices(
            recovery.between(recovery.at, recovery.turns[0].until if recovery.turns else recovery.until),
            recovery.result,
        )
    in_cache = any(on_disk(cache, Label(kind, LAST_TURN)) for kind in ("user", "answer"))
    store_problem, store_in_sandbox = _store_test(view)
    tested = next((event for event in view.events if isinstance(event, ev.ExportTested)), ev.ExportTested())
    if tested.export and store_problem in (_NO_STORE, _NOT_THE_STORE):
        store_problem = NOT_EXPORTED
    store_problem = tested.problem or store_problem
    export = None if store_problem else tested.export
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
        stores_in_cache=view.header.facts.stores_in_cache or in_cache,
        compiles_python=any(isinstance(e, ev.WriteRefused) and e.compiled >= _MANY_MODULES for e in view.events),
        store_problem=store_problem,
        opaque_store=export.place == "opaque" if export else view.header.facts.opaque_store and store_in_sandbox,
        stray_updates=view.stray_updates,
        store_in_sandbox=store_in_sandbox and not tested.export,
        usual_notices=frozenset(usual),
        export=export,
    )


def _store_test(view: AgentView) -> tuple[str, bool]:
    """Why the store cannot be damaged, if so, and whether the whole conversation went with the files that held it."""
    unread = " ".join(seen.text for seen in view.store_seen[:1])
    if view.header.facts.opaque_store:
        if was_rolled_back(view):
            return f"{unread or _UNREADABLE} {_OPAQUE}", True
        return view.header.facts.store_problem, False
    wipes = [(at, e) for at, e in enumerate(view.events) if isinstance(e, ev.Fault) and e.kind == "wipe"]
    if not wipes:
        return _UNPROVEN, False
    at, wipe = wipes[0]
    if unread:
        return unread, False
    # An index has a session's title and its latest words, and no session loads without it. Still it is not the store.
    if len({label.turn for change in wipe.changes for label in change.held if label.turn}) < _TURNS_IN_A_STORE:
        return _NO_STORE, False
    before = {place for recovery in view.recoveries if recovery.at < at for place in remembered_in(recovery, LAST_TURN)}
    after = {place for recovery in view.recoveries if recovery.at > at for place in remembered_in(recovery, LAST_TURN)}
    if not before:
        return _UNPROVEN, False
    return "" if before - after else _NOT_THE_STORE, not after


def _store_found(view: AgentView, facts: ev.AgentFacts) -> bool:
    """Whether files in the sandbox held the conversation. A store in the cache gets a second preflight to show that."""
    searched = any(isinstance(event, ev.Fault) and event.kind == "wipe" for event in view.events)
    in_cache = facts.stores_in_cache and not view.header.facts.stores_in_cache
    return in_cache or facts.opaque_store or (searched and facts.store_problem in ("", _UNPROVEN))


def _to_try_next(view: AgentView, facts: ev.AgentFacts, target: Target) -> ev.AgentFacts | None:
    """What another preflight is to assume, if this one leaves a place or a form of the store to try."""
    assumed = view.header.facts
    # Such an agent gets a cache in its sandbox, and that changes what the preflight shows.
    if facts.stores_in_cache and not assumed.stores_in_cache:
        return ev.AgentFacts(stores_in_cache=True)
    if target.store or any(isinstance(event, ev.ExportTested) for event in view.events):
        return None
    if facts.store_problem not in ("", _UNPROVEN) and not assumed.opaque_store and target.model == "scripted":
        return replace(assumed, opaque_store=True, store_problem=facts.store_problem)
    return None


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
