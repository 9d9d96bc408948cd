"""Mounts in a namespace: the sandbox's own disk, and a view of the machine in which all else is read-only."""

import errno
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
lazy import pwd  # Windows has none, and must get as far as being told so.

from acp_recovery.isolation.libc import call
from acp_recovery.isolation.system_tmp import SYSTEM_TMP, entries_of
from acp_recovery.isolation.writable import SHARED_MEMORY, Writable

NEW_MOUNTS = 0x20000

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 2
# An ordinary user may not drop these from a mount.
_KEPT_FLAGS = {b"nosuid": 0x2, b"nodev": 0x4, b"noexec": 0x8, b"nosymfollow": 0x100}
_PASSWD = Path("/etc/passwd")
_FILL_TRIES, _MOST_BINDS = 100, 10_000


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


def confine(writable: Writable, own: Path, home: Path, sockets: Iterable[Path]) -> None:
    """Give this thread mounts of its own, in which passwd names that `home` and the `sockets` are out of reach.

    What stands in for /etc/passwd, /tmp and /dev/shm is kept in the folder `own`, so that threads share it.
    """
    call("unshare", NEW_MOUNTS)
    mounted = _mount_points()
    for folder in writable.folders:
        if folder != folder.parent:
            _bind(folder, folder)
    for point, flags in mounted.items():
        if not writable.in_folders(point):
            _make_read_only(point, flags)
    if _PASSWD.exists():
        (own / "passwd").write_bytes(_passwd_with(home))
        _bind(own / "passwd", _PASSWD)
    for path in sockets:
        with suppress(OSError):
            if not writable.in_folders(Path(os.path.realpath(path))) and path.is_socket():
                _bind(Path(os.devnull), path)
    for folder in (SHARED_MEMORY, SYSTEM_TMP):
        if not writable.in_folders(folder) and (entries := entries_of(folder, _MOST_BINDS)) is not None:
            _replace(folder, own / folder.name, entries)


def _replace(folder: Path, own: Path, entries: list[Path]) -> None:
    """Put `own` in the place of the folder. These entries of it stay to be seen, as read-only or writable as before."""
    own.mkdir(exist_ok=True)
    # The entry that holds `own` comes first, or it would bring a second copy of each other one.
    for entry in sorted(entries, key=lambda entry: not own.is_relative_to(entry)):
        place = own / entry.name
        # It may be gone by now, or a link that another thread has made.
        with suppress(OSError):
            if entry.is_symlink():
                place.symlink_to(entry.readlink())
                continue
            (place.mkdir if entry.is_dir() else place.touch)(exist_ok=True)
            _bind(entry, place)
    _bind(own, folder)


def _passwd_with(home: Path) -> bytes:
    """A copy of /etc/passwd in which this user has that home. A user from a directory service is added."""
    user = os.geteuid()
    lines = os.fsdecode(_PASSWD.read_bytes()).splitlines()
    others = [line for line in lines if line.split(":")[2:3] != [str(user)]]
    name, shell = "user", "/bin/sh"
    with suppress(KeyError):
        name, *_, shell = pwd.getpwuid(user)
    return os.fsencode("\n".join([f"{name}:x:{user}:{os.getegid()}::{home}:{shell}", *others, ""]))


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
