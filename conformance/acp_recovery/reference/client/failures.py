"""The ways in which a turn fails. After any of them the client can take another turn."""


class TurnFailed(Exception):
    """A turn failed. Unless `may_have_run`, the agent never got the message, and it is safe to send it again."""

    def __init__(self, reason: str, *, may_have_run: bool = False) -> None:
        super().__init__(reason)
        self.may_have_run = may_have_run


class AgentUnavailable(TurnFailed):
    """No session could be had within the allowed attempts."""


class HistoryUnavailable(TurnFailed):
    """A session is owed the conversation, which could not be read. It is still owed."""


class AuthenticationRequired(TurnFailed):
    """The agent wants credentials. The stored session is kept."""


class SettingsRefused(TurnFailed):
    """The session does not take the chosen settings in `names`. They are dropped, and the message was not sent."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"{name} could not be set: {reason}" for name, reason in reasons.items()))
        self.names = list(reasons)


class PromptFailed(TurnFailed):
    """The prompt left, and its turn ended in an error, a silence or a lost connection."""
