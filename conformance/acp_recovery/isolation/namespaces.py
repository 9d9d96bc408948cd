"""Linux namespaces for this process and all that it starts: a loopback of its own, and mounts of its own."""

import os
import socket
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
lazy import fcntl  # Windows has none, and must get as far as being told so.

from acp_recovery.isolation import mounts
from acp_recovery.isolation.libc import call
from acp_recovery.isolation.ordinary_user import NOBODY, become_nobody

_NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x8000000, 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Namespaces:
    """Those that were entered. `sockets` are the machine's listening Unix sockets, which no network namespace hides."""

    network: bool = False
    mounts: bool = False
    sockets: frozenset[Path] = frozenset()


def adopt_orphans() -> None:
    """Have orphans come to this process and not to init, so that a daemon can still be found and ended."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def enter_namespaces(*, network: bool, services: bool = False) -> Namespaces:
    """Enter those that the machine allows, before any thread starts. `network` leaves the network open.

    For `services`, root becomes an ordinary user, and System V shared memory ends with the last process.
    """
    if sys.platform != "linux":
        return Namespaces()
    adopt_orphans()
    wanted = [mounts.NEW_MOUNTS] if network else [mounts.NEW_MOUNTS | _NEW_NETWORK, _NEW_NETWORK]
    sockets = frozenset() if network else _unix_sockets()
    leaves_root = services and os.geteuid() == 0
    for flags in [kinds | user for kinds in wanted for user in (0, _NEW_USER)] + [0] * leaves_root:
        if _works_in_a_child(flags, leaves_root):
            _enter(flags, leaves_root)
            if services and flags:
                with suppress(OSError):
                    call("unshare", _NEW_IPC)
            return Namespaces(bool(flags & _NEW_NETWORK), bool(flags & mounts.NEW_MOUNTS), sockets)
    return Namespaces()


def _unix_sockets() -> frozenset[Path]:
    # Without psutil, which would also read the open files of every process.
    rows = (line.split(maxsplit=7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    return frozenset(Path(row[-1]) for row in rows if row and row[-1].startswith("/"))


def _works_in_a_child(flags: int, leaves_root: bool) -> bool:
    # Some systems allow the namespace and then refuse its loopback, and there is no way back out.
    child = os.fork()
    if child == 0:
        try:
            _enter(flags, leaves_root)
            if flags & mounts.NEW_MOUNTS:
                mounts.mount_disk(Path("/dev"), 4096)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def _enter(flags: int, leaves_root: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    if flags:
        call("unshare", flags)
    if flags & _NEW_USER:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{NOBODY if leaves_root else user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{NOBODY if leaves_root else group} {group} 1")
    elif leaves_root:
        become_nobody()
    if flags & mounts.NEW_MOUNTS:
        mounts.make_private()
    if flags & _NEW_NETWORK:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
