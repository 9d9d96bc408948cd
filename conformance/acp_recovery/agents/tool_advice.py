"""What a profile needs for an agent in which the test tool did not run, from what the preflight saw."""

import re

import msgspec
lazy import tomlkit

from acp_recovery.agents.editor.requests import REFUSED
from acp_recovery.config.profile import OwnTool
from acp_recovery.config.target import Target
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Event, Sent, ToolsOffered
from acp_recovery.protocol.jsonrpc import Json, dig

# The likeliest first.
_SHELL_NAMES = (r"bash|sh|shell", r".*(bash|shell|terminal).*", r".*(exec|command|cmd).*", r"run.*|.*(console|process)")
_COMMAND_ARGUMENTS = ("command", "cmd", "commandline", "command_line", "commands", "script", "argv", "program")
_OTHER_SHELLS = re.compile(r"powershell|python|script|sql|kill|stop|output|status|stdin|release|wait", re.IGNORECASE)


def tools_offered(view: AgentView) -> ToolsOffered | None:
    """What the model was offered when the test tool was missing."""
    return next((event for event in view.events if isinstance(event, ToolsOffered) and not event.has_test_tool), None)


def suggest_shell(view: AgentView) -> OwnTool | None:
    """The tool that looks like a shell, where the model could never call the test tool."""
    offered, called = tools_offered(view), any(turn.calls for turn in view.turns)
    return None if offered is None or called else shell_among(offered.schemas)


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
    arrays = [name for name in spelled.values() if "array" in str(dig(properties, name, "type")).lower()]
    for name in (spelled[usual] for usual in _COMMAND_ARGUMENTS if usual in spelled):
        if name in arrays:
            return {name: ["${script}"] if name.lower() == "commands" else ["sh", "-c", "${script}"]}
        # A tool that has the shape of terminal/create takes a program, and no line.
        args = next((each for each in arrays if each.lower() in ("args", "arguments")), None)
        return {name: "sh", args: ["-c", "${script}"]} if args else {name: "${script}"}
    return {}


def as_toml(shell: OwnTool, target: Target) -> str:
    """The table of a profile that names this tool. An agent may ignore mcpServers only when it listens."""
    table = {"tool": msgspec.to_builtins(shell)}
    return tomlkit.dumps({target.transport: table} if target.listens else table)


def refusals_in(events: list[Event]) -> list[str]:
    """What the suite said as it refused a command or a file."""
    said = (dig(event.message, "error", "message") for event in events if isinstance(event, Sent))
    return [text for text in said if isinstance(text, str) and text.startswith(REFUSED)]


def refused_call(view: AgentView) -> str:
    """The last refusal in the first turn in which the model called the test tool, if there is one."""
    turn = next((turn for turn in view.turns if turn.calls), None)
    return ["", *refusals_in(view.events[turn.at : turn.until] if turn else [])][-1]


def tool_advice(view: AgentView, target: Target) -> str:
    """A sentence or two for a run in which the test tool never ran, if the preflight saw what to do."""
    if (shell := suggest_shell(view)) is not None:
        table = f"[{target.transport}.tool]" if target.listens else "[tool]"
        arguments = tomlkit.inline_table()
        arguments.update(shell.arguments)
        fields = f"name = {tomlkit.item(shell.name).as_string()} and arguments = {arguments.as_string()}"
        advice = f"To run it through the tool that looks like a shell, give a profile a {table} table with {fields}."
        return f"The model was not offered the test tool where it was to call it. {advice}"
    return (refusal := refused_call(view)) and f"The test tool never ran. {refusal}"
