"""The tool calls that the faulty agent made, and how the client showed them."""

from dataclasses import dataclass, field

from acp_recovery.history import events as ev
from acp_recovery.history.events import DRIVER
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.updates import FINAL_STATUSES


@dataclass
class ToolCall:
    """A tool call, which the agent may have `finished`. `shown` says, by event, whether the user saw it as pending."""

    at: int
    finished: bool = False
    shown: dict[int, bool] = field(default_factory=dict)

    def pending_since(self, start: int, stop: int) -> int | None:
        """The driver's last report of the call between these events, if it says that the call is pending."""
        last = max((at for at in self.shown if start < at < stop), default=None)
        return last if last is not None and self.shown[last] else None


def read_calls(events: list[ev.Event]) -> list[ToolCall]:
    calls: dict[str, ToolCall] = {}
    for at, event in enumerate(events):
        match event:
            case ev.Sent(message={"method": "session/update", "params": {"update": {"toolCallId": call_id} as update}}):
                calls.setdefault(call_id, ToolCall(at)).finished |= update.get("status") in FINAL_STATUSES
            case ev.Received(message={"method": "tool", "params": params}) if event.connection == DRIVER:
                if call := calls.get(str(dig(params, "id"))):
                    call.shown[at] = dig(params, "pending") is True
    return list(calls.values())
