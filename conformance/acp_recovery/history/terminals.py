"""What a client has in the terminals that tool calls embed.

In v1 a terminal is the client's own. In v2 it is the agent's, which sends its output. Either way a client has it only
on the connection on which it came.
"""

from base64 import b64decode
from collections import defaultdict
from contextlib import suppress
from typing import Any

from acp_recovery.protocol.jsonrpc import dig, objects


class TerminalOutputs:
    """The terminals of one connection. Each change to one is (event, bytes, whether they replace the rest)."""

    def __init__(self) -> None:
        self._changes: dict[str, list[tuple[int, bytes, bool]]] = defaultdict(list)

    def replace(self, at: int, terminal: str, output: str) -> None:
        self._changes[terminal].append((at, output.encode(), True))

    def see_update(self, at: int, update: Any) -> None:
        kind = dig(update, "sessionUpdate")
        replaces = kind == "terminal_update" and "output" in update
        if replaces or kind == "terminal_output_chunk":
            data = dig(update, "output", "data") if replaces else update.get("data")
            with suppress(TypeError, ValueError):  # A client can show nothing of it.
                self._changes[str(update.get("terminalId"))].append((at, b64decode(data or ""), replaces))

    def output(self, terminal: str, until: int) -> str:
        chunks: list[bytes] = []
        for at, data, replaces in self._changes.get(terminal, ()):
            if at < until:
                chunks[0 if replaces else len(chunks) :] = [data]
        return b"".join(chunks).decode(errors="replace")


def embedded_in(fields: Any) -> list[str]:
    """The ids of the terminals in a call's content."""
    return [str(item.get("terminalId")) for item in objects(dig(fields, "content")) if item.get("type") == "terminal"]
