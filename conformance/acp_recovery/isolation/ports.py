"""Ports for services. Workers without a network namespace share the machine's, as do runs at the same time."""

import errno
import random
import socket
from contextlib import suppress

# Below those that Linux and macOS hand out by themselves, so no connection takes one before its service does.
_PORTS = range(20_000, 32_768)
_TRIES = 200


def claim_port() -> socket.socket:
    """A UDP socket on a port that is free for TCP. While it is open, no other worker claims that port."""
    for port in random.SystemRandom().sample(_PORTS, _TRIES):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("", port))
            return claim
        except OSError:
            claim.close()
    raise OSError(errno.EADDRINUSE, f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")


def accepts_connections(port: int) -> bool:
    for host in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
    return False
