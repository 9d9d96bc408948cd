"""Finds, among the tools that an agent offered the model, a subagent's tool and a plan's."""

import re

from acp_recovery.config.profile import OwnTool
from acp_recovery.config.target import Target
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import ToolsOffered
from acp_recovery.model.fitting import fit
from acp_recovery.protocol.jsonrpc import Json, dig

_SUBAGENT_NAMES = re.compile(
    r"(spawn|invoke|run|delegate|start)?_?(to_)?(sub_?agent|agent|task)|delegate", re.IGNORECASE
)
_PROMPT_ARGUMENTS = ("prompt", "task", "goal", "message", "instructions", "objective", "text")
_PLAN_NAMES = re.compile(r"(write|update|set)?_?(todos?|plan)_?(write|list)?", re.IGNORECASE)
_TEXT_ARGUMENTS = ("content", "step", "description", "title", "text")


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
