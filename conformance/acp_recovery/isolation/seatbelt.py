"""The sandbox of macOS, which `sandbox-exec` applies to a command and to all that it starts."""

import subprocess

from acp_recovery.isolation.writable import Writable

PROGRAM = "/usr/bin/sandbox-exec"

_DEVICES = r'(regex #"^/dev/(null|zero|u?random|ptmx|dtracehelper|tty.*|fd/.*|std(in|out|err))$")'


def prefix(writable: Writable, *, network: bool) -> list[str]:
    """The words that go before a command. Paths are parameters, so that none can be read as part of the profile."""
    parameters = {f"FOLDER{number}": folder for number, folder in enumerate(writable.folders)}
    folders = [f'(subpath (param "{name}"))' for name in parameters]
    rules = ["version 1", "allow default", "deny file-write*", f"allow file-write* {_DEVICES} {' '.join(folders)}"]
    if not network:
        rules += ["deny network-outbound", 'allow network-outbound (remote ip "localhost:*")']
        # Even "localhost" is looked up there.
        rules += ['allow network-outbound (literal "/private/var/run/mDNSResponder")']
        rules += [f"allow network-outbound (remote unix-socket {folder})" for folder in folders]
    words = [word for name, folder in parameters.items() for word in ("-D", f"{name}={folder}")]
    return [PROGRAM, "-p", "\n".join(f"({rule})" for rule in rules), *words]


def works(words: list[str]) -> bool:
    """Whether a command starts under this prefix. It does not inside another sandbox."""
    try:
        return subprocess.run([*words, "/bin/sh", "-c", ":"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False
