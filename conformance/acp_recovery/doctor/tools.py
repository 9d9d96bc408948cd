"""Finds, among the tools that an agent offered the model, a shell, a subagent's tool and a plan's."""

import re

import msgspec

from acp_recovery.config.profile import OwnTool
from acp_recovery.config.target import Target
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import ToolsOffered
from acp_recovery.model.fitting import fit
from acp_recovery.protocol.jsonrpc import Json, dig

# The likeliest first.
_SHELL_NAMES = (r"bash|sh|shell", r".*(bash|shell|terminal).*", r".*(exec|command|cmd).*", r"run.*")
_COMMAND_ARGUMENTS = ("command", "cmd", "commandline", "command_line", "commands", "script")
_OTHER_SHELLS = re.compile(r"powershell|python|script|sql|kill|stop|output|status|stdin", re.IGNORECASE)
_SUBAGENT_NAMES = re.compile(
    r"(spawn|invoke|run|delegate|start)?_?(to_)?(sub_?agent|agent|task)|delegate", re.IGNORECASE
)
_PROMPT_ARGUMENTS = ("prompt", "task", "goal", "message", "instructions", "objective", "text")
_PLAN_NAMES = re.compile(r"(write|update|set)?_?(todos?|plan)_?(write|list)?", re.IGNORECASE)
_TEXT_ARGUMENTS = ("content", "step", "description", "title", "text")


def tools_offered(view: AgentView) -> ToolsOffered | None:
    """What the model was offered when the test tool was missing."""
    return next((event for event in view.events if isinstance(event, ToolsOffered) and not event.has_test_tool), None)


def suggest_shell(view: AgentView) -> OwnTool | None:
    offered = tools_offered(view)
    return None if offered is None or any(view.runs.values()) else shell_among(offered.schemas)


def as_table(shell: OwnTool, target: Target) -> Json:
    """The part of a profile that names this tool. An agent may ignore mcpServers only when it listens."""
    table = {"tool": msgspec.to_builtins(shell)}
    return {"ws": table} if target.listens else table


def shell_among(schemas: dict[str, Json]) -> OwnTool | None:
    """The likeliest shell tool, with only its command. The scripted model fills in the other required arguments."""
    for pattern in _SHELL_NAMES:
        for name, schema in schemas.items():
            fits = re.fullmatch(pattern, name, re.IGNORECASE) and not _OTHER_SHELLS.search(name)
            if fits and (arguments := _command_argument(schema)):
                return OwnTool(name, arguments)
    return None


def _command_argument(schema: Json) -> Json:
    properties = dig(schema, "properties")
    spelled = {name.lower(): name for name in properties} if isinstance(properties, dict) else {}
    for name in (spelled[usual] for usual in _COMMAND_ARGUMENTS if usual in spelled):
        if str(dig(properties, name, "type")).lower() != "array":
            return {name: "${script}"}
        return {name: ["${script}"] if name.lower() == "commands" else ["sh", "-c", "${script}"]}
    return {}


def suggest_own_tools(view: AgentView, target: Target) -> dict[str, OwnTool]:
    """The tables [subagent] and [plan], where the profile lacks one and the model was offered such a tool."""
    offers = (event for event in view.events if isinstance(event, ToolsOffered))
    schemas = {name: schema for offer in offers for name, schema in offer.schemas.items()}
    found = {"subagent": subagent_among(schemas), "plan": plan_among(schemas)}
    return {table: tool for table, tool in found.items() if tool and getattr(target.profile, table) is None}


def subagent_among(schemas: dict[str, Json]) -> OwnTool | None:
    for name in filter(_SUBAGENT_NAMES.fullmatch, schemas):
        if argument := _string_among(schemas[name], _PROMPT_ARGUMENTS):
            return OwnTool(name, {argument: "${prompt}"})
    return None


def plan_among(schemas: dict[str, Json]) -> OwnTool | None:
    """The tool that takes a list of entries, with one entry that fits its schema, or else one that takes a text."""
    for name in filter(_PLAN_NAMES.fullmatch, schemas):
        properties = dig(schemas[name], "properties")
        for argument, schema in properties.items() if isinstance(properties, dict) else ():
            items = dig(schema, "items")
            # A status is often a free string, and this is its usual first value.
            if (text := _string_among(items, _TEXT_ARGUMENTS)) and isinstance(entry := fit(items, "pending"), dict):
                return OwnTool(name, {argument: [entry | {text: "${text}"}]})
        if text := _string_among(schemas[name], _TEXT_ARGUMENTS):
            return OwnTool(name, {text: "${text}"})
    return None


def _string_among(schema: object, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if "string" in str(dig(schema, "properties", name, "type")).lower()), None)
