"""Every kind of fault, by the name that scenarios and histories use for it.

agents/controller.py injects the faults of a process, transports/ those of a connection, and stores/ those of a store.
model/ injects those of the model, agents/ the rest of an agent's, and clients/connection.py those that a client meets.
"""

from typing import Literal, cast, get_args

TransportName = Literal["stdio", "ws", "http"]
NO_CLIENTS_OVER_HTTP = "clients cannot be certified over HTTP. Use stdio or ws."

# "http-restart" is a kill that the client does not notice, so it is a fault of both the process and the transport.
ProcessFault = Literal["kill", "terminate", "http-restart"]
# Breaks one stream of a connection over HTTP. The connection and its turn go on.
StreamFault = Literal["http-cut-session-stream", "http-cut-connection-stream", "http-cut-in-event", "http-half-open"]
STREAM_FAULTS: tuple[StreamFault, ...] = get_args(StreamFault)
TransportFault = Literal[
    "drop", "drop-stdin", "drop-stdout", "ws-close", "ws-reset", "ws-half-open",
    "http-delete", "http-vanish", "http-restart", StreamFault,
]  # fmt: skip
# Ends the agent, the connection to it, or one of its streams.
Interruption = Literal[ProcessFault, TransportFault]
MidRequestFault = Literal["drop-stdin in mid request", "ws-close in mid request", "http-delete in mid request"]

# The faults that each transport can suffer.
TRANSPORT_FAULTS: dict[TransportName, tuple[TransportFault | TurnFault, ...]] = {
    "stdio": ("drop", "drop-stdin", "drop-stdout"),
    "ws": ("drop", "ws-close", "ws-reset", "ws-half-open"),
    "http": ("drop", "http-delete", "http-vanish", "http-restart", *STREAM_FAULTS, "http-lose-202"),
}
# The one among them that ends the agent's input cleanly, which can also happen in the middle of a request.
END_OF_INPUT: dict[TransportName, TransportFault] = {"stdio": "drop-stdin", "ws": "ws-close", "http": "http-delete"}

DamageKind = Literal["body-missing", "body-null", "truncated", "garbled", "nuls", "removed", "duplicated"]
TearKind = Literal["half", "no-newline", "nuls"]
# How a history names what a tear has cut in half, if that is not the last record.
OVERWRITTEN = "a file that is written over in place"
FileDamageKind = Literal["emptied", "cut-short", "stale", "gone"]

# A reply of the model that is of no use. It comes once, ahead of the reply that the turn was due.
BadReply = Literal[
    "arguments-cut-off", "arguments-not-json", "unknown-tool", "empty-result", "empty-answer", "thought-alone",
    "stream-cut-in-thought", "stream-cut-in-text", "stream-cut-in-arguments",
]  # fmt: skip
ModelFault = Literal["model-error", "context-too-long", BadReply]
# Makes a turn go badly, and leaves the agent and its connection alone.
TurnFault = Literal["cancel", "close-session", "deny", "http-lose-202", ModelFault]

# What the faulty agent does to a client: an effect in a kind of request.
RequestKind = Literal["restore", "seed", "prompt", "setting"]
Effect = Literal[
    "error", "die", "burst", "miss", "hang", "slow", "fail-half-way", "null", "late", "die-unread", "die-mid-call",
    "huge-line",
]  # fmt: skip
RequestFault = Literal[
    "error in restore", "die in restore", "burst in restore", "miss in restore", "hang in restore", "slow in restore",
    "fail-half-way in restore", "null in restore", "late in restore", "huge-line in restore",
    "error in seed", "die in seed", "burst in seed", "die-unread in seed", "huge-line in seed",
    "error in prompt", "die in prompt", "burst in prompt", "die-unread in prompt", "huge-line in prompt",
    "die-mid-call in prompt", "error in setting", "die in setting",
]  # fmt: skip

# All that a history can record as a fault.
FaultKind = Literal[
    Interruption, MidRequestFault, "close", TurnFault, "image-refused", "slow-reader", "disk-full", "disk-freed",
    "damage", "tear", "cut", "wipe", "rollback", "project-moved", FileDamageKind,
    RequestFault, "forget", "restart the client",
]  # fmt: skip


def transports_with(fault: object) -> list[TransportName]:
    """The transports that can suffer this fault. There are none if it is not a fault of a connection."""
    return [name for name, faults in TRANSPORT_FAULTS.items() if fault in faults]


def fault_in(fault: Effect | FaultKind, moment: RequestKind | Literal["mid request"]) -> FaultKind:
    return cast(FaultKind, f"{fault} in {moment}")
