"""Turns a worker that is root into an ordinary user, because PostgreSQL and other servers refuse to run as root.

The whole worker changes, and not the server alone: root in a container may not look into another user's processes, as
confinement by seccomp must.
"""

import ctypes
import os
import sys

from acp_recovery.isolation.libc import call

NOBODY = 65534

_PR_SET_DUMPABLE, _PR_SET_SECUREBITS, _PR_CAP_AMBIENT = 4, 28, 47
_KEEP_CAPABILITIES, _RAISE = 1 << 2, 2
_CAP_DAC_OVERRIDE, _CAPABILITY_VERSION, _INHERITABLE = 1, 0x20080522, 2


def become_nobody() -> None:
    """Call it before any thread starts. This process keeps root's powers.

    What it starts keeps only the right to pass over file permissions, or a program under /root would be out of reach.
    """
    call("prctl", _PR_SET_SECUREBITS, _KEEP_CAPABILITIES, 0, 0, 0)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    call("capget", header, sets)
    sets[_INHERITABLE] |= 1 << _CAP_DAC_OVERRIDE
    call("capset", header, sets)
    call("prctl", _PR_CAP_AMBIENT, _RAISE, _CAP_DAC_OVERRIDE, 0, 0)
    # A change of user gives the process's own files in /proc to root.
    call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)
    # Root must never run code from a file that another user may change.
    sys.dont_write_bytecode = True


def owns(user: int) -> bool:
    """Whether what belongs to this user may have been made by this process or by its workers."""
    return user == os.geteuid() or (user, os.geteuid()) == (NOBODY, 0)
