"""Whether the test tool ran, and if not, where on its way it was lost."""

from acp_recovery.agents.tool_advice import as_toml, refused_call, suggest_shell, tools_offered
from acp_recovery.config.target import Target
from acp_recovery.doctor.check import Check
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.model import tool
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.protocol.requests import permission_answer
from acp_recovery.text import excerpt, nearest

TOOL = "Runs the test tool"


def tool_check(view: AgentView, facts: ev.AgentFacts, target: Target) -> Check:
    if target.model == "own":
        return Check(TOOL, "-", "only the scripted model calls it")
    if facts.withholds_results:
        detail = "it ran, and no request to the model held its result"
        return Check(TOOL, "no", detail, "Give the model what a tool returns.")
    if facts.tool_works:
        route = f"through its tool {shell.name}" if (shell := target.profile.tool) else "over MCP"
        route += " in the client's terminal" * any(isinstance(event, ev.TerminalExited) for event in view.events)
        return Check(TOOL, "yes", f"{route}, {'after' if facts.asks_permission else 'without'} asking for permission")
    if any(turn.calls for turn in view.turns):
        return Check(TOOL, "no", *_not_run(view, target))
    return Check(TOOL, "no", *_not_called(view, facts, target))


def _not_run(view: AgentView, target: Target) -> tuple[str, str]:
    shell = target.profile.tool
    if refusal := refused_call(view):
        advice = "If the agent adds something to a command, turn that off under [env] or [files]."
        detail = "the model called it, and the suite refused what the agent then asked for"
        return detail, f"{refusal}\n{'Check tool.arguments. ' * bool(shell)}{advice}"
    if _denied_permission(view):
        advice = "The suite allows only a request that names the test tool, or no other command, file or address."
        return "the model called it, and the suite did not give the permission that the agent asked for", advice
    requests = [request for turn in view.turns for _, request in turn.main_requests]
    results = [part.text for request in requests for part in request.parts if part.kind == "result"]
    advice = (
        "If a policy of the agent forbids it, or a sandbox of its own blocks loopback, turn that off under [env] or "
        "[files]. " + ("Check tool.arguments too." if shell else f'It is the tool "{tool.NAME}" of "{tool.SERVER}".')
    )
    said = f"\nThe model was told: {excerpt(results[0])}" if results else ""
    return "the model called it, and it never ran", advice + said


def _denied_permission(view: AgentView) -> bool:
    asked: dict[str, Json] = {}
    for event in view.events:
        if isinstance(event, ev.Received) and event.message.get("method") == "session/request_permission":
            asked[repr(event.message.get("id"))] = event.message
        elif isinstance(event, ev.Sent) and (outcome := dig(event.message, "result", "outcome")):
            request = asked.get(repr(event.message["id"]))
            if request and outcome == permission_answer(request.get("params"), allow=False)["outcome"]:
                return True
    return False


def _not_called(view: AgentView, facts: ev.AgentFacts, target: Target) -> tuple[str, str]:
    shell, offered = target.profile.tool, tools_offered(view)
    requests = [request for turn in view.turns for _, request in turn.asked]
    if any(request.offers_test_tool for request in requests):
        advice = "Have the agent offer it in each turn. If it can wait for its MCP servers, tell it to."
        return "the model was offered it, but not in a turn that has a call", advice
    if not any(request.tools for request in requests):
        advice = "If the agent has tools, tell it under [env] or [files] that this model can call them."
        return "the model was offered no tool at all", f"{advice} Scenarios that need the tool are inconclusive."
    if offered is None:
        return "the model was offered no tool in the turns that have a call", "Have the agent offer it in each turn."
    advice = ""
    if shell is not None:
        detail, advice = f"the model was offered no tool named {shell.name}", nearest(shell.name, offered.schemas)
    elif not facts.capabilities.stdio_mcp:
        detail = "the agent does not claim MCP servers over stdio, so it was given none"
    elif offered.listed:
        detail = "the agent listed it over MCP, and offered the model no tool of that name"
        advice = "If it has tool search, deferred tools or code mode, turn that off under [env] or [files]."
    else:
        detail = "the agent asked the model without having listed the tools of the session's MCP server"
    if (suggested := suggest_shell(view)) is not None:
        table = as_toml(suggested, target)
        advice += f" Its tool {suggested.name} looks like a shell. To use that, put this in the profile:\n\n{table}"
    else:
        names = excerpt(", ".join(offered.schemas), 600)
        advice += f" If one of its tools runs a shell command, name it in a [tool] table. It offered: {names}"
    return detail, advice.strip()
