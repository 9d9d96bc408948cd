"""Linux namespaces for this process and all that it starts: a loopback of its own, and a disk of its own."""

import ctypes
import os
import socket
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_MS_REMOUNT, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 0x20, 0x4000, 0x40000, 2
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Isolation:
    network: bool = False
    disk: bool = False

    def describe(self) -> str:
        reach = "loopback only (network namespace)" if self.network else "network not restricted"
        return f"throwaway HOME, {reach}; writes outside HOME are not confined"


def isolate(*, network: bool) -> Isolation:
    """Enter the namespaces that the machine allows, before any thread starts. `network` leaves the network open."""
    if sys.platform != "linux":
        return Isolation()
    # Orphans come to this process and not to init, so that a daemon can still be found and ended.
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wanted = [_NEW_MOUNTS] if network else [_NEW_MOUNTS | _NEW_NETWORK, _NEW_NETWORK]
    for flags in (kinds | user for kinds in wanted for user in (0, _NEW_USER)):
        if _works_in_a_child(flags):
            _enter(flags)
            return Isolation(network=bool(flags & _NEW_NETWORK), disk=bool(flags & _NEW_MOUNTS))
    return Isolation()


def mount_disk(folder: Path, size: int, *, again: bool = False) -> None:
    options = f"size={size},mode=700".encode()
    _call("mount", b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(_MS_REMOUNT if again else 0), options)


def unmount_disk(folder: Path) -> None:
    _call("umount2", bytes(folder), _MNT_DETACH)


def _works_in_a_child(flags: int) -> bool:
    # Some systems allow the namespace and then refuse its loopback, and there is no way back out.
    child = os.fork()
    if child == 0:
        try:
            _enter(flags)
            if flags & _NEW_MOUNTS:
                mount_disk(Path("/dev"), 4096)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def _enter(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", flags)
    if flags & _NEW_USER:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    if flags & _NEW_MOUNTS:
        _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
    if flags & _NEW_NETWORK:
        import fcntl  # Windows has none, and must get as far as being told so.

        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
