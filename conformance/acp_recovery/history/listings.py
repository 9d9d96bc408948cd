"""A list of sessions, as it came in one or more pages."""

from dataclasses import dataclass

from acp_recovery.history.session_requests import SessionRequest
from acp_recovery.protocol.jsonrpc import dig, objects


@dataclass
class Listing:
    pages: list[SessionRequest]

    @property
    def at(self) -> int:
        return self.pages[0].at

    @property
    def is_complete(self) -> bool:
        """Whether the suite read it to its end."""
        return not dig(self.pages[-1].result, "nextCursor")

    @property
    def sessions(self) -> list[str]:
        return [str(each.get("sessionId")) for page in self.pages for each in objects(dig(page.result, "sessions"))]
