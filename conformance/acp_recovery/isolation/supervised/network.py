"""Decides the system calls that name an address. As in a network namespace, only the worker's own sockets answer."""

import errno
import os
import socket
import struct
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from pathlib import Path

import psutil

from acp_recovery.isolation.killing import process_tree
from acp_recovery.isolation.supervised.paths import real_path, socket_path
from acp_recovery.isolation.supervised.seccomp import Match
from acp_recovery.isolation.supervised.supervisor import Call, Handlers
from acp_recovery.isolation.writable import Writable

# Without these, a user from a directory service would have no name.
_NAME_SERVICES = tuple(map(Path, ("/run/nscd", "/run/nslcd", "/run/systemd/userdb", "/var/lib/sss/pipes/nss")))
_MESSAGE_BYTES, _MOST_MESSAGES = 64, 1024


class NetworkGuard:
    def __init__(self, writable: Writable) -> None:
        self._writable = writable
        self._own: set[int | str] = set()

    def handlers(self) -> Handlers:
        return {
            Match("connect"): lambda call: self._decide(call, *call.arguments[1:3]),
            Match("sendto", 5, 0xFFFFFFFF): lambda call: self._decide(call, *call.arguments[4:6]),
            Match("sendmsg"): lambda call: self._messages(call, 1),
            Match("sendmmsg"): lambda call: self._messages(call, min(call.arguments[2], _MOST_MESSAGES)),
        }

    def _messages(self, call: Call, count: int) -> int:
        headers = (call.unpack("PI", call.arguments[1] + number * _MESSAGE_BYTES) for number in range(count))
        return next(filter(None, (self._decide(call, *header) for header in headers)), 0)

    def _decide(self, call: Call, pointer: int, size: int) -> int:
        if not pointer:
            return 0
        address = call.address(pointer, size)
        (family,) = struct.unpack_from("H", address)
        if family in (socket.AF_INET, socket.AF_INET6):
            host = ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
            host = (isinstance(host, IPv6Address) and host.ipv4_mapped) or host
            if not (host.is_loopback or host.is_unspecified):
                return errno.ENETUNREACH
            port = int.from_bytes(address[2:4])
            reachable = port == 0 or self._is_own(port)
        elif name := socket_path(address):
            path = real_path(call, call.process / "cwd", name)
            reachable = path in self._writable or not path.exists() or any(map(path.is_relative_to, _NAME_SERVICES))
        else:
            reachable = family != socket.AF_UNIX or self._is_own(os.fsdecode(address[2:].replace(b"\0", b"@")))
        return 0 if reachable else errno.ECONNREFUSED

    def _is_own(self, address: int | str) -> bool:
        """Whether the worker, or a process under it, has or had this port or abstract name."""
        for process in () if address in self._own else process_tree(os.getpid()):
            with suppress(psutil.Error):
                sockets = process.net_connections("inet" if isinstance(address, int) else "unix")
                bound = (each.laddr for each in sockets if each.laddr)
                if any(address == (each if isinstance(each, str) else each[1]) for each in bound):
                    self._own.add(address)
                    break
        return address in self._own
