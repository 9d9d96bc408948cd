"""Finds, among the tools that an agent offered the model, a shell that could run the test tool."""

import re

import msgspec

from acp_recovery.config.profile import ShellTool
from acp_recovery.config.target import Target
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import ToolsOffered
from acp_recovery.protocol.jsonrpc import Json, dig

# The likeliest first.
_SHELL_NAMES = (r"bash|sh|shell", r".*(bash|shell|terminal).*", r".*(exec|command|cmd).*", r"run.*")
_COMMAND_ARGUMENTS = ("command", "cmd", "commandline", "command_line", "commands", "script")
_OTHER_SHELLS = re.compile(r"powershell|python|script|sql|kill|stop|output|status|stdin", re.IGNORECASE)


def tools_offered(view: AgentView) -> ToolsOffered | None:
    """What the model was offered when the test tool was missing."""
    return next((event for event in view.events if isinstance(event, ToolsOffered)), None)


def suggest_shell(view: AgentView) -> ShellTool | None:
    offered = tools_offered(view)
    return None if offered is None or any(view.runs.values()) else shell_among(offered.schemas)


def as_table(shell: ShellTool, target: Target) -> Json:
    """The part of a profile that names this tool. An agent may ignore mcpServers only when it listens."""
    table = {"tool": msgspec.to_builtins(shell)}
    return {"ws": table} if target.listens else table


def shell_among(schemas: dict[str, Json]) -> ShellTool | None:
    """The likeliest shell tool, with only its command. The scripted model fills in the other required arguments."""
    for pattern in _SHELL_NAMES:
        for name, schema in schemas.items():
            fits = re.fullmatch(pattern, name, re.IGNORECASE) and not _OTHER_SHELLS.search(name)
            if fits and (arguments := _command_argument(schema)):
                return ShellTool(name, arguments)
    return None


def _command_argument(schema: Json) -> Json:
    properties = dig(schema, "properties")
    spelled = {name.lower(): name for name in properties} if isinstance(properties, dict) else {}
    for name in (spelled[usual] for usual in _COMMAND_ARGUMENTS if usual in spelled):
        if str(dig(properties, name, "type")).lower() != "array":
            return {name: "${script}"}
        return {name: ["${script}"] if name.lower() == "commands" else ["sh", "-c", "${script}"]}
    return {}
