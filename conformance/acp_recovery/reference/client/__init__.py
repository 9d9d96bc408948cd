"""A client that resumes a session, or else replays the conversation into a new one."""

from acp_recovery.reference.client.client import RecoveringClient
from acp_recovery.reference.client.decisions import Policy
from acp_recovery.reference.client.failures import (
    AgentUnavailable,
    AuthenticationRequired,
    HistoryUnavailable,
    PromptFailed,
    SettingsRefused,
    TurnFailed,
)
from acp_recovery.reference.client.framing import Excerpt, format_history, frame
from acp_recovery.reference.client.sqlite import SqliteStore
from acp_recovery.reference.client.transports import Stdio, Transport, WebSocket
from acp_recovery.reference.client.values import ChoiceStore, Debt, History, Message, Reply, Session, SessionStore

__all__ = [
    "AgentUnavailable",
    "AuthenticationRequired",
    "ChoiceStore",
    "Debt",
    "Excerpt",
    "History",
    "HistoryUnavailable",
    "Message",
    "Policy",
    "PromptFailed",
    "RecoveringClient",
    "Reply",
    "Session",
    "SessionStore",
    "SettingsRefused",
    "SqliteStore",
    "Stdio",
    "Transport",
    "TurnFailed",
    "WebSocket",
    "format_history",
    "frame",
]
