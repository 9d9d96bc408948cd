"""What the preflight showed of the store: where it is, and why it cannot be damaged, if so."""

from pathlib import Path

from msgspec.structs import replace

from acp_recovery.agents.export_proof import NOT_EXPORTED
from acp_recovery.agents.rollback import was_rolled_back
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.expected import remembered_in
from acp_recovery.scenario.markers import Label
from acp_recovery.stores.search import on_disk

# Not the first prompt, which may live on as the session's title.
LAST_TURN = 4
_TURNS_IN_A_STORE = 3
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
_UNPROVEN = "The store could not be put to the test, because an undamaged session did not come back or go on."


def with_store_facts(facts: ev.AgentFacts, view: AgentView, cache: Path) -> ev.AgentFacts:
    in_cache = any(on_disk(cache, Label(kind, LAST_TURN)) for kind in ("user", "answer"))
    store_problem, store_in_sandbox = _store_test(view)
    tested = next((event for event in view.events if isinstance(event, ev.ExportTested)), ev.ExportTested())
    if tested.export and store_problem in (_NO_STORE, _NOT_THE_STORE):
        store_problem = NOT_EXPORTED
    store_problem = tested.problem or store_problem
    export = None if store_problem else tested.export
    return replace(
        facts,
        stores_in_cache=view.header.facts.stores_in_cache or in_cache,
        store_problem=store_problem,
        opaque_store=export.place == "opaque" if export else view.header.facts.opaque_store and store_in_sandbox,
        store_in_sandbox=store_in_sandbox and not tested.export,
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


def store_found(view: AgentView, facts: ev.AgentFacts) -> bool:
    """Whether files in the sandbox held the conversation. A store in the cache gets a second preflight to show that."""
    searched = any(isinstance(event, ev.Fault) and event.kind == "wipe" for event in view.events)
    in_cache = facts.stores_in_cache and not view.header.facts.stores_in_cache
    return in_cache or facts.opaque_store or (searched and facts.store_problem in ("", _UNPROVEN))


def to_try_next(view: AgentView, facts: ev.AgentFacts, target: Target) -> ev.AgentFacts | None:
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
