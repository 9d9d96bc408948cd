"""Calls into the C library, for what Python's own modules do not offer."""

import ctypes
import os

_PR_SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: object) -> int:
    """The function's result. It raises OSError where the function sets errno."""
    # A plain int would fill only half of a register, and some calls read all of it.
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def forgo_privileges() -> None:
    """Keep what this thread starts from gaining privileges. Only then may an ordinary user restrict it."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
