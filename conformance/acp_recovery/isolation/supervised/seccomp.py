"""The seccomp filter that makes chosen system calls wait for an answer."""

import ctypes
import errno
import platform
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from acp_recovery.isolation.libc import call, forgo_privileges

# For each processor: its name in a filter, and the numbers of its system calls.
_PROCESSORS = {
    "x86_64": (
        0xC000003E,
        """write=1 open=2 pwrite=18 writev=20 sendfile=40 connect=42 sendto=44 sendmsg=46 bind=49 truncate=76
        rename=82 mkdir=83 rmdir=84 creat=85 link=86 unlink=87 symlink=88 chmod=90 fchmod=91 chown=92 fchown=93
        lchown=94 utime=132 mknod=133 prctl=157 setxattr=188 lsetxattr=189 fsetxattr=190 removexattr=197
        lremovexattr=198 fremovexattr=199 utimes=235 openat=257 mkdirat=258 mknodat=259 fchownat=260
        futimesat=261 unlinkat=263 renameat=264 linkat=265 symlinkat=266 fchmodat=268 splice=275
        utimensat=280 fallocate=285 pwritev=296 sendmmsg=307 renameat2=316 seccomp=317
        copy_file_range=326 pwritev2=328""",
    ),
    "aarch64": (
        0xC00000B7,
        """setxattr=5 lsetxattr=6 fsetxattr=7 removexattr=14 lremovexattr=15 fremovexattr=16 mknodat=33 mkdirat=34
        unlinkat=35 symlinkat=36 linkat=37 renameat=38 truncate=45 fallocate=47 fchmod=52 fchmodat=53 fchownat=54
        fchown=55 openat=56 write=64 writev=66 pwrite=68 pwritev=70 sendfile=71 splice=76 utimensat=88 prctl=167
        bind=200 connect=203 sendto=206 sendmsg=211 sendmmsg=269 renameat2=276 seccomp=277 copy_file_range=285
        pwritev2=287""",
    ),
}
_ARCHITECTURE, _TABLE = _PROCESSORS.get(platform.machine(), (0, ""))
_EVERYWHERE = "io_uring_setup=425 openat2=437 fchmodat2=452 setxattrat=463 removexattrat=466"
NUMBERS = {name: int(number) for name, number in (pair.split("=") for pair in f"{_TABLE} {_EVERYWHERE}".split())}

_PR_SET_DUMPABLE = 4
_SET_FILTER, _NO_SLOWDOWN, _NEW_LISTENER = 1, 1 << 2, 1 << 3
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16


class Match(NamedTuple):
    """The calls of one name. With `bits`, only those whose `argument` has any of them."""

    name: str
    argument: int = 0
    bits: int = 0


def install_filter(matches: Iterable[Match]) -> int:
    """Filter the calls of this thread and of all that it starts. Returns the descriptor on which they wait."""
    if not _TABLE:
        raise OSError(errno.ENOSYS, "the system calls of this processor are not known")
    instructions = list(_program(matches))
    code = ctypes.create_string_buffer(b"".join(instructions))
    forgo_privileges()
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    return call("syscall", NUMBERS["seccomp"], _SET_FILTER, _NO_SLOWDOWN | _NEW_LISTENER, program)


def _program(matches: Iterable[Match]) -> Iterator[bytes]:
    yield from (_step(_LOAD, _ARCHITECTURE_AT), _step(_IF_EQUAL, _ARCHITECTURE, 1), _step(_RETURN, _ALLOW))
    yield _step(_LOAD, _NUMBER_AT)
    # io_uring would write and connect unseen. Programs are used to its absence, since Docker refuses it too.
    yield from _for_call(NUMBERS["io_uring_setup"], _FAIL | errno.ENOSYS)
    # A process that makes itself undumpable would hide its arguments, so that call succeeds and does nothing.
    yield from _for_call(NUMBERS["prctl"], _FAIL | 0, 0, _step(_IF_EQUAL, _PR_SET_DUMPABLE, 0, 1))
    for name, argument, bits in matches:
        if name in NUMBERS:
            yield from _for_call(NUMBERS[name], _ASK, argument, _step(_IF_ANY_BIT, bits, 0, 1) if bits else None)
    yield _step(_RETURN, _ALLOW)


def _for_call(number: int, action: int, argument: int = 0, condition: bytes | None = None) -> list[bytes]:
    body = [_step(_RETURN, action)]
    if condition is not None:
        body = [_step(_LOAD, _ARGUMENTS_AT + 8 * argument), condition, *body, _step(_RETURN, _ALLOW)]
    return [_step(_IF_EQUAL, number, 0, len(body)), *body]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)
