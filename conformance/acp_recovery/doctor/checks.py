"""Reads a preflight into a list of answers, each "no" with what to do about it."""

from collections.abc import Iterator

import msgspec
import tomlkit

from acp_recovery.agents.diagnosis import Milestone, diagnose, stray_advice
from acp_recovery.agents.preflight import comes_back, helper_failure
from acp_recovery.agents.tool_advice import refusals_in, tools_offered
from acp_recovery.config.target import Target
from acp_recovery.doctor.check import Check
from acp_recovery.doctor.return_check import RETURN, return_check
from acp_recovery.doctor.tool_check import TOOL, tool_check
from acp_recovery.doctor.tools import suggest_own_tools
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.text import excerpt, listed

_TITLES: dict[Milestone, str] = {
    "start": "Starts",
    "version": "Speaks ACP",
    "claims": "Claims recovery",
    "session": "Opens a session",
    "model": "Calls the model",
    "turn": "Finishes its turns",
}
_SERVICES, _STORE = "Services run", "Store found"
_END_WITH_STDIN = "That breaks no rule, but slows a run. To avoid it, close MCP servers and exit when stdin ends."
_ALL_TITLES = (*_TITLES.values(), TOOL, RETURN, _STORE)


def checks_of(view: AgentView, facts: ev.AgentFacts, target: Target) -> list[Check]:
    if (failure := helper_failure(view)) and failure.culprit == "service":
        return [Check(_SERVICES, "no", advice=failure.reason), *_unreached(0)]
    problem = diagnose(view, facts, target)
    advice = f"{problem.advice}\n{problem.evidence}".strip() if problem else ""
    if problem and problem.milestone == "suite":
        return [Check("The suite runs", "no", advice=advice), *_unreached(0)]
    names = [service.title for service in target.services]
    checks = [Check(_SERVICES, "yes", listed(names))] if names else []
    for place, (milestone, title) in enumerate(_TITLES.items(), 1):
        if problem and problem.milestone == milestone:
            return [*checks, Check(title, "no", advice=advice), *_unreached(place)]
        checks.append(_passed(milestone, facts, target))
    checks.append(tool_check(view, facts, target))
    if problem:
        return [*checks, Check(RETURN, "no", advice=advice), Check(_STORE, "-")]
    returned = return_check(view, target)
    return [*checks, returned, _store(view, facts, target, returned), *_notes(view, facts, target)]


def _unreached(first: int) -> list[Check]:
    return [Check(title, "-") for title in _ALL_TITLES[first:]]


def _passed(milestone: Milestone, facts: ev.AgentFacts, target: Target) -> Check:
    title, can = _TITLES[milestone], facts.capabilities
    if milestone == "model" and target.model == "own":
        return Check(title, "-", "it keeps its own, so a run covers the wire only")
    claims = [name for name, claimed in (("load", can.load), ("resume", can.resume)) if claimed]
    if target.protocol > 1:
        claims = ["resume, with and without a replay"]
    details = {
        "start": excerpt(f"{can.name} {can.release}", 80) or "with no name in its answer, so reports use its command",
        "version": f"v{target.protocol} over {target.transport}",
        "claims": " and ".join(claims) + ("" if can.load else " alone, so the replay rules will not be exercised"),
        "session": f"after authenticate with {target.profile.auth_method}" if target.profile.auth_method else "",
        "model": f"in the {facts.dialect} dialect" if facts.dialect else "with side requests only",
    }
    return Check(title, "yes", details.get(milestone, ""))


def _store(view: AgentView, facts: ev.AgentFacts, target: Target, returned: Check) -> Check:
    if target.url:
        return Check(_STORE, "-", "--url gives no files, so store faults are skipped")
    if target.store and target.model == "own":
        return Check(_STORE, "-", "only the scripted model's answers can be damaged, so [store] is not used")
    if failure := helper_failure(view):
        return Check(_STORE, "no", advice=failure.reason)
    if returned.answer != "yes":
        return Check(_STORE, "-", "a session must come back first")
    if facts.store_problem and not facts.opaque_store and (target.store or target.services):
        return Check(_STORE, "no", advice=f"{facts.store_problem}\nUntil then store faults are inconclusive.")
    if facts.store_problem and not facts.opaque_store:
        advice = (
            f"{facts.store_problem}\nIf it keeps its sessions in another folder, have it keep them under ${{home}}, "
            "with [env] or [files]. Until then store faults are inconclusive: run with --level restart."
        )
        return Check(_STORE, "no", advice=advice)
    tests = [event for event in view.events if isinstance(event, ev.Fault) and event.kind != "damage"]
    changes = [change for test in tests for change in test.changes]
    changes.sort(key=lambda change: -len(change.held))
    found = listed([f"{change.path} ({change.shape})" for change in changes])
    if facts.store_problem:
        return Check(_STORE, "no", found, f"{facts.store_problem}\nUntil then, run with --level crash.")
    return Check(_STORE, "yes", found)


def _notes(view: AgentView, facts: ev.AgentFacts, target: Target) -> Iterator[Check]:
    """What will not stop a run, but may slow it or show in its findings."""
    strays = [event.request for event in view.events if isinstance(event, ev.StrayRequest)]
    side_requests = sum(isinstance(event, ev.ModelAsked) and event.aside is not None for event in view.events)
    if (refusal := ev.refusal_in(view.events)) and comes_back(view) is not False:
        yield Check("Refused writes", "note", "it tried to change files outside the sandbox", refusal.describe())
    if facts.tool_works and (refusals := refusals_in(view.events)):
        yield Check("Refused requests", "note", "it asked the client for a command or a file, and went on", refusals[0])
    if strays:
        yield Check("Stray requests", "note", f"{listed(strays)}, not served", stray_advice(view))
    if side_requests:
        yield Check("Side requests", "note", f"{side_requests} to the model beside the turns; none is judged")
    if facts.tool_works and tools_offered(view) is not None:
        wait = "" if target.profile.tool else " If the agent can wait for its MCP servers, tell it to."
        advice = f"Each such turn is played again.{wait}"
        yield Check("Late test tool", "note", "in one turn or more, the model was not offered it", advice)
    for table, own in suggest_own_tools(view, target).items():
        advice = (
            f"If it is one, add this to the profile to test it:\n\n{tomlkit.dumps({table: msgspec.to_builtins(own)})}"
        )
        yield Check(
            f"A {table} tool", "note", f"the model was offered {own.name}, which looks like one", advice.strip()
        )
    if facts.stores_in_cache:
        yield Check("Messages in the cache", "note", "so each scenario gets an empty XDG_CACHE_HOME")
    if not facts.ends_with_input and not target.listens:
        yield Check("Outlives its stdin", "note", "so each restart ends with SIGTERM", _END_WITH_STDIN)
    if view.invalid_messages:
        at, what = view.invalid_messages[0]
        is_garbage = isinstance(view.events[at], ev.Garbage)
        log = " If it is a banner or a log, turn it off under [env] or [files]." * is_garbage
        title = "Not JSON-RPC" if is_garbage else "Stray response"
        yield Check(title, "note", excerpt(what), f"This breaks wire-valid.{log}")
