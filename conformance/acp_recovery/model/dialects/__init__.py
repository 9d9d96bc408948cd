"""A module for each provider's wire format. docs/scripted-model.md gives the source of each refusal."""

from acp_recovery.model.dialects import anthropic, chat, gemini, responses
from acp_recovery.model.exchange import Dialect

DIALECTS: tuple[Dialect, ...] = (chat, anthropic, responses, gemini)
