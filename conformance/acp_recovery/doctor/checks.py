"""Reads a preflight into a list of answers, each "no" with what to do about it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import msgspec
import tomlkit

from acp_recovery.agents.diagnosis import Milestone, diagnose, stray_advice
from acp_recovery.agents.preflight import comes_back, helper_failure
from acp_recovery.agents.store_facts import LAST_TURN
from acp_recovery.agents.tool_advice import as_toml, refusals_in, refused_call, suggest_shell, tools_offered
from acp_recovery.config.target import Target
from acp_recovery.doctor.tools import suggest_own_tools
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.expected import remembered_in
from acp_recovery.model import tool
from acp_recovery.text import excerpt, listed, nearest

Answer = Literal["yes", "no", "-", "note"]

_MILESTONES: tuple[Milestone, ...] = get_args(Milestone)
_TITLES = ("Starts", "Speaks ACP", "Claims recovery", "Opens a session", "Calls the model", "Finishes a turn")
_SERVICES = "Services run"
_TOOL, _RETURN, _STORE = "Runs the test tool", "Brings a session back", "Store found"


class Check(NamedTuple):
    """One line of the output. The answer "-" means that the check was not reached, or does not apply."""

    title: str
    answer: Answer
    detail: str = ""
    advice: str = ""


def checks_of(view: AgentView, facts: ev.AgentFacts, target: Target) -> list[Check]:
    if (failure := helper_failure(view)) and failure.culprit == "service":
        unreached = (Check(title, "-") for title in (*_TITLES, _TOOL, _RETURN, _STORE))
        return [Check(_SERVICES, "no", advice=failure.reason), *unreached]
    problem = diagnose(view, facts, target)
    reached = len(_MILESTONES) if problem is None else _MILESTONES.index(problem.milestone)
    names = [service.title for service in target.services]
    checks = [Check(_SERVICES, "yes", listed(names))] if names else []
    checks += [_passed(milestone, facts, target) for milestone in _MILESTONES[:reached]]
    if problem is None:
        checks += [_tool(view, facts, target), _return(view), _store(view, facts, target)]
        return [*checks, *_notes(view, facts, target)]
    checks.append(Check(_TITLES[reached], "no", advice=f"{problem.advice}\n{problem.evidence}".strip()))
    return checks + [Check(title, "-") for title in (*_TITLES[reached + 1 :], _TOOL, _RETURN, _STORE)]


def _passed(milestone: Milestone, facts: ev.AgentFacts, target: Target) -> Check:
    title, can = _TITLES[_MILESTONES.index(milestone)], facts.capabilities
    if milestone == "model" and target.model == "own":
        return Check(title, "-", "it keeps its own, so a run covers the wire only")
    claims = [name for name, claimed in (("load", can.load), ("resume", can.resume)) if claimed]
    details = {
        "start": excerpt(f"{can.name} {can.release}", 80),
        "version": f"v{target.protocol} over {target.transport}",
        "claims": " and ".join(claims) + ("" if can.load else " alone, so the replay rules will not be exercised"),
        "session": f"after authenticate with {target.profile.auth_method}" if target.profile.auth_method else "",
        "model": f"in the {facts.dialect} dialect" if facts.dialect else "with side requests only",
    }
    return Check(title, "yes", details.get(milestone, ""))


def _tool(view: AgentView, facts: ev.AgentFacts, target: Target) -> Check:
    shell, offered = target.profile.tool, tools_offered(view)
    if target.model == "own":
        return Check(_TOOL, "-", "only the scripted model calls it")
    if facts.withholds_results:
        return Check(_TOOL, "no", "it ran, and the model never got its result", "Give the model what a tool returns.")
    if facts.tool_works:
        route = f"through its tool {shell.name}" if shell else "over MCP"
        route += " in the client's terminal" * any(isinstance(event, ev.TerminalExited) for event in view.events)
        return Check(_TOOL, "yes", f"{route}, {'after' if facts.asks_permission else 'without'} asking for permission")
    requests = [request for turn in view.turns for _, request in turn.main_requests]
    if refusal := refused_call(view):
        advice = "Check tool.arguments, and under [env] or [files] turn off what the agent adds to a command."
        return Check(_TOOL, "no", "the client's terminal refused its command", f"{refusal}\n{advice}")
    if offered is None or any(request.offers_test_tool for request in requests):
        results = [part.text for request in requests for part in request.parts if part.kind == "result"]
        said = f"\nThe model was told: {excerpt(results[0])}" if results else ""
        advice = (
            "Under [env] or [files], let the agent run it, and turn off any sandbox of its own that blocks loopback. "
            + ("Check tool.arguments too." if shell else f'It is the tool "{tool.NAME}" of the server "{tool.SERVER}".')
        )
        return Check(_TOOL, "no", "the model called it, and it never ran", advice + said)
    if not offered.schemas:
        advice = "Under [env] or [files], tell the agent that this model can call tools."
        return Check(_TOOL, "no", "the model was offered no tool at all", advice)
    if shell is not None:
        detail, advice = f"the model was offered no tool named {shell.name}", nearest(shell.name, offered.schemas)
    elif offered.listed:
        detail = "the agent listed it over MCP, and did not offer it to the model"
        advice = "Under [env] or [files], turn off tool search, deferred tools or code mode."
    else:
        detail, advice = "the agent did not list the MCP server of the session", ""
    if (suggested := suggest_shell(view)) is not None:
        table = as_toml(suggested, target)
        advice += f" {'Or use' if advice else 'Use'} its shell tool, with this in the profile:\n\n{table}"
    else:
        names = excerpt(", ".join(offered.schemas), 600)
        advice += f" If one of its tools runs a shell command, name it in a [tool] table. It offered: {names}"
    return Check(_TOOL, "no", detail, advice.strip())


def _return(view: AgentView) -> Check:
    recovery, came_back = view.recoveries[0], comes_back(view)
    if came_back:
        places = " and the ".join(sorted(remembered_in(recovery, LAST_TURN), reverse=True))
        return Check(_RETURN, "yes", f"by {recovery.method}, in the {places}")
    if came_back is None:
        return Check(_RETURN, "-", "with no replay and its own model, the suite cannot see what it remembers")
    outcome = "succeeded, with no trace of the last turn" if recovery.succeeded else "was not answered"
    if recovery.error is not None:
        outcome = f"failed: {excerpt(recovery.error.message)}"
    advice = (
        "If the agent saves sessions only when told to, tell it under [env] or [files]. "
        "Otherwise this is a defect, which `acp-recovery run --scenario restart-clean` reports."
    )
    if refusal := ev.refusal_in(view.events):
        advice = refusal.describe()
    return Check(_RETURN, "no", f"{recovery.method} {outcome}", advice)


def _store(view: AgentView, facts: ev.AgentFacts, target: Target) -> Check:
    if target.url:
        return Check(_STORE, "-", "--url gives no files, so store faults are skipped")
    if target.store and target.model == "own":
        return Check(_STORE, "-", "only the scripted model's answers can be damaged, so [store] is not used")
    if failure := helper_failure(view):
        return Check(_STORE, "no", advice=failure.reason)
    if not remembered_in(view.recoveries[0], LAST_TURN):
        return Check(_STORE, "-", "a session must come back first")
    if facts.store_problem and not facts.opaque_store and (target.store or target.services):
        return Check(_STORE, "no", advice=f"{facts.store_problem}\nUntil then store faults are inconclusive.")
    if facts.store_problem and not facts.opaque_store:
        advice = (
            f"{facts.store_problem}\nUnder [env] or [files], have the agent keep its sessions under ${{home}}. "
            "Until then store faults are inconclusive: run with --level restart."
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
        yield Check("Stray requests", "note", f"{listed(strays)}, answered with 404", stray_advice(view))
    if side_requests:
        yield Check("Side requests", "note", f"{side_requests}, such as for a title; they are answered and not judged")
    if facts.tool_works and tools_offered(view) is not None:
        advice = "Each such turn is played again. If the agent can wait for its MCP servers, tell it to."
        yield Check("Late test tool", "note", "a turn began before the MCP server was ready", advice)
    for table, own in suggest_own_tools(view, target).items():
        advice = f"To test it, add this to the profile:\n\n{tomlkit.dumps({table: msgspec.to_builtins(own)})}"
        yield Check(f"A {table} tool", "note", f"the model was offered {own.name}", advice.strip())
    if facts.stores_in_cache:
        yield Check("Sessions in the cache", "note", "so each scenario gets an empty XDG_CACHE_HOME")
    if not facts.ends_with_input and not target.listens:
        yield Check("Outlives its stdin", "note", "so each restart ends with SIGTERM")
    if view.invalid_messages:
        advice = "This will break wire-valid. If it is a banner or a log, turn it off under [env] or [files]."
        yield Check("Not JSON-RPC", "note", excerpt(view.invalid_messages[0][1]), advice)
