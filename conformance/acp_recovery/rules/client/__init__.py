"""The rules for clients. Importing a module adds its rules, and this is the order in which they are shown."""

from acp_recovery.rules.client import seeding, framing, turns, settings, tools  # noqa: F401, I001
from acp_recovery.rules.rule import CLIENT_RULES as CLIENT_RULES
