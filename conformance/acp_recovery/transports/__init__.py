"""The ways to reach an agent, and the faults of a connection."""

from acp_recovery.faults import TransportName
from acp_recovery.transports.http.transport import Http
from acp_recovery.transports.stdio import Stdio
from acp_recovery.transports.transport import Transport
from acp_recovery.transports.websocket import WebSocket

TRANSPORTS: dict[TransportName, type[Transport]] = {"stdio": Stdio, "ws": WebSocket, "http": Http}
