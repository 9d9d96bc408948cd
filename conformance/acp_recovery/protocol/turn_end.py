"""When a turn is over: at the prompt's response in v1, at the idle state that follows it in v2."""

from dataclasses import dataclass

from acp_recovery.protocol.jsonrpc import Json, RpcError, dig
from acp_recovery.protocol.updates import BUSY_STATES, State, Text, ToolUpdate, Update


@dataclass
class TurnEnd:
    """Tracks whether a turn is over. Give it the prompt's response, and each later update of the session."""

    version: int
    accepted: bool = False
    message_id: str | None = None
    error: RpcError | None = None
    stop_reason: str | None = None
    _ran: bool = False

    @property
    def over(self) -> bool:
        return self.error is not None or (self.accepted and self.stop_reason is not None)

    @property
    def normal(self) -> bool:
        return self.accepted and self.stop_reason == "end_turn"

    def see_response(self, response: Json) -> None:
        if response.get("error") is not None:
            self.error = RpcError.from_json(response["error"])
            return
        self.accepted = True
        self.message_id = dig(response, "result", "messageId")
        if self.version == 1:
            self.stop_reason = str(dig(response, "result", "stopReason"))

    def see_update(self, update: Update) -> None:
        if self.version == 1 or self.over:
            return
        match update:
            # An idle state before any work is a repeated snapshot, even if it has the last turn's stop reason.
            case State("idle", reason) if self._ran:
                self.stop_reason = reason or "end_turn"
            case State(state):
                self._ran |= state in BUSY_STATES
            case Text("agent") | ToolUpdate():
                self._ran = True

    def describe(self) -> str:
        if self.error is not None:
            return f"ended in error {self.error.code}: {self.error.message}"
        return f'ended with "{self.stop_reason}"' if self.over else "never ended"
