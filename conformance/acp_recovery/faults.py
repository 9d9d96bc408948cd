"""Every kind of fault, by the name that scenarios and histories use for it.

agents/controller.py injects the faults of a process, transports/ those of a connection, and stores/ those of a store.
model/ injects those of the model, agents/ the rest of an agent's, and clients/connection.py those that a client meets.
"""

from typing import Literal, cast

TransportName = Literal["stdio", "ws"]

ProcessFault = Literal["kill", "terminate"]
TransportFault = Literal["drop", "drop-stdin", "drop-stdout", "ws-close", "ws-reset", "ws-half-open"]
# Ends the agent, or the connection to it.
Interruption = Literal[ProcessFault, TransportFault]
MidRequestFault = Literal["drop-stdin in mid request", "ws-close in mid request"]

# The faults that each transport can suffer.
TRANSPORT_FAULTS: dict[TransportName, tuple[TransportFault, ...]] = {
    "stdio": ("drop", "drop-stdin", "drop-stdout"),
    "ws": ("drop", "ws-close", "ws-reset", "ws-half-open"),
}
# The one among them that ends the agent's input cleanly, which can also happen in the middle of a request.
END_OF_INPUT: dict[TransportName, TransportFault] = {"stdio": "drop-stdin", "ws": "ws-close"}

DamageKind = Literal["body-missing", "body-null", "truncated", "garbled", "nuls", "removed", "duplicated"]
TearKind = Literal["half", "no-newline", "nuls"]
FileDamageKind = Literal["emptied", "cut-short", "stale", "gone"]

# A reply of the model that is of no use. It comes once, ahead of the reply that the turn was due.
BadReply = Literal[
    "arguments-cut-off", "arguments-not-json", "unknown-tool", "empty-result", "empty-answer", "thought-alone",
    "stream-cut-in-thought", "stream-cut-in-text", "stream-cut-in-arguments",
]  # fmt: skip
ModelFault = Literal["model-error", "context-too-long", BadReply]
# Makes a turn go badly, and leaves the agent and its connection alone.
TurnFault = Literal["cancel", "close-session", "deny", ModelFault]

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
