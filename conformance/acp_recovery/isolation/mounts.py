"""Mounts in a namespace: the sandbox's own disk, and a view of the machine in which all else is read-only."""

import errno
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from acp_recovery.isolation.libc import call
from acp_recovery.isolation.writable import SHARED_MEMORY, Writable

NEW_MOUNTS = 0x20000

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 2
# An ordinary user may not drop these from a mount.
_KEPT_FLAGS = {b"nosuid": 0x2, b"nodev": 0x4, b"noexec": 0x8, b"nosymfollow": 0x100}
_PASSWD = Path("/etc/passwd")
_SHARED_MEMORY_BYTES = 1024**3
_FILL_TRIES = 100


class MountedDisk:
    """A disk in memory at this folder, which is made full by shrinking it."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._size = folder, size
        mount_disk(folder, size)

    def fill(self) -> None:
        # The disk cannot get smaller than its content, which a running agent may add to after it is measured.
        for tries_left in reversed(range(_FILL_TRIES)):
            try:
                mount_disk(self._folder, max(shutil.disk_usage(self._folder).used, 1), again=True)
                return
            except OSError:
                if not tries_left:
                    raise

    def free(self) -> None:
        mount_disk(self._folder, self._size, again=True)


def make_private() -> None:
    call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)


def mount_disk(folder: Path, size: int, *, again: bool = False) -> None:
    call("mount", b"tmpfs", bytes(folder), b"tmpfs", _REMOUNT if again else 0, f"size={size},mode=700".encode())


def unmount_disk(folder: Path) -> None:
    call("umount2", bytes(folder), _DETACH)


def confine(writable: Writable, passwd: Path, sockets: Iterable[Path]) -> None:
    """Give this thread mounts of its own, with `passwd` as /etc/passwd, and the `sockets` out of reach."""
    call("unshare", NEW_MOUNTS)
    mounted = _mount_points()
    for folder in writable.folders:
        if folder != folder.parent:
            _bind(folder, folder)
    for point, flags in mounted.items():
        if point not in writable:
            _make_read_only(point, flags)
    if _PASSWD.exists():
        _bind(passwd, _PASSWD)
    for path in sockets:
        with suppress(OSError):
            if Path(os.path.realpath(path)) not in writable and path.is_socket():
                _bind(Path(os.devnull), path)
    if SHARED_MEMORY.is_dir() and not any(folder.is_relative_to(SHARED_MEMORY) for folder in writable.folders):
        mount_disk(SHARED_MEMORY, _SHARED_MEMORY_BYTES)


def write_passwd(path: Path, home: Path) -> None:
    """Write a copy of /etc/passwd in which this user has that home. A user from a directory service is added."""
    import pwd  # Windows has none, and must get as far as being told so.

    user = os.geteuid()
    lines = os.fsdecode(_PASSWD.read_bytes()).splitlines() if _PASSWD.exists() else []
    others = [line for line in lines if line.split(":")[2:3] != [str(user)]]
    name, shell = "user", "/bin/sh"
    with suppress(KeyError):
        name, *_, shell = pwd.getpwuid(user)
    path.write_bytes(os.fsencode("\n".join([f"{name}:x:{user}:{os.getegid()}::{home}:{shell}", *others, ""])))


def _bind(source: Path, target: Path) -> None:
    call("mount", bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)


def _mount_points() -> dict[Path, int]:
    """Each mount point that is not read-only, with the flags of the mount that is on top there."""
    rows = (line.split(b" ") for line in Path("/proc/thread-self/mountinfo").read_bytes().splitlines())
    options = {re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), r[4]): r[5].split(b",") for r in rows}
    return {
        Path(os.fsdecode(point)): sum(_KEPT_FLAGS.get(word, 0) for word in words)
        for point, words in options.items()
        if b"ro" not in words
    }


def _make_read_only(point: Path, flags: int) -> None:
    try:
        call("mount", None, bytes(point), None, _REMOUNT | _BIND | _READ_ONLY | flags, None)
    except OSError as error:
        # With EINVAL another mount hides it. And what the suite cannot reach, the program cannot either.
        if error.errno != errno.EINVAL and os.access(point, os.X_OK if os.path.isdir(point) else os.W_OK):
            raise
