"""The MCP servers that a session gets beside the test tool's. Each has one tool, of its own name."""

import re

# The one that a profile can put into the agent's own settings.
CONFIGURED = "configured"
# Those that a recovery adds have this name, with a number.
ADDED = "added"


def is_named(offered: str, tool: str) -> bool:
    """Whether this is the name under which the model is offered an MCP tool. Agents put the server's name ahead."""
    return re.fullmatch(rf"(.*[^a-z0-9])?{tool}", offered, re.IGNORECASE) is not None
