"""Decides the system calls that change a file by its name, and notes those that are refused."""

import errno
import os
import re
import socket
import struct
from collections.abc import MutableSequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from acp_recovery.isolation.supervised.seccomp import Match
from acp_recovery.isolation.supervised.supervisor import Call, Handlers
from acp_recovery.isolation.writable import Writable

_AT_SYMLINK_NOFOLLOW = 0x100
_OWN_FILES = re.compile(r"^/(?:proc/(?:thread-)?self|dev(?=/fd/))")
_UNNAMED = "(a file with no name)"
_STANDARD_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")


class _Target(NamedTuple):
    """A file that a call changes. The numbers say which argument holds its name, its folder, and the call's flags.

    The call changes something only if the file is as it `needs`. A file that gets a hard link is `linked`.
    """

    name: int | None
    folder: int | None = None
    needs: Literal["present", "absent", "either"] = "present"
    follows_links: bool = True
    flags: int | None = None
    linked: bool = False


def _calls(names: str, *targets: _Target) -> dict[Match, tuple[_Target, ...]]:
    return dict.fromkeys(map(Match, names.split()), targets)


_entry = partial(_Target, follows_links=False)
_ATTRIBUTES = {
    **_calls("chmod chown utime utimes setxattr removexattr truncate", _Target(0)),
    **_calls("lchown lsetxattr lremovexattr", _entry(0)),
    **_calls("fchmod fchown fsetxattr fremovexattr", _Target(None, 0)),
    **_calls("fchmodat futimesat", _Target(1, 0)),
    **_calls("utimensat fchmodat2", _Target(1, 0, flags=3)),
    **_calls("setxattrat removexattrat", _Target(1, 0, flags=2)),
    **_calls("fchownat", _Target(1, 0, flags=4)),
}
_CONTENT = {
    **_calls("creat", _Target(0, needs="either")),
    **_calls("mkdir mknod", _entry(0, needs="absent")),
    **_calls("mkdirat mknodat", _entry(1, 0, "absent")),
    **_calls("unlink rmdir", _entry(0)),
    **_calls("unlinkat", _entry(1, 0)),
    **_calls("symlink", _entry(1, needs="absent")),
    **_calls("symlinkat", _entry(2, 1, "absent")),
    **_calls("link", _entry(0, linked=True), _entry(1, needs="absent")),
    **_calls("linkat", _entry(1, 0, linked=True), _entry(3, 2, "absent")),
    **_calls("rename", _entry(0), _entry(1, needs="either")),
    **_calls("renameat renameat2", _entry(1, 0), _entry(3, 2, "either")),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class PathGuard:
    """Adds each path outside that a call would change to `refused`. Unless it `enforces`, a mount refuses the call."""

    def __init__(self, writable: Writable, refused: MutableSequence[Path], *, enforces: bool) -> None:
        self._writable, self._refused, self._error = writable, refused, errno.EACCES if enforces else 0

    def attributes(self) -> Handlers:
        """For a file's mode, owner, times, extended attributes and length."""
        return {match: partial(self._decide, targets) for match, targets in _ATTRIBUTES.items()}

    def content(self) -> Handlers:
        """For writing, making, moving and removing files."""
        return {match: partial(self._decide, targets) for match, targets in _CONTENT.items()} | {
            Match("open", 1, _WRITING): lambda call: self._open(call, _Target(0), call.arguments[1]),
            Match("openat", 2, _WRITING): lambda call: self._open(call, _Target(1, 0), call.arguments[2]),
            Match("openat2"): lambda call: self._open(call, _Target(1, 0), *call.unpack("Q", call.arguments[2])),
            Match("bind"): self._bind,
        }

    def _open(self, call: Call, target: _Target, flags: int) -> int:
        target = target._replace(needs="either" if flags & os.O_CREAT else "present")
        if flags & os.O_DIRECTORY and flags & _WRITING:
            # With O_TMPFILE, which makes a file with no name in that folder.
            return self._change(call, target._replace(needs="absent"), f"{call.text(target.name or 0)}/{_UNNAMED}")
        return self._decide((target,), call) if flags & _WRITING else 0

    def _bind(self, call: Call) -> int:
        address = call.address(*call.arguments[1:3])
        return self._change(call, _entry(None, needs="absent"), name) if (name := socket_path(address)) else 0

    def _decide(self, targets: tuple[_Target, ...], call: Call) -> int:
        errors = (self._change(call, each, "" if each.name is None else call.text(each.name)) for each in targets)
        return next(filter(None, errors), 0)

    def _change(self, call: Call, target: _Target, name: str) -> int:
        follows = target.flags is None or not call.arguments[target.flags] & _AT_SYMLINK_NOFOLLOW
        folder = call.process / "cwd" if target.folder is None else call.descriptor(target.folder)
        path = real_path(call, folder, name, follows_links=follows and target.follows_links)
        if self._writable.in_folders(path) or name in _STANDARD_STREAMS:
            return 0
        # Such a call changes nothing, and programs rely on the kernel's own error for it.
        state = "present" if os.path.lexists(path) else "absent"
        if target.needs not in ("either", state) or not os.path.isdir(path.parent):
            return 0
        if path in self._writable.new:
            if self._error:
                self._writable.new.add(path)
            return 0
        if target.linked:
            # Programs take this to mean that they must copy the file.
            return errno.EXDEV if self._error else 0
        if self._writable.refuses(path):
            self._refused.append(path)
        return self._error


def socket_path(address: bytes) -> str:
    """The file that a socket's address names, if it names one."""
    is_unix = struct.unpack_from("H", address) == (socket.AF_UNIX,)
    return os.fsdecode(address[2:].partition(b"\0")[0]) if is_unix else ""


def real_path(call: Call, folder: Path, name: str, *, follows_links: bool = True) -> Path:
    """Where a name leads the caller. A pipe comes out as a path in /proc. A missing folder raises OSError."""
    path = folder / _OWN_FILES.sub(str(call.process), name)
    if path.name == ".." or not name or (follows_links and os.path.islink(path)):
        return Path(os.path.realpath(path))
    # The kernel finds the folder in one call, where realpath takes one for each part of it.
    parent = os.open(path.parent, os.O_PATH)
    try:
        return Path(os.readlink(f"/proc/self/fd/{parent}"), path.name)
    finally:
        os.close(parent)
