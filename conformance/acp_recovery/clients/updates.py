"""The updates in which the faulty agent sends its answers, its tool calls and its replays."""

from acp_recovery.clients.padding import padding
from acp_recovery.clients.state import Message, Session
from acp_recovery.faults import Effect
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.publishing import Updates
from acp_recovery.protocol.requests import text_block

BURST_UPDATES = 5000
HUGE_LINE_BYTES = 20 * 1024 * 1024
_SLOW_STEPS = 30


class FaultyUpdates(Updates, frozen=True):
    def replay(self, session: Session, effect: Effect | None) -> list[Json]:
        """A session's conversation. The effect decides how its last message is split."""
        parts = {"burst": BURST_UPDATES, "slow": _SLOW_STEPS, "huge-line": 3}.get(effect or "", 0)
        updates = []
        for message in session.messages:
            updates += self.tool_run(message.call, finishes=True) if message.call else []
            if parts and message is session.messages[-1]:
                updates += self.split(message, parts, HUGE_LINE_BYTES if effect == "huge-line" else 3)
            else:
                updates += self.message(message.role, message.id, message.text)
        return updates

    def tool_run(self, call_id: str, *, finishes: bool) -> list[Json]:
        start = [self.call(call_id, f"Run {call_id}", {"command": "make"}), self.status(call_id, "in_progress")]
        return start + (self.result(call_id, "Built.", failed=False) if finishes else [])

    def split(self, message: Message, parts: int, size: int = 3) -> list[Json]:
        """A message as `parts` chunks: all but its last word, then fillers of that `size`, then that word."""
        head, _, tail = message.text.rpartition(" ")
        [shape] = self.chunks(message.role, message.id, "")
        return [shape | {"content": text_block(text)} for text in (f"{head} ", *[padding(size)] * (parts - 2), tail)]
