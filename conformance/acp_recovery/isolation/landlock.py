"""Landlock, with which an ordinary user confines writes where Linux allows no namespace.

It does not cover a file's mode, owner, times and attributes. `supervised/paths.py` does.
"""

import errno
import os
import struct
from contextlib import suppress

from acp_recovery.isolation.libc import call, forgo_privileges
from acp_recovery.isolation.writable import DEVICES, Writable

# These system calls have the same numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14


def confine(writable: Writable) -> None:
    """Let this thread, and all that it starts, write only there."""
    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        raise OSError(errno.ENOSYS, "the first Landlock moves no file between folders, not even in the sandbox")
    on_files = _WRITE_FILE | (_TRUNCATE if version > 2 else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | _MOVE
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", on_folders), 8, 0)
    for path, rights in (dict.fromkeys(DEVICES, on_files) | dict.fromkeys(writable.folders, on_folders)).items():
        with suppress(FileNotFoundError):
            place = os.open(path, os.O_PATH)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
            os.close(place)
    forgo_privileges()
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
