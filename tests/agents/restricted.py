"""Runs a command as a user who is not root and can make no namespace. Exits with 77 if that cannot be arranged.

The limit is set inside a new user namespace, so it holds for this command alone.
"""

import ctypes
import os
import sys
from pathlib import Path

NEW_USER, USER = 0x10000000, 4242

if __name__ == "__main__":
    user, group = os.geteuid(), os.getegid()
    if sys.platform != "linux" or ctypes.CDLL(None).unshare(NEW_USER) != 0:
        sys.exit(77)
    try:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{USER} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{USER} {group} 1")
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
    except OSError:
        sys.exit(77)
    os.execv(sys.argv[1], sys.argv[1:])
