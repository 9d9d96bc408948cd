"""The rules for agents. Importing a module adds its rules, and this is the order in which they are shown."""

from acp_recovery.rules.agent import loading, state, tools, messages, details, turns, context, setup  # noqa: F401, I001
from acp_recovery.rules.agent import sessions, methods, streams, wire  # noqa: F401
from acp_recovery.rules.rule import AGENT_RULES as AGENT_RULES
