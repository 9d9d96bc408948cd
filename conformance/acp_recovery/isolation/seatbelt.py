"""The sandbox of macOS, which `sandbox-exec` applies to a command and to all that it starts."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acp_recovery.isolation.system_tmp import SYSTEM_TMP, entries_of
from acp_recovery.isolation.writable import Writable

PROGRAM = "/usr/bin/sandbox-exec"

# The size of a profile is limited.
_MOST_RULES = 200
_DEVICES = r'(regex #"^/dev/(null|zero|u?random|ptmx|dtracehelper|tty.*|fd/.*|std(in|out|err))$")'


def prefix(writable: Writable, *, network: bool, began: float) -> list[str]:
    """The words that go before a command. Paths are parameters, so that none can be read as part of the profile."""
    # Of the rules that fit a path, the last decides.
    places = [*_in_tmp(began), *(("allow", folder) for folder in writable.folders)]
    rules = ["version 1", "allow default", "deny file-write*", f"allow file-write* {_DEVICES}"]
    if not network:
        rules += ["deny network-outbound", 'allow network-outbound (remote ip "localhost:*")']
        # Even "localhost" is looked up there.
        rules += ['allow network-outbound (literal "/private/var/run/mDNSResponder")']
    words = []
    for number, (verdict, path) in enumerate(places):
        words += ["-D", f"PATH{number}={path}"]
        under = f'(subpath (param "PATH{number}"))'
        rules += [f"{verdict} file-write* {under}"]
        rules += [] if network else [f"{verdict} network-outbound (remote unix-socket {under})"]
    return [PROGRAM, "-p", "\n".join(f"({rule})" for rule in rules), *words]


def _in_tmp(began: float) -> Iterator[tuple[str, Path]]:
    """Opens /tmp, but for what it held before the run."""
    if (entries := entries_of(SYSTEM_TMP, _MOST_RULES)) is not None:
        yield "allow", SYSTEM_TMP
        for entry in entries:
            with suppress(OSError):
                if getattr(entry.lstat(), "st_birthtime", 0) < began:
                    yield "deny", entry


def works(words: list[str]) -> bool:
    """Whether a command starts under this prefix. It does not inside another sandbox."""
    try:
        return subprocess.run([*words, "/bin/sh", "-c", ":"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False
