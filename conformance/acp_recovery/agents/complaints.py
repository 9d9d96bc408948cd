"""What an agent said as it failed, and the advice for each complaint that the suite can recognise.

A complaint need not be the cause of the failure. So its advice says that it was seen, and what follows if it is.
"""

import re
import signal
from collections.abc import Sequence
from typing import Literal, NamedTuple

from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.protocol.jsonrpc import Json, dig, strings_in
from acp_recovery.text import excerpt, quoted

Complaint = Literal["shim", "python-module", "node-module", "refused", "offline", "login", "variable"]

_KEY = r"api[ _-]?key|credentials?|authenticat\w+|auth(?:orization)?|(?:access|auth|bearer)[ _-]token|log ?in|logged in"
_LACK = r"no|not|missing|invalid|incorrect|expired|requir\w+|need\w*|must|fail\w*|please|unset|KeyError"
# For a line that fits several, the first counts.
_PATTERNS: dict[Complaint, str] = {
    "shim": r"(?i)^\W*(asdf|mise|pyenv|rbenv|nodenv|goenv|jenv|volta|fnm|nvm)[:\] ]|no version is set|rustup could not",
    "python-module": r"No module named",
    "node-module": r"Cannot find (module|package)",
    "refused": r"(?i)ECONNREFUSED|connection ?refused",
    "offline": r"(?i)\bENOTFOUND|EAI_AGAIN|ENETUNREACH|network is unreachable|name resolution|resolve host|dns error",
    "login": rf"(?i)unauthori[sz]ed|(log|sign) in\b|^(?=.*(\b|_)({_KEY})(\b|error))(?=.*\b({_LACK})\b)",
    "variable": (
        rf"(?i:^(?=.*\benv(ironment)? ?var)(?=.*\b({_LACK})\b))|KeyError: '[A-Z]+_[A-Z0-9_]+'"
        r"|\b[A-Z]+_[A-Z0-9_]+\W* (is not set|must be set|is required|is missing|unbound variable|parameter not set)"
    ),
}
# The frames and source lines of a stack trace, and log lines of a level that reports no failure.
_NO_COMPLAINT = re.compile(r'(?m)^ +File ".*(\n {4}.*)*|^\s+at .*|^.{0,40}\b(DEBUG|INFO|WARN|WARNING|\w*Warning)\b.*')
_USAGE = re.compile(
    r"(?im)^[^\w\n]{0,20}usage(:| of |$)|^(options|commands):\s*$"
    r"|\b(unknown|unrecogni[sz]ed|unexpected|no such) (option|argument|flag|subcommand)"
)
_FAILURE = re.compile(r"(?i)error|exception|traceback|panic|fatal")
_KEPT = 1500


class Said(NamedTuple):
    """The last `error` with which the agent answered, and the end of the `stderr` of its last process."""

    error: Json | None
    stderr: str

    @property
    def error_text(self) -> str:
        return "\n".join(strings_in(self.error))[:_KEPT]

    @property
    def complaint(self) -> Complaint | None:
        """An error response is about the request that failed, so it counts before the log."""
        return complaint_in(self.error_text) or complaint_in(self.stderr)

    def beyond(self, shown: str) -> list[str]:
        """The lines that show what it said, apart from what is `shown` already."""
        data = dig(self.error, "data")
        lines = [f"The error's data: {excerpt(quoted(data), 300)}"] if data else []
        if self.stderr and self.stderr.splitlines()[-1] not in shown:
            lines.append(f"The end of its stderr:\n{self.stderr}")
        return lines


def said_in(events: Sequence[ev.Event]) -> Said:
    """What the agent said since it was last started. An error counts only if no later request was answered."""
    start = max((at for at, event in enumerate(events) if isinstance(event, ev.Started)), default=0)
    responses = [e.message for e in events[start:] if isinstance(e, ev.Received) and "method" not in e.message]
    stderr = "".join(event.text for event in events[start:] if isinstance(event, ev.Stderr))
    return Said(responses[-1].get("error") if responses else None, stderr[-_KEPT:].strip())


def last_exit(events: Sequence[ev.Event]) -> int | None:
    """The exit status of the last process, if it has ended. A history ends ahead of the cleanup."""
    for event in reversed(events):
        if isinstance(event, ev.Started):
            break
        if isinstance(event, ev.Exited):
            return event.status
    return None


def describe_exit(status: int) -> str:
    if status < 0 and -status in signal.Signals:
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def shows_usage(text: str) -> bool:
    return _USAGE.search(text) is not None


def tells_of_failure(text: str) -> bool:
    return _FAILURE.search(_NO_COMPLAINT.sub("", text)) is not None


def complaint_in(text: str) -> Complaint | None:
    """The last complaint in the text, which is the nearest to the failure."""
    lines = reversed(_NO_COMPLAINT.sub("", text).splitlines())
    return next((kind for line in lines for kind, pattern in _PATTERNS.items() if re.search(pattern, line)), None)


def advice_on(complaint: Complaint | None, target: Target) -> str:
    """What to do about it. The sandbox explains nothing in an agent that is already running."""
    if complaint == "login":
        return f"It mentions a key or a login. If that is for its model, give it {key_for(target)}."
    if complaint is None or target.url:
        return ""
    server = "check that it uses the port of its [[service]]" if target.services else "start it with [[service]]"
    return {
        "shim": (
            "It mentions a version manager. A version manager's shim finds no settings in the throwaway HOME. "
            "Give the path of the real program or interpreter (ask the manager, as in `asdf which node`), or set "
            "the manager's variables under [env] in a profile, such as RUSTUP_HOME, or ASDF_DATA_DIR and a version."
        ),
        "python-module": (
            "Python did not find a module. If it does outside the suite: the throwaway HOME hides what "
            "`pip install --user` installed, and PYTHONPATH is not passed on. Use the Python of a virtual environment, "
            "or set PYTHONUSERBASE or PYTHONPATH under [env] in a profile."
        ),
        "node-module": (
            "Node did not find a module. If it does outside the suite: the agent starts in a throwaway folder unless "
            "a profile has launch_dir, and NODE_PATH is not passed on unless it is under [env]."
        ),
        "refused": (
            "It mentions a refused connection. Without --network the sandbox has a loopback of its own, where no "
            f"server of your machine listens. If it needs one, such as a database, {server} in a profile, or reach "
            "yours with --network."
        ),
        "offline": "It mentions a host that it could not reach. Without --network the sandbox reaches no other host.",
        "variable": (
            "It mentions an environment variable. Of yours it gets only PATH, and those that --pass-env names. "
            "Set others under [env] in a profile."
        ),
    }[complaint]


def key_for(target: Target) -> str:
    if target.url:
        return "a key when you start it"
    return "its key with --pass-env" if target.model == "own" else "a dummy key under [env] or [files] in a profile"
