"""`restricted.py BEST FOLDER COMMAND...` runs a command as an ordinary user, on a machine that offers less.

BEST is the best means of confinement that is left. The user's home in /etc/passwd is FOLDER/real-home, and
FOLDER/small, if it exists, becomes a disk of 1 MiB. All of that is arranged inside new namespaces, so it holds for this
command alone. It exits with 77 if it cannot be arranged.

With "container" for BEST, root stays root, with what Docker leaves it: no namespace, and few capabilities.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

NEW_USER, NEW_MOUNTS, BIND, USER = 0x10000000, 0x20000, 0x1000, 4242
LANDLOCK, SECCOMP = 444, {"x86_64": 317, "aarch64": 277}.get(platform.machine())
UNSHARE = {"x86_64": 272, "aarch64": 97}.get(platform.machine())
CAPABILITIES_IN_DOCKER, DROP_CAPABILITY = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}, 24
MISSING_CALLS = {"namespaces": [], "landlock": [], "seccomp": [LANDLOCK], "nothing": [LANDLOCK, SECCOMP]}


def call(function, *arguments):
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if getattr(ctypes.CDLL(None), function)(*words) != 0:
        raise OSError(function)


def remove_call(number):
    """A seccomp filter makes it fail, as it does on a kernel that lacks it."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))


def arrange_container():
    remove_call(UNSHARE)
    for capability in set(range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1)) - CAPABILITIES_IN_DOCKER:
        call("prctl", DROP_CAPABILITY, capability, 0, 0, 0)


def arrange(best, folder):
    user, group = os.geteuid(), os.getegid()
    call("unshare", NEW_USER | NEW_MOUNTS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{USER} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{USER} {group} 1")
    (folder / "passwd").write_text(f"tester:x:{USER}:{USER}::{folder}/real-home:/bin/sh\n")
    call("mount", bytes(folder / "passwd"), b"/etc/passwd", None, BIND, None)
    if (folder / "small").exists():
        call("mount", b"tmpfs", bytes(folder / "small"), b"tmpfs", 0, b"size=1m")
    if best != "namespaces":
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
    for number in MISSING_CALLS[best]:
        remove_call(number)


if __name__ == "__main__":
    try:
        arrange_container() if sys.argv[1] == "container" else arrange(sys.argv[1], Path(sys.argv[2]))
    except OSError, AttributeError:
        sys.exit(77)
    os.execv(sys.argv[3], sys.argv[3:])
